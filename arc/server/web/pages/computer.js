// One computer: its state, its session, and the page of it that is open.

import { call, route } from "../api.js";
import { fill, h, onChange } from "../dom.js";
import { address, badge, button, confirm, state, titled } from "../parts.js";
import { watch } from "../watch.js";
import { changesTab } from "./changes.js";
import { grantsTab } from "./grants.js";
import { messagesTab } from "./messages.js";
import { overviewTab } from "./overview.js";
import { requestsTab } from "./requests.js";
import { terminalTab } from "./terminal.js";
import { timelineTab } from "./timeline.js";
import { worldTab } from "./world.js";

/** Each fills `view.body`, and may return a function that is called with each news of the computer. */
const TABS = new Map([
  ["overview", ["Overview", overviewTab]],
  ["timeline", ["Timeline", timelineTab]],
  ["requests", ["Approvals", requestsTab]],
  ["grants", ["Grants", grantsTab]],
  ["world", ["World", worldTab]],
  ["changes", ["Changes", changesTab]],
  ["messages", ["Messages", messagesTab]],
  ["terminal", ["Terminal", terminalTab]],
]);
/** What can be done with a session in each state. */
const VERBS = {
  running: { pause: "Pause", stop: "Stop" },
  paused: { start: "Resume", stop: "Stop" },
  hibernated: { start: "Wake", stop: "Stop" },
  stopped: { start: "Start" },
};
const NEWS_MS = 1500;

/** What was last seen of a computer, so that its heading does not blink between its pages. */
let latest = { name: null };

export function computerPage({ app, main, parts: [, name = "", asked], query, signal }) {
  const [tab, session] = [TABS.has(asked) ? asked : "overview", query.get("session") ?? "main"];
  const [standing, controls] = [h("span"), h("div.row.end")];
  const tabs = h("nav.tabs", { "aria-label": name });
  const body = titled(main, name, standing, controls);
  document.title = `${TABS.get(tab)[0]} · ${document.title}`;
  main.firstChild.append(tabs);
  const view = {
    ...{ app, name, session, query, signal, body },
    get: (parts, query) => call("GET", route(name, ...parts), { query, signal }),
    at: (tab, more) => address(name, tab, { session: session === "main" ? null : session, ...more }),
    again: () => Promise.all([news.again(), app.list.again()]),
  };
  const drawTabs = onChange((waiting) => {
    const link = ([key, [label]]) => {
      const attributes = {
        href: view.at(key),
        "data-key": `tab-${key}`,
        "aria-current": key === tab && "page",
      };
      return h("a", attributes, label, key === "requests" && badge(waiting));
    };
    fill(tabs, [...TABS].map(link));
    tabs.querySelector("[aria-current]").scrollIntoView({ inline: "center", block: "nearest" });
  });
  const drawHead = onChange((whole, sessions) => {
    const isHeld = whole !== "moved" && whole !== "copy";
    const now = isHeld ? (sessions.find((one) => one.name === session)?.state ?? "stopped") : whole;
    fill(standing, state(now));
    fill(controls, picker(view, tab, sessions), isHeld && app.may("run") && verbs(view, now));
  });
  const draw = ({ computer, sessions }) => {
    drawTabs(computer.requests);
    drawHead(computer.state, sessions);
  };
  if (latest.name === name) draw(latest);
  else drawTabs(0);
  const news = watch(signal, NEWS_MS, async () => {
    const [computer, sessions] = await Promise.all([view.get([]), view.get(["sessions"])]);
    latest = { name, computer, sessions };
    draw(latest);
    await update?.(computer, sessions);
  });
  body.append(news.trouble);
  const update = TABS.get(tab)[1](view);
}

function picker({ name, session }, tab, sessions) {
  const names = new Set([session, ...sessions.map((one) => one.name)]);
  const onchange = ({ target }) => location.assign(address(name, tab, { session: target.value }));
  const options = [...names].sort().map((one) => h("option", { selected: one === session }, one));
  return names.size > 1 && h("select", { "aria-label": "Session", "data-key": "session", onchange }, options);
}

function verbs({ name, session, again }, now) {
  const act = async (verb) => {
    const warning = "Its programs end. Its disk, its grants and its messages stay.";
    if (verb === "stop" && !(await confirm(`Stop ${name}, session ${session}?`, warning, "Stop"))) return;
    await call("POST", route(name, "sessions", session, verb));
    await again();
  };
  const one = ([verb, label], index) => button("", label, () => act(verb), { "data-key": `verb-${index}` });
  return Object.entries(VERBS[now] ?? {}).map(one);
}
