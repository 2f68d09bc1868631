// Signs in, draws what is around every page, and opens the page that the address names.

import { call, rest, storedKey, storeKey } from "./api.js";
import { fill, h, onChange, reload } from "./dom.js";
import { icon } from "./icons.js";
import { browserPage } from "./pages/browser.js";
import { computerPage } from "./pages/computer.js";
import { computersPage } from "./pages/computers.js";
import { listenForKeys, showKeys } from "./pages/keyboard.js";
import { waitingPage } from "./pages/requests.js";
import { join, signInPage, unreachablePage } from "./pages/signin.js";
import { address, badge, button, failure, modal } from "./parts.js";
import { watch } from "./watch.js";

const SHORTLIST = 40;
const LIST_MS = 3000;

const main = h("main");
const side = h("nav.side", { "aria-label": "Console" });
const toasts = h("div.toasts", { role: "status" });
/** Ends all that the open page does. */
let leaving = new AbortController();

addEventListener("refused", () => {
  storeKey(null);
  reload();
});
await enter();

async function enter() {
  const problem = await join();
  if (!storedKey()) {
    addEventListener("hashchange", reload);
    return fill(document.body, signInPage(problem), toasts);
  }
  for (;;) {
    try {
      start(await call("GET", "/v1/key"));
      return problem && modal("The link did nothing", failure(problem));
    } catch (error) {
      if (!storedKey()) return;
      fill(document.body, unreachablePage(error));
      await rest(LIST_MS);
    }
  }
}

function start(key) {
  const skip = button("skip", "Skip to the page", () => main.querySelector(".page").focus());
  fill(document.body, skip, side, main, toasts);
  const app = { key, may: (scope) => key.scopes.includes(scope), computers: null, onList: () => {} };
  const drawSide = onChange(sidebar);
  app.list = watch(new AbortController().signal, LIST_MS, async () => {
    app.computers = await call("GET", "/v1/computers");
    drawSide(place().parts, app.computers.map(gist));
    app.onList();
  });
  const open = () => {
    if (location.hash.startsWith("#join=")) return reload();
    leaving.abort();
    leaving = new AbortController();
    app.onList = () => {};
    for (const dialog of document.querySelectorAll("dialog")) dialog.remove();
    const { parts, query } = place();
    const page = { c: computerPage, waiting: waitingPage, browser: browserPage }[parts[0]] ?? computersPage;
    const from = document.activeElement;
    drawSide(parts, (app.computers ?? []).map(gist));
    page({ app, main, parts, query, signal: leaving.signal });
    if (app.computers) app.onList();
    if (document.activeElement !== document.body || from === document.body) return;
    const twin = from.dataset.key && main.querySelector(`[data-key="${CSS.escape(from.dataset.key)}"]`);
    (twin || main.querySelector(".page")).focus();
  };
  addEventListener("hashchange", open);
  listenForKeys();
  open();
}

function place() {
  const [path, query] = location.hash.slice(2).split("?");
  return { parts: path.split("/"), query: new URLSearchParams(query) };
}

function gist({ name, state, requests }) {
  return { name, state, requests };
}

function sidebar([page, chosen], computers) {
  const link = (href, isCurrent, ...children) =>
    h("a", { href, "data-key": href, "aria-current": isCurrent && "page" }, children);
  const waiting = computers.reduce((sum, { requests }) => sum + requests, 0);
  const shortlist = computers.slice(0, SHORTLIST).map(({ name, state, requests }) => {
    const dot = h(`span.dot.${state}`, { title: state });
    return link(address(name), page === "c" && name === chosen, dot, h("span.name", name), badge(requests));
  });
  const others = computers.length - shortlist.length;
  fill(
    side,
    h("a.brand", { href: "#/", tabindex: -1 }, h("img", { src: "/console/icon.svg", alt: "" }), "arc"),
    link("#/", !page, icon("computer"), "Computers"),
    link("#/waiting", page === "waiting", icon("waiting"), "Waiting", badge(waiting)),
    h("div.shortlist", shortlist, others > 0 && h("a", { href: "#/" }, `and ${others} more`)),
    link("#/browser", page === "browser", icon("browser"), "Browser"),
    button("", [icon("keyboard"), "Keyboard"], showKeys, { "data-key": "keyboard" }),
  );
}
