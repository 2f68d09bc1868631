// The pieces that pages share.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { literal } from "./text.js";

const TOAST_MS = 6000;

/** The address of a page of one computer. Parameters with no value are left out. */
export function address(name, tab = "overview", parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return `#/c/${encodeURIComponent(name)}/${tab}${query && `?${query}`}`;
}

/** A page with a title, in `main`. Returns its body. */
export function titled(main, title, ...beside) {
  const body = h("div.page", { tabindex: -1 });
  document.title = `${title} · arc`;
  main.replaceChildren(h("header.head", h("div.title", h("h1", title), beside)), body);
  return body;
}

export function card(title, ...children) {
  return h("section.card", h("header", h("h2", title)), children);
}

/** A description list of those pairs that have a value. */
export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value);
  return h(
    "dl",
    given.map(([label, value]) => [h("dt", label), h("dd", null, value)]),
  );
}

export function state(name) {
  return h(`span.state.${name}`, h("span.dot"), name);
}

export function tag(text, tone = "") {
  return h(`span.tag.${tone}`, text);
}

export function badge(number) {
  return number > 0 && h("span.badge", String(number));
}

/** A row that a click anywhere opens, by its element of the class `opens`. */
export function row(...cells) {
  const onclick = ({ target, currentTarget }) => {
    if (!target.closest("a, button") && getSelection().isCollapsed)
      currentTarget.querySelector(".opens")?.click();
  };
  return h("tr", { onclick }, cells);
}

/** A command to run in a terminal. */
export function command(text) {
  const copy = () => navigator.clipboard.writeText(text).then(() => toast("Copied"));
  const copier =
    navigator.clipboard && button("bare", icon("copy"), copy, { "aria-label": "Copy the command" });
  return h("div.command", h("code", literal(text)), copier);
}

/** Says that there is nothing, and what would change that. */
export function empty(drawing, title, text, next) {
  return h(
    "div.empty",
    icon(drawing),
    h("h2", title),
    h("p.quiet", text),
    next?.nodeType ? next : next && command(next),
  );
}

export function failure(error) {
  const fix = error.fix && h("p.quiet", literal(error.fix));
  return h("div.notice.bad", { role: "alert" }, h("p", literal(error.message)), fix);
}

/** A button that is busy while `act` runs, and reports its failure. */
export function button(kind, label, act, attributes = {}) {
  const onclick = async ({ currentTarget }) => {
    if (currentTarget.ariaDisabled) return;
    currentTarget.ariaDisabled = "true";
    try {
      await act();
    } catch (error) {
      if (error.name !== "AbortError") modal("That did not work", failure(error));
    }
    currentTarget.ariaDisabled = null;
  };
  return h(`button.${kind}`, { type: "button", onclick, ...attributes }, label);
}

export function toast(text) {
  const shown = h("div.toast", text);
  document.querySelector(".toasts").append(shown);
  setTimeout(() => shown.remove(), TOAST_MS);
}

/** Opens a dialog, which is removed once it closes. */
export function modal(title, ...children) {
  const closer = button("bare", icon("close"), () => dialog.close(), { "aria-label": "Close" });
  const dialog = h(
    "dialog",
    { "aria-label": title, closedby: "any", onclose: () => dialog.remove() },
    h("header", h("h2", title), closer),
    h("div", null, children),
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Asks before something that cannot be undone. */
export function confirm(title, text, verb) {
  const no = button("", "Cancel", () => dialog.close());
  const yes = button("danger", verb, () => dialog.close("yes"));
  const dialog = modal(title, h("p", null, text), h("div.row", h("span.end"), no, yes));
  no.focus();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")),
  );
}
