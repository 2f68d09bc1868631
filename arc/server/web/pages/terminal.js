// A shell in a session. It ends when the page is left.

import { route, socket } from "../api.js";
import { fill, h } from "../dom.js";
import { button, empty, failure } from "../parts.js";
import { measure, paint, spell } from "./screen.js";

/** What a phone's keyboard lacks. */
const EXTRA = {
  Esc: "Escape",
  Tab: "Tab",
  "^C": "c",
  "^D": "d",
  "←": "ArrowLeft",
  "↓": "ArrowDown",
  "↑": "ArrowUp",
  "→": "ArrowRight",
};
const ROW_PIXELS = 18;
const CHUNK = 16 << 10;

export function terminalTab(view) {
  const text =
    "It joins the agent's sandbox, or starts one, and has the agent's grants. What you do in the world is recorded as the agent's doing.";
  const next = view.app.may("run")
    ? button("primary.opens", "Open a shell", () => open(view, offer))
    : h("p", "This key lacks the scope run.");
  const offer = empty("program", `A shell in ${view.name}`, text, next);
  view.body.append(offer);
}

function open(view, replaced) {
  const screen = h("pre", { role: "region", "aria-label": "Screen" });
  const field = h("textarea", {
    "aria-label": "Terminal input",
    autocapitalize: "off",
    autocomplete: "off",
    autocorrect: "off",
    spellcheck: "false",
  });
  const frame = h(
    "div.terminal",
    { onclick: () => getSelection().isCollapsed && field.focus() },
    screen,
    field,
  );
  const press = (label, key) => type(spell({ key, ctrlKey: label.startsWith("^") }, modes));
  // A button that took the focus would put the phone's keyboard away.
  const extra = ([label, key]) =>
    button("", label, () => press(label, key), { onpointerdown: (event) => event.preventDefault() });
  const status = h(
    "div.stack",
    h("div.row.keys", Object.entries(EXTRA).map(extra)),
    h(
      "p.quiet.roomy",
      "The shell ends when you leave this page. ",
      h("kbd", "Shift Esc"),
      " frees the keyboard.",
    ),
  );
  replaced.replaceWith(frame, status);
  field.focus();

  const link = socket(route(view.name, "sessions", view.session, "terminal"), measure(screen));
  const opened = new Promise((resolve) => link.addEventListener("open", resolve));
  const send = (data) => opened.then(() => link.readyState === WebSocket.OPEN && link.send(data));
  const steer = (frame) => send(JSON.stringify(frame));
  const type = (text) => {
    const bytes = new TextEncoder().encode(text);
    for (let at = 0; at < bytes.length; at += CHUNK) send(bytes.subarray(at, at + CHUNK));
  };
  let [modes, last] = [{}, { error: { message: "The connection to the shell was lost." } }];
  const sizes = new ResizeObserver(() => screen.isConnected && steer({ type: "resize", ...measure(screen) }));
  sizes.observe(screen);
  view.signal.addEventListener("abort", () => link.close());
  link.onmessage = ({ data }) => {
    const frame = JSON.parse(data);
    if (frame.type === "screen") {
      modes = frame;
      paint(screen, frame);
    } else last = frame;
  };
  link.onclose = () => {
    sizes.disconnect();
    const again = button("", "Open another", () => {
      frame.remove();
      open(view, status);
    });
    field.remove();
    fill(
      status,
      last.error && failure(last.error),
      h(
        "div.row",
        again,
        last.type === "ended" && h("p.quiet", `The shell ended with status ${last.status}.`),
      ),
    );
    again.focus();
  };
  const scroll = (rows) => steer({ type: "scroll", rows });
  listen(field, type, scroll, () => modes);
  listenForScrolling(screen, scroll);
}

function listen(field, type, scroll, modes) {
  field.onkeydown = (event) => {
    if (event.isComposing || (event.shiftKey && event.key === "Insert")) return;
    const spelled = spell(event, modes());
    if (spelled === null) return;
    event.preventDefault();
    if (event.shiftKey && event.key === "Escape") document.querySelector(".tabs [aria-current]").focus();
    else if (event.shiftKey && event.key.startsWith("Page"))
      scroll((modes().rows - 1) * (event.key === "PageUp" ? 1 : -1));
    else type(spelled);
  };
  const flush = ({ isComposing }) => {
    if (isComposing) return;
    type(field.value.replaceAll("\n", "\r"));
    field.value = "";
  };
  field.addEventListener("input", flush);
  field.addEventListener("compositionend", flush);
  field.onpaste = (event) => {
    event.preventDefault();
    // With an escape in it, a paste could end its own brackets.
    const text = event.clipboardData.getData("text").replace(/\r?\n/g, "\r").replaceAll("\x1b", "");
    type(modes().bracketed_paste ? `\x1b[200~${text}\x1b[201~` : text);
  };
}

function listenForScrolling(screen, scroll) {
  let pixels = 0;
  const move = (by) => {
    pixels += by;
    const rows = Math.trunc(pixels / ROW_PIXELS);
    pixels -= rows * ROW_PIXELS;
    if (rows !== 0) scroll(rows);
  };
  screen.addEventListener("wheel", ({ deltaY }) => move(-deltaY), { passive: true });
  screen.onpointermove = ({ pointerType, movementY }) => pointerType === "touch" && move(movementY);
}
