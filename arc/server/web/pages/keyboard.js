// Shortcuts. Each does what Tab and Enter can do too.

import { h } from "../dom.js";
import { modal } from "../parts.js";

const KEYS = {
  c: ["All computers", () => location.assign("#/")],
  w: ["All that waits for you", () => location.assign("#/waiting")],
  "1 … 8": ["A computer's pages, in order"],
  j: ["The next row", () => step(1)],
  k: ["The row before", () => step(-1)],
  "/": [
    "The filter, the message or the terminal",
    () => document.querySelector(".page :is(input[type=search], textarea)")?.focus(),
  ],
  "Shift Esc": ["Out of the terminal"],
  "?": ["This list", showKeys],
};

export function listenForKeys() {
  addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog"))
      return;
    const tab = /^[1-8]$/.test(event.key) && document.querySelectorAll(".tabs a")[event.key - 1];
    const act = tab ? () => tab.click() : KEYS[event.key]?.[1];
    if (!act) return;
    event.preventDefault();
    act();
  });
}

export function showKeys() {
  const pair = ([keys, [meaning]]) => [h("dt", h("kbd", keys)), h("dd", meaning)];
  modal("Keyboard", h("dl", Object.entries(KEYS).map(pair)));
}

function step(by) {
  const rows = [...document.querySelectorAll(".page .opens")];
  rows[Math.max(rows.indexOf(document.activeElement) + by, 0)]?.focus();
}
