// The log as it grows, newest first.

import { route, stream } from "../api.js";
import { fill, h } from "../dom.js";
import { button, row, tag } from "../parts.js";
import { literal } from "../text.js";
import { watch } from "../watch.js";
import { when } from "../words.js";
import { showWhy } from "./why.js";

const PAGE = 200;
const KINDS = {
  "All actions": "",
  Files: "file.read,file.write,file.delete,file.rename",
  "Network and tools": "net.request,tool.call",
  Grants: "grant.issue,grant.revoke,mount.add,mount.remove,browser.pair,browser.unpair,vault",
  Approvals: "approval.request,grant.request,request.approve,request.deny",
  Messages: "message.arrive,message.deliver,message.reply,message.fail",
  Runs: "run.start,run.end",
};
const OUTCOMES = { "Any outcome": "", Done: "ok", Denied: "denied", Failed: "failed", Pending: "pending" };

export function timelineTab(view) {
  const chosen = Object.fromEntries(
    ["path", "action", "outcome"].map((name) => [name, view.query.get(name)]),
  );
  const read = (query, signal) =>
    stream(route(view.name, "log"), { query: { ...chosen, detail: true, ...query }, signal });
  const rows = h("tbody");
  const table = h(
    "div.card",
    { hidden: true },
    h("table.timeline", { "aria-label": "Entries, newest first" }, rows),
  );
  const none = h(
    "p.quiet",
    { hidden: true },
    "No entry passes these filters yet. One that does will appear here.",
  );
  const live = h("span.state.end.roomy", { role: "status" });
  let [newest, most] = [null, PAGE];

  const older = async () => {
    const found = [];
    const before = rows.lastChild?.dataset.seq;
    for await (const batch of read({ before, last: PAGE }, view.signal)) found.push(...batch);
    newest ??= found.at(-1)?.entry.seq ?? -1;
    rows.append(...found.reverse().map((one) => line(view, one)));
    most = Math.max(most, rows.children.length + PAGE);
    more.hidden = found.length < PAGE;
    [table.hidden, none.hidden] = [!rows.firstChild, Boolean(rows.firstChild)];
  };
  const more = h("div", { hidden: true }, button("", "Show older entries", older));
  const follow = async () => {
    if (newest === null) await older();
    // A browser has six connections to a server, so a tab that is hidden gives its own back.
    const hiding = new AbortController();
    document.addEventListener("visibilitychange", () => hiding.abort(), { once: true, signal: view.signal });
    try {
      for await (const batch of read(
        { from: newest + 1, follow: true },
        AbortSignal.any([view.signal, hiding.signal]),
      )) {
        mark(live, true);
        trouble.hidden = true;
        if (batch.length === 0) continue;
        newest = batch.at(-1).entry.seq;
        rows.prepend(
          ...batch
            .slice(-most)
            .reverse()
            .map((one) => line(view, one)),
        );
        more.hidden &&= rows.children.length <= most && batch.length <= most;
        while (rows.children.length > most) rows.lastChild.remove();
        [table.hidden, none.hidden] = [false, true];
      }
    } catch (error) {
      // A stream that breaks is opened again, and that says what is wrong.
      if (error.status !== undefined) throw error;
    } finally {
      hiding.abort();
      mark(live, false);
    }
  };
  const { trouble } = watch(view.signal, 500, follow);
  view.body.append(filters(view, chosen, live), trouble, table, none, more);
  if (view.query.has("why")) showWhy(view, view.query.get("why"));
}

function mark(live, isLive) {
  if (live.firstChild && live.classList.contains("good") === isLive) return;
  live.classList.toggle("good", isLive);
  fill(live, h("span.dot"), isLive ? "Live" : "Reconnecting");
}

function filters(view, chosen, live) {
  const choose = (name, value) => location.assign(view.at("timeline", { ...chosen, [name]: value }));
  const menu = (name, label, choices) => {
    const option = ([text, value]) => h("option", { value, selected: value === chosen[name] }, text);
    const onchange = ({ target }) => choose(name, target.value);
    return h(
      "select",
      { "aria-label": label, "data-key": name, onchange },
      Object.entries(choices).map(option),
    );
  };
  const onchange = ({ target }) => choose("path", target.value.trim());
  const path = {
    type: "search",
    placeholder: "/path",
    "aria-label": "Path",
    "data-key": "path",
    value: chosen.path,
  };
  return h(
    "div.row.filters",
    menu("action", "Action", KINDS),
    menu("outcome", "Outcome", OUTCOMES),
    h("input", { ...path, onchange }),
    live,
  );
}

function line(view, { entry, detail }) {
  const { seq, time, action, outcome } = entry;
  const why = button("link.opens", "Why", () => showWhy(view, seq, why), {
    "aria-label": `Why entry ${seq}`,
  });
  const shown = row(
    h("td.quiet.figure.roomy", String(seq)),
    h("td.quiet.time", when(time)),
    h(`td.action.${outcome}`, action),
    h("td.wide.detail.mono", outcome !== "ok" && tag(outcome, outcome), literal(detail.slice(0, 400))),
    h("td", why),
  );
  shown.dataset.seq = seq;
  return shown;
}
