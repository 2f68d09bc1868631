// What an agent wrote to folders under review, and their owner has yet to accept.

import { call, route } from "../api.js";
import { fill, h, onChange } from "../dom.js";
import { button, command, confirm, empty, failure, modal, tag, toast } from "../parts.js";
import { lines, literal } from "../text.js";
import { count, size } from "../words.js";

const [MOST_FILES, OPEN_FILES, LINES] = [300, 8, 1000];
const TONES = {
  added: "good",
  deleted: "bad",
  "+": "good",
  "-": "bad",
  "@": "hunk",
  "#": "hunk",
  "\\": "hunk",
};

export function changesTab(view) {
  const list = h("div.stack");
  view.body.append(list);
  /** Whether each file that the reader has opened or closed is open. */
  const opened = new Map();
  const draw = onChange((changes) => {
    if (changes.length === 0) {
      const text = "What an agent writes to a folder under review waits here, and the folder stays as it is.";
      return fill(
        list,
        empty(
          "changes",
          "No staged changes",
          text,
          `arc mount ${view.name} /project . --allow write --review`,
        ),
      );
    }
    const left = changes.length - MOST_FILES;
    fill(
      list,
      h(
        "div.row",
        h("h2", count(changes.length, "staged change")),
        h("div.row.end", verdicts(view, changes)),
      ),
      changes.slice(0, MOST_FILES).map((change, index) => file(view, change, opened, index < OPEN_FILES)),
      left > 0 && [h("p.quiet", `To see the other ${left}:`), command(`arc diff ${view.name}`)],
    );
  });
  let [seen, writes] = [null, null];
  return async ({ log }) => {
    // A file can change and keep its size, so each write draws the patches anew.
    if (seen !== log.size) writes = await view.get(["log"], { action: "file.write", last: 1 });
    seen = log.size;
    draw(await view.get(["changes"]), writes);
  };
}

function verdicts(view, changes) {
  if (!view.app.may("manage"))
    return [command(`arc accept ${view.name}`), command(`arc discard ${view.name}`)];
  const decide = async (verb, label, text) => {
    if (!(await confirm(`${label} ${count(changes.length, "change")}?`, text, label))) return;
    const { left } = await call("POST", route(view.name, "changes", verb), {
      body: { paths: changes.map(({ path }) => path) },
    });
    const told = left
      .slice(0, 20)
      .map(({ path, reason, detail }) => failure({ message: `${path}: ${reason}`, fix: detail }));
    if (left.length > 0) modal(`${count(left.length, "change")} left as staged`, told);
    else toast(`${label}ed`);
    await view.again();
  };
  return [
    button("", "Discard", () => decide("discard", "Discard", "The agent's versions are deleted.")),
    button("primary", "Accept", () => decide("accept", "Accept", "They are written to your own folder.")),
  ];
}

function file(view, { path, change, kind, size: bytes, conflict }, opened, isEarly) {
  const [patch, tally] = [h("pre.patch"), h("span.end.mono.quiet", bytes !== null && size(bytes))];
  const heading = [
    tag(change, TONES[change] ?? "cool"),
    h("code", literal(path)),
    kind !== "file" && tag(kind),
    conflict && tag("conflict", "bad"),
  ];
  if (kind === "folder") return h("div.card", h("header.alone", heading));
  const ontoggle = async ({ target }) => {
    opened.set(path, target.open);
    if (!target.open || patch.firstChild) return;
    try {
      const all = body(await view.get(["patch"], { path }));
      const counts = ["+", "-"].map((sign) =>
        h(`span.count.${TONES[sign]}`, ` ${sign}${all.filter((line) => line[0] === sign).length}`),
      );
      fill(tally, counts);
      fill(patch, some(all));
    } catch (error) {
      fill(patch, h("div.bad", literal(error.message)));
    }
  };
  const open = opened.get(path) ?? isEarly;
  return h(
    "details.card",
    { open, ontoggle },
    h("summary.opens", { "data-key": path }, heading, tally),
    patch,
  );
}

/** A patch's lines, less those that only name its file. */
function body(text) {
  const all = text.replace(/\n$/, "").split("\n").slice(1);
  const first = all.findIndex((line) => line.startsWith("@@"));
  return all.filter(
    (line, index) =>
      (first >= 0 && index >= first) || !/^(diff |--- |\+\+\+ |new file mode 100644)/.test(line),
  );
}

function some(all) {
  const rest = all.slice(LINES);
  const more = h(
    "div",
    button("link", count(rest.length, "more line"), () => more.replaceWith(...some(rest))),
  );
  const shown = all.slice(0, LINES).map((line) => h(`div.${TONES[line[0]] ?? ""}`, lines(line || " ")));
  return rest.length > 0 ? [...shown, more] : shown;
}
