// A computer at a glance.

import { fill, h, onChange } from "../dom.js";
import { address, card, command, facts, row, state, tag } from "../parts.js";
import { literal } from "../text.js";
import { amount, count, typed, when } from "../words.js";

const FIGURES = { usd: "Spent", tokens: "Tokens", calls: "Calls", read: "Read", write: "Written" };
const MOST_SESSIONS = 12;

export function overviewTab(view) {
  const [notices, columns] = [h("div.stack", { hidden: true }), h("div.columns")];
  view.body.append(notices, columns);
  const draw = onChange((computer, sessions, runs, spent) => {
    fill(notices, cautions(view, computer));
    notices.hidden = !notices.firstChild;
    const left = [spending(spent), running(view, runs), sessionsOf(view, sessions)];
    fill(columns, h("div.stack", left), h("div.stack", mounts(view, computer), about(computer)));
  });
  return async (computer, sessions) => {
    const [runs, grants] = await Promise.all([view.get(["runs"]), view.get(["grants"])]);
    // What a derived grant spends is debited to its parent too.
    const total = (kind) => grants.reduce((sum, grant) => sum + (grant.parent ? 0 : grant.spent[kind]), 0);
    draw(
      computer,
      sessions,
      runs,
      Object.keys(FIGURES).map((kind) => [kind, total(kind)]),
    );
  };
}

function cautions({ name, at }, { requests, mark, effects, state }) {
  const notice = (text, next) => h("div.notice.warn", h("p", text), next && command(next));
  const waiting = `${count(requests, "request")} ${requests === 1 ? "waits" : "wait"} for you. `;
  return [
    requests > 0 && notice([waiting, h("a", { href: at("requests") }, "Review")]),
    mark &&
      notice(
        [
          "It has read ",
          h("code", literal(mark.path)),
          ", so it can write to and reach only what is sensitive or cleared.",
        ],
        `arc unmark ${name}`,
      ),
    effects > 0 &&
      notice(`Nobody can tell whether ${count(effects, "request")} took effect.`, `arc effects ${name}`),
    state === "moved" && notice("It has moved to another host. This is its history up to then."),
    state === "copy" && notice("This is a copy, to inspect, fork or take over. It does not run."),
  ];
}

function spending(spent) {
  const figure = ([kind, total]) => h("p", h("span.quiet", FIGURES[kind]), h("strong", amount(kind, total)));
  return card("Under its grants", h("div.inside.figures", spent.map(figure)));
}

function running({ at }, runs) {
  const line = ({ command, session, started }) =>
    h(
      "tr",
      h("td.wide.mono", literal(typed(command))),
      h("td.quiet.roomy", session),
      h("td.quiet", when(started)),
    );
  const none = h(
    "p.inside.quiet",
    "Nothing runs. ",
    h("a", { href: at("terminal") }, "Open a terminal"),
    " or ",
    h("a", { href: at("messages") }, "send a message"),
    ".",
  );
  return card("Running", runs.length > 0 ? h("table", h("tbody", runs.map(line))) : none);
}

function sessionsOf({ name }, sessions) {
  const line = (session) => {
    const href = address(name, "messages", { session: session.name });
    return row(
      h("td.wide", h("a.opens", { href, "data-key": href }, session.name)),
      h("td", state(session.state)),
    );
  };
  const sorted = sessions.toSorted((one, other) => (one.state === "stopped") - (other.state === "stopped"));
  const left = sessions.length - MOST_SESSIONS;
  const rest = left > 0 && h("footer.quiet", `The menu at the top has the other ${left}.`);
  return card("Sessions", h("table", h("tbody", sorted.slice(0, MOST_SESSIONS).map(line))), rest);
}

function mounts({ name }, computer) {
  const line = ({ path, source, options, run, bound }) => {
    const marks = ["review", "sensitive", "cleared", "keep"]
      .filter((mark) => options[mark])
      .map((mark) => tag(mark));
    const more = [run && tag("for one run"), !bound && tag("unbound", "warn")];
    return h(
      "tr",
      h("td.mono", literal(path)),
      h("td.wide", h("div.row", h("span.quiet", literal(source)), marks, more)),
    );
  };
  const none = h(
    "div.inside.stack",
    h("p.quiet", "Nothing is mounted. To show it a folder:"),
    command(`arc mount ${name} /project .`),
  );
  return card(
    "Mounts",
    computer.mounts.length > 0 ? h("table", h("tbody", computer.mounts.map(line))) : none,
  );
}

function about(computer) {
  const agent = computer.on_message?.length ? computer.on_message : computer.command;
  return card(
    "About",
    facts({
      Command: agent.length > 0 && h("code", literal(typed([agent].flat()))),
      Image: literal(computer.image),
      Backend: literal(computer.backend),
      Identity: h("code", computer.did),
      Owner: h("code", computer.owner),
      History: `${computer.log.size.toLocaleString("en")} entries, epoch ${computer.epoch}`,
    }),
  );
}
