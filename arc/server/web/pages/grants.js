// The tree of grants, with what each has spent.

import { fill, h, onChange } from "../dom.js";
import { button, confirm, empty, tag, toast } from "../parts.js";
import { order, pairing } from "../signer.js";
import { literal } from "../text.js";
import { amount, cost, metered, period, short, when } from "../words.js";
import { unpaired } from "./browser.js";

export function grantsTab(view) {
  const list = h("div.stack");
  view.body.append(list);
  let showsEnded = false;
  const draw = onChange((computer, grants, isPaired, showsEnded) => {
    const isEnded = ({ state }) => state === "revoked" || state === "expired";
    const ended = grants.filter(isEnded).length;
    const shown = grants.filter((grant) => showsEnded || !isEnded(grant));
    const revoke = isPaired && ((grant) => revoking(view, computer, grant));
    const roots = shown.filter(({ parent }) => !shown.some(({ id }) => id === parent));
    const text = "Its world is empty until you grant it something: a folder, a host, a database or a tool.";
    fill(
      list,
      !isPaired && shown.length > 0 && unpaired(view.name, "revoke"),
      shown.length > 0
        ? h(
            "ul.card.tree",
            roots.map((grant) => branch(grant, shown, revoke)),
          )
        : empty("grant", "Nothing is granted", text, `arc mount ${view.name} /project . --allow write`),
      ended > 0 &&
        h(
          "div",
          button("link", `${showsEnded ? "Hide" : "Show"} the ${ended} that ended`, toggle, {
            "data-key": "ended",
          }),
        ),
    );
  });
  const toggle = () => {
    showsEnded = !showsEnded;
    return view.again();
  };
  return async ({ name, did }) => {
    const [grants, paired] = await Promise.all([view.get(["grants"]), pairing(name, view.signal)]);
    draw({ name, did }, grants, Boolean(paired), showsEnded);
  };
}

async function revoking(view, computer, { id, path }) {
  const text = [
    "The grant ",
    short(id),
    " on ",
    h("code", literal(path)),
    " ends at once, with all that were derived from it. Only your own key can grant it again.",
  ];
  if (!(await confirm("Revoke this grant?", text, "Revoke"))) return;
  await order(computer, { revoke: id });
  toast(["Revoked ", literal(path)]);
  await view.again();
}

function branch(grant, all, revoke) {
  const children = all.filter(({ parent }) => parent === grant.id).map((child) => branch(child, all, revoke));
  return h("li", line(grant, revoke), children.length > 0 && h("ul.branch", children));
}

function line(grant, revoke) {
  const { id, path, state, ask, purpose, expires, hide } = grant;
  const notes = [
    short(id),
    grant.parent && ["held by ", short(grant.holder)],
    grant.run && "ends with its run",
    expires && ["until ", when(expires)],
    hide.length > 0 && ["hides ", literal(hide.join(" "))],
  ].filter(Boolean);
  const canEnd = revoke && (state === "active" || state === "suspended");
  return h(
    `div.grant.${state === "active" ? "" : state}`,
    { role: "group", "aria-label": `Grant on ${path}` },
    h(
      "div",
      h(
        "div.row",
        h("h3.mono", literal(path)),
        grant.allow.map((action) => tag(action)),
        ask.length > 0 && tag(`asks to ${ask.join(", ")}`, "cool"),
        state !== "active" && tag(state, state),
      ),
      purpose && h("p", literal(purpose)),
      h(
        "small",
        notes.map((note, index) => [index > 0 && " · ", note]),
      ),
    ),
    h(
      "div",
      grant.budgets.map(budget),
      h("small", `${grant.budgets.length > 0 ? "In all: " : ""}${cost(grant.spent) || "unused"}`),
    ),
    h("div", canEnd && button("opens", "Revoke", () => revoke(grant), { "data-key": id })),
  );
}

function budget({ kind, limit, used, period: seconds }) {
  const label = `${amount(kind, used)} of ${metered(kind, limit)}${seconds ? ` ${period(seconds)}` : ""}`;
  const tone = used >= limit ? "bad" : used >= limit * 0.8 ? "warn" : "";
  return [h("span", label), h(`meter.${tone}`, { max: limit, value: used, "aria-label": label })];
}
