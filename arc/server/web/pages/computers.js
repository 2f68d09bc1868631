// Every computer that the key reaches.

import { fill, h, onChange } from "../dom.js";
import { address, badge, empty, row, state, tag, titled } from "../parts.js";
import { literal } from "../text.js";
import { count } from "../words.js";

const MOST_ROWS = 200;
const STATES = ["running", "paused", "hibernated", "stopped", "moved", "copy"];

export function computersPage({ app, main }) {
  const oninput = () => app.computers && app.onList();
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter by name or state",
    oninput,
  });
  const [tally, list] = [h("span.quiet"), h("div.stack")];
  titled(main, "Computers", tally).append(app.list.trouble, h("div.row.filters", filter), list);
  const draw = onChange((all, wanted) => {
    const counts = STATES.map((name) => [all.filter((one) => one.state === name).length, name]);
    fill(tally, counts.flatMap(([number, name]) => (number ? `${number} ${name}` : [])).join(" · "));
    filter.parentElement.hidden = all.length === 0;
    const shown = all.filter(({ name, state }) => `${name} ${state}`.includes(wanted));
    fill(list, all.length === 0 ? none() : table(shown));
  });
  app.onList = () => draw(app.computers, filter.value.trim().toLowerCase());
}

function none() {
  const text = "Run this in a project's folder. It makes a computer that sees that folder and nothing else.";
  return empty("computer", "No computers yet", text, "arc run --write . -- bash");
}

function table(computers) {
  if (computers.length === 0) return h("p.quiet", "No computer has that in its name or its state.");
  // What needs the owner comes first, and then what is awake.
  const rank = (one) => (one.requests > 0 ? -1 : STATES.indexOf(one.state));
  const sorted = computers.toSorted((one, other) => rank(one) - rank(other));
  const heading = h(
    "tr",
    h("th", "Name"),
    h("th", "State"),
    h("th.roomy", "World"),
    h("th.roomy", "Backend"),
    h("th.roomy.figure", "Entries"),
  );
  const left = computers.length - MOST_ROWS;
  return [
    h(
      "div.card",
      h("table.computers", h("thead", heading), h("tbody", sorted.slice(0, MOST_ROWS).map(line))),
    ),
    left > 0 && h("p.quiet", `Filter to find the other ${count(left, "computer")}.`),
  ];
}

function line(computer) {
  const { name, requests, mark, effects, mounts } = computer;
  const link = h("a.opens", { href: address(name), "data-key": name }, name);
  const waiting =
    requests > 0 &&
    h("a", { href: address(name, "requests"), "aria-label": `${requests} waiting` }, badge(requests));
  const paths = [...new Set(mounts.map(({ path }) => path))];
  return row(
    h(
      "td",
      h(
        "div.row",
        link,
        waiting,
        mark && tag("marked", "warn"),
        effects > 0 && tag("unknown effects", "warn"),
      ),
    ),
    h("td", state(computer.state)),
    h("td.wide.roomy.mono.quiet", literal(paths.slice(0, 6).join(" ") + (paths.length > 6 ? " …" : ""))),
    h("td.roomy.quiet", literal(computer.backend)),
    h("td.roomy.quiet.figure", computer.log.size.toLocaleString("en")),
  );
}
