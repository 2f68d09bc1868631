// Shows what an agent wrote, so that nothing in it is hidden or changes what is around it.

import { h } from "./dom.js";

const UNSEEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
/** The most characters, and marks, of one text that are shown before the reader asks for more. */
const CHARACTERS = 20_000;
const MARKS = 200;

/** A name, a path or a command, on one line. */
export function literal(text) {
  return h("span.literal", marked(String(text), ""));
}

/** The lines of a file or of a request. */
export function lines(text) {
  return h("span.literal", marked(text, "\n\t"));
}

/** A message, in which emoji and any script may be joined as usual. */
export function prose(text) {
  return h("div.prose", marked(text, "\n\t\u200c\u200d\ufe0f"));
}

/** `text` in pieces, with each unseen character that is not `kept` spelled out. */
function marked(text, kept) {
  const pieces = [];
  let [start, end] = [0, Math.min(text.length, CHARACTERS)];
  if (text.codePointAt(end - 1) > 0xffff) end += 1;
  for (const { 0: found, index } of text.slice(0, end).matchAll(UNSEEN)) {
    if (kept.includes(found)) continue;
    if (pieces.length === 2 * MARKS) {
      end = index;
      break;
    }
    pieces.push(text.slice(start, index), h("mark", `\\u{${found.codePointAt(0).toString(16)}}`));
    start = index + found.length;
  }
  const onclick = ({ target }) => target.replaceWith(h("span", marked(text.slice(end), kept)));
  const rest = end < text.length && h("button.link", { onclick }, `… ${text.length - end} more characters`);
  return [pieces, text.slice(start, end), rest];
}
