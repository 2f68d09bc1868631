// The only ways in which a proof's text reaches the page. None parses markup.
"use strict";

/** What is invisible, or moves or reorders the text around it. */
const HIDDEN = /([\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;
/** Past this many in one text they are still escaped, but get no element each. */
const MAX_MARKS = 200;
/** The most characters of one text, and lines of one fact, before the reader asks for more. */
const CHARACTERS = 20_000;
const LINES = 8;
const MORE_LINES = 100;

/** @param {string} id */
function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @param {string} id */
function field(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @param {string} tag
 * @param {...(Node | string)} children
 */
function make(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

/**
 * @param {string} label
 * @param {() => void} act
 */
function link(label, act) {
  const button = make("button", label);
  button.className = "link";
  button.addEventListener("click", act);
  return button;
}

/**
 * A button that gives way to more content, and hands it the keyboard's focus.
 * @param {string} label
 * @param {() => HTMLElement} rest
 */
function more(label, rest) {
  const button = link(label, () => {
    const shown = rest();
    shown.tabIndex = -1;
    button.replaceWith(shown);
    shown.focus({ preventScroll: true });
  });
  return button;
}

/**
 * `text`, with each hidden character spelled out and marked.
 * @param {string} text
 * @param {string} [kept] The hidden characters that may lay it out.
 * @returns {HTMLElement}
 */
function visible(text, kept = "") {
  const splitsPair = (text.codePointAt(CHARACTERS - 1) ?? 0) > 0xffff;
  const end = CHARACTERS + Number(splitsPair);
  const shown = make("span");
  let [plain, marks] = ["", 0];
  for (const [index, piece] of text.slice(0, end).split(HIDDEN).entries()) {
    if (index % 2 === 0 || kept.includes(piece)) {
      plain += piece;
      continue;
    }
    const escaped = `\\u{${piece.codePointAt(0)?.toString(16)}}`;
    if (marks++ < MAX_MARKS) {
      shown.append(plain, make("mark", escaped));
      plain = "";
    } else {
      plain += escaped;
    }
  }
  shown.append(plain);
  if (text.length > end) {
    shown.append(more(`… ${text.length - end} more characters`, () => visible(text.slice(end), kept)));
  }
  return shown;
}

/**
 * @param {string} id A description list.
 * @param {Fact[]} facts
 */
function showFacts(id, facts) {
  const given = facts.filter(({ lines }) => lines.length > 0);
  byId(id).replaceChildren(
    ...given.flatMap(({ label, lines }) => [make("dt", label), make("dd", someLines(lines, LINES))]),
  );
}

/**
 * @param {Line[]} lines
 * @param {number} count
 * @returns {HTMLElement}
 */
function someLines(lines, count) {
  const shown = lines.slice(0, count).map(({ text, seq, payload, warning }) => {
    const line = make("p", visible(text));
    line.classList.toggle("warning", warning === true);
    if (seq)
      line.append(
        " ",
        link(`entry ${seq}`, () => openEntry(seq)),
      );
    if (payload)
      line.append(
        " ",
        link("payload", () => openPayload(payload)),
      );
    return line;
  });
  const rest = lines.slice(count);
  if (rest.length > 0) shown.push(more(`${rest.length} more`, () => someLines(rest, MORE_LINES)));
  return make("div", ...shown);
}

/** @param {unknown} error */
function reasonOf(error) {
  return error instanceof Error ? error.message : String(error);
}
