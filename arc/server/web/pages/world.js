// The world of a session, a folder at a time, as its agent would list it.

import { fill, h, onChange } from "../dom.js";
import { icon } from "../icons.js";
import { button, card, empty, row, tag } from "../parts.js";
import { lines, literal } from "../text.js";
import { size } from "../words.js";
import { showWhy } from "./why.js";

export function worldTab(view) {
  const path = view.query.get("path") ?? "/";
  const look = (after) => view.get(["sessions", view.session, "world"], { path, after });
  const [access, columns] = [h("span"), h("div.columns")];
  view.body.append(h("div.row", crumbs(view, path), access), columns);
  const draw = onChange(({ names, next, writable, unopened, readme }) => {
    fill(access, !unopened && tag(writable ? "read and write" : "read only", writable ? "good" : ""));
    if (unopened) {
      const text =
        "To list it would dial or start something, and that goes on the record. List it as the agent would:";
      return fill(
        columns,
        empty(
          "folder",
          "Not opened from here",
          text,
          h("p", h("a", { href: view.at("terminal") }, "Open a terminal")),
        ),
      );
    }
    const rows = h(
      "tbody",
      names.map((name) => line(view, path, name)),
    );
    const extend = async () => {
      const page = await look(next);
      rows.append(...page.names.map((name) => line(view, path, name)));
      next = page.next;
      more.hidden = !next;
    };
    const more = h("footer", { hidden: !next }, button("link", "Show more", extend));
    const listing =
      names.length > 0
        ? h("table.files", rows)
        : h("p.inside.quiet", "The agent sees nothing in this folder.");
    fill(
      columns,
      h("div.card", listing, more),
      readme && card("What the agent is told", h("pre.readme", lines(readme))),
    );
  });
  return async () => draw(await look());
}

function crumbs(view, path) {
  const parts = path.split("/").filter(Boolean);
  const link = (name, depth) => [
    " / ",
    h("a", { href: view.at("world", { path: `/${parts.slice(0, depth).join("/")}` }) }, literal(name)),
  ];
  return h("nav.crumbs.mono", { "aria-label": "Folder" }, ["world", ...parts].map(link));
}

function line(view, folder, { name, kind, size: bytes }) {
  const path = `${folder.replace(/\/$/, "")}/${name}`;
  const isFolder = kind === "folder";
  // The world's own documents are made for each read, and leave no entry.
  const isOwn = /^\/(README\.md$|\.self\/)/.test(path);
  const href = view.at("world", { path });
  const why =
    !isFolder && !isOwn && button("link.opens", "Why", () => showWhy(view, path), { "data-key": path });
  return row(
    h("td", icon(kind)),
    h("td.wide.mono", isFolder ? h("a.opens", { href, "data-key": path }, literal(name)) : literal(name)),
    h("td.quiet.figure", !isFolder && !isOwn && size(bytes)),
    h("td.figure", why),
  );
}
