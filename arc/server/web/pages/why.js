// The account of one entry: who asked, by what right, from what, and at what cost.

import { fill, h } from "../dom.js";
import { icon } from "../icons.js";
import { button, failure, modal, tag } from "../parts.js";
import { lines, literal } from "../text.js";
import { cost, count, short, size, typed, when } from "../words.js";

const FEW = 6;

/** Opens the account of `subject`, a `seq` or a path. `opener` is marked meanwhile. */
export async function showWhy(view, subject, opener) {
  const dialog = modal("Why", h("p.quiet", "Verifying the history…"));
  dialog.classList.add("drawer");
  opener?.setAttribute("aria-current", "true");
  dialog.addEventListener("close", () => opener?.removeAttribute("aria-current"));
  try {
    fill(dialog.lastChild, account(await view.get(["why"], { of: subject })));
  } catch (error) {
    fill(dialog.lastChild, failure(error));
  }
}

function account(why) {
  const { entry, produced_by: made, omitted } = why;
  const subject = entry.net
    ? `${entry.net.method ?? ""} ${entry.net.url}`
    : (entry.path ?? entry.plea?.target);
  const steps = {
    "On behalf of": [h("p", "The owner ", short(why.on_behalf_of)), why.sub_agents.map(subAgent)],
    "Asked by":
      why.asked_by && h("p", h("code", literal(why.asked_by.sender)), `, in message ${why.asked_by.message}`),
    "Permitted by": permission(why),
    "Produced by": made.command && [
      h("p.mono", literal(typed(made.command))),
      made.models.map(model),
      made.image && h("p.quiet", "on the image ", literal(made.image)),
    ],
    "Had read": some(latest(made.inputs), omitted.inputs, ({ path, bytes }) => sized(path, bytes)),
    "Left the computer": some(why.left_boundary.toReversed(), omitted.left_boundary, (sent) =>
      sized(`${sent.method} ${sent.url}`, sent.bytes),
    ),
    Cost: [
      h("p", cost(why.cost.action) || "Nothing"),
      cost(why.cost) && h("p.quiet", `Its sandbox so far: ${cost(why.cost)}`),
    ],
  };
  const given = Object.entries(steps).filter(([, shown]) => shown);
  const tone = entry.outcome === "ok" ? "good" : entry.outcome;
  return [
    h(
      "div.stack",
      h(
        "div.row",
        h("h3", entry.action),
        tag(entry.outcome, tone),
        h("span.quiet.end", `Entry ${entry.seq} · `, when(entry.time)),
      ),
      subject && h("p.mono", literal(subject.trim())),
      entry.reason && h("p.quiet", literal(entry.reason)),
    ),
    h(
      "ol.steps",
      given.map(([label, shown]) => h("li", h("h3", label), shown)),
    ),
    why.verified && h("p.state.good", icon("check"), "The server verified the whole history"),
    h("details.card", h("summary", "The entry, as JSON"), h("pre", lines(JSON.stringify(entry, null, 2)))),
  ];
}

function permission({ entry, permitted_by: links }) {
  if (entry.order) return signature("Signed", entry.order.by?.key);
  if (links.length === 0)
    return h("p", entry.outcome === "denied" ? "Nothing: it was refused" : "It needs no grant");
  return links.map(({ approval, grant, path, allow, purpose }) => {
    if (approval) return signature("Approved", approval.browser, " at ", when(approval.time));
    return [
      h(
        "p.row",
        h("code", literal(path)),
        allow.map((action) => tag(action)),
        h("span.quiet.end", short(grant)),
      ),
      purpose && h("p.quiet", "“", literal(purpose), "”"),
    ];
  });
}

function signature(verb, browser, ...more) {
  return h(
    "p",
    browser ? [`${verb} by the owner's browser `, short(browser)] : `${verb} with the owner's key`,
    more,
  );
}

function subAgent({ did, command }) {
  return h("p", "through the sub-agent ", short(did), command && [": ", h("code", literal(typed(command)))]);
}

function model({ model, calls, tokens, estimated }) {
  const used = `${count(calls, "call")}, ${estimated ? "about " : ""}${count(tokens, "token")}`;
  return h("p", literal(model ?? "A model"), h("span.quiet", ` · ${used}`));
}

function sized(name, bytes) {
  return h("p", h("code", literal(name.trim())), bytes > 0 && h("span.quiet", ` · ${size(bytes)}`));
}

/** The latest use of each path, newest first. */
function latest(inputs) {
  const seen = new Set();
  return inputs.toReversed().filter(({ path }) => !seen.has(path) && seen.add(path));
}

function some(items, omitted, draw) {
  if (items.length === 0) return h("p", "Nothing");
  const rest = items.slice(FEW);
  const more = h(
    "div",
    button("link", `${rest.length} more`, () => fill(more, rest.map(draw))),
  );
  return [
    items.slice(0, FEW).map(draw),
    rest.length > 0 && more,
    omitted > 0 && h("p.quiet", `and ${omitted} earlier`),
  ];
}
