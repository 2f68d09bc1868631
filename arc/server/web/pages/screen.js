// Draws the rows that the server's emulator sends, and spells keys as a terminal does.

import { h } from "../dom.js";

const PALETTE =
  "1c2122 f0776c 6ed08d e9bb5f 7fa6ff d493ec 5fcfc0 c9d0cd 6f7a77 ff958c 8fe3a8 f5d184 a3bfff e3b0f5 8ae3d7 ffffff".split(
    " ",
  );
const CURSORS = { ArrowUp: "A", ArrowDown: "B", ArrowRight: "C", ArrowLeft: "D", Home: "H", End: "F" };
const FUNCTIONS = { F1: "P", F2: "Q", F3: "R", F4: "S" };
const NUMBERED = {
  Insert: 2,
  Delete: 3,
  PageUp: 5,
  PageDown: 6,
  F5: 15,
  F6: 17,
  F7: 18,
  F8: 19,
  F9: 20,
  F10: 21,
};
const PLAIN = { Enter: "\r", Backspace: "\x7f", Tab: "\t", Escape: "\x1b" };

/** Brings `screen` up to date with one frame. */
export function paint(screen, { rows, changed }) {
  while (screen.children.length > rows) screen.lastChild.remove();
  while (screen.children.length < rows) screen.append(h("div"));
  for (const [index, spans] of changed) screen.children[index].replaceChildren(...spans.map(span));
}

/** How many characters fit on `screen`. */
export function measure(screen) {
  const probe = h("div", h("span", "0".repeat(100)));
  screen.append(probe);
  const [width, height] = [probe.firstChild.getBoundingClientRect().width / 100, probe.offsetHeight];
  probe.remove();
  return { rows: Math.floor(screen.clientHeight / height), columns: Math.floor(screen.clientWidth / width) };
}

/** What a key sends, unless it is text or the browser's own. */
export function spell({ key, ctrlKey, altKey, shiftKey, metaKey }, modes) {
  const held = 1 + (shiftKey ? 1 : 0) + (altKey ? 2 : 0) + (ctrlKey ? 4 : 0);
  const letter = CURSORS[key] ?? FUNCTIONS[key];
  if (metaKey) return null;
  if (letter && held > 1) return `\x1b[1;${held}${letter}`;
  if (letter) return (modes.application_cursor || key in FUNCTIONS ? "\x1bO" : "\x1b[") + letter;
  if (key in NUMBERED) return `\x1b[${NUMBERED[key]}${held > 1 ? `;${held}` : ""}~`;
  if (key === "Tab" && shiftKey) return "\x1b[Z";
  if (key in PLAIN) return (altKey ? "\x1b" : "") + PLAIN[key];
  // With Shift, C and V copy and paste. With Alt too, it is AltGr and so text.
  if (ctrlKey && !altKey && /^[ @a-z[\\\]^_]$/.test(key))
    return String.fromCharCode(key.charCodeAt(0) & 0x1f);
  return altKey && !ctrlKey && /^[!-~]$/.test(key) ? `\x1b${key}` : null;
}

function span([text, fore, back, marks]) {
  const shown = h(["span", ...marks].join("."), text);
  const colours = [colour(fore), colour(back)];
  const reversed = [colours[1] || "var(--back)", colours[0] || "var(--fore)"];
  [shown.style.color, shown.style.backgroundColor] = marks.includes("r") ? reversed : colours;
  return shown;
}

/** One of xterm's 256, or one that is spelled out. */
function colour(given) {
  if (typeof given !== "number") return given ?? "";
  if (given < 16) return `#${PALETTE[given]}`;
  const level = (weight) => [0, 95, 135, 175, 215, 255][Math.floor((given - 16) / weight) % 6];
  const levels = given < 232 ? [36, 6, 1].map(level) : Array(3).fill(8 + (given - 232) * 10);
  return `rgb(${levels.join(" ")})`;
}
