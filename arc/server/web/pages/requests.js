// What waits for the owner, on one computer or on all.

import { call, route } from "../api.js";
import { fill, h, onChange } from "../dom.js";
import { address, button, command, empty, tag, titled, toast } from "../parts.js";
import { order, pairing } from "../signer.js";
import { lines, literal } from "../text.js";
import { watch } from "../watch.js";
import { when } from "../words.js";
import { unpaired } from "./browser.js";

const MOST_COMPUTERS = 20;
/** How long after the cards have moved a click is taken to have been meant for another. */
const SETTLE_MS = 600;

export function requestsTab({ name, body, signal, again }) {
  const next = `arc grant ${name} /PATH --allow write --ask write`;
  const show = queue(body, signal, again, next);
  return (computer) => show([computer]);
}

export function waitingPage({ app, main, signal }) {
  const body = titled(main, "Waiting for you");
  const news = watch(signal, 2000, async () => {
    const asking = app.computers?.filter(({ requests }) => requests > 0);
    if (asking) await show(asking.slice(0, MOST_COMPUTERS), true);
  });
  body.append(news.trouble);
  const show = queue(body, signal, app.list.again);
  app.onList = news.again;
}

/** Returns a function that shows the requests of some computers in `body`. */
function queue(body, signal, again, next) {
  const list = h("div.stack.narrow");
  body.append(list);
  let moved = 0;
  const answer = async (computer, request, verb) => {
    if (performance.now() - moved < SETTLE_MS)
      return toast("The list has just changed. Look again, then answer.");
    await order(computer, { [verb]: request.hash });
    toast(`${verb === "approve" ? "Approved" : "Denied"} request ${request.id}`);
    await again();
  };
  let shown = [];
  const draw = onChange((groups, isMixed) => {
    const now = groups.flatMap(({ requests }) => requests.map(({ hash }) => hash));
    if (shown.some((hash, index) => now[index] && now[index] !== hash)) moved = performance.now();
    shown = now;
    const text =
      "An agent's request for a grant waits here, and so does each action that a grant makes it ask for.";
    list.classList.toggle("narrow", now.length > 0);
    if (now.length === 0) return fill(list, empty("check", "Nothing waits for you", text, next));
    const cards = (group) => [
      group.requests.length > 0 && !group.isPaired && unpaired(group.computer.name, "answer"),
      group.requests.map((request) => card(group, request, isMixed, answer)),
    ];
    fill(list, groups.map(cards));
  });
  const load = async ({ name, did }) => {
    const [requests, paired] = await Promise.all([
      call("GET", route(name, "requests"), { signal }),
      pairing(name, signal),
    ]);
    return { computer: { name, did }, requests, isPaired: Boolean(paired) };
  };
  return async (computers, isMixed) => draw(await Promise.all(computers.map(load)), isMixed);
}

function card({ computer, isPaired }, request, isMixed, answer) {
  const { id, kind, time, session, hash } = request;
  const isForGrant = kind === "grant";
  const verb = (kind, label, verb) =>
    button(kind, label, () => answer(computer, request, verb), { "data-key": verb + hash });
  const texts = [request.head, request.body, request.input].filter(Boolean);
  const subject = isForGrant
    ? request.target
    : request.url
      ? `${request.method} ${request.url}`
      : request.path;
  return h(
    "article.card.request",
    { "aria-label": `Request ${id}` },
    h(
      "header",
      tag(isForGrant ? "wants a grant" : request.url ? "wants to send" : "wants to call", "warn"),
      h("h2.mono", literal(subject)),
      isForGrant && request.allow.map((action) => tag(literal(action))),
      h(
        "span.quiet.end",
        isMixed && [h("a", { href: address(computer.name) }, computer.name), " · "],
        session !== "main" && `${session} · `,
        when(time),
      ),
    ),
    texts.map((text) => h("pre", { tabindex: 0 }, lines(text))),
    isForGrant &&
      h(
        "div.inside.stack",
        h("p", h("span.quiet", "Its reason: "), literal(request.purpose)),
        h("p.quiet", "A browser cannot make a grant. To see the terms and sign one:"),
        command(`arc approve ${computer.name} ${id}`),
      ),
    isPaired &&
      h(
        "footer.row",
        !isForGrant && verb("primary", "Approve", "approve"),
        verb("", "Deny", "deny"),
        !isForGrant && h("span.quiet.roomy", "An approval is for exactly this, once."),
      ),
  );
}
