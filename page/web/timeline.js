// The entries, filtered and a page at a time.

/** How long typing must pause before a search, in milliseconds. */
const PAUSE = 150;
let shownPage = 0;
let typing = 0;

byId("filters").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => showPage(0), PAUSE);
});
byId("previous").addEventListener("click", () => showPage(shownPage - 1));
byId("next").addEventListener("click", () => showPage(shownPage + 1));
byId("page").addEventListener("change", () => showPage(Number(field("page").value) - 1));
byId("rows").addEventListener("keydown", moveBetweenRows);

/** @param {Verdict} verdict */
function startTimeline({ actions = [], outcomes = [] }) {
  for (const [id, names] of Object.entries({ action: actions, outcome: outcomes })) {
    byId(id).replaceChildren(new Option("any", ""), ...names.map((name) => new Option(name)));
  }
  field("text").value = "";
  return showPage(0);
}

function hideTimeline() {
  clearTimeout(typing);
  byId("timeline").hidden = true;
  byId("rows").replaceChildren();
}

/** @param {number} wanted */
async function showPage(wanted) {
  const found = await ask("timeline", {
    text: field("text").value.toWellFormed(),
    action: field("action").value,
    outcome: field("outcome").value,
    page: Math.min(Math.max(Math.trunc(wanted), 0), 2 ** 31),
  }).catch(fail);
  if (!found) return;
  const { page, pages, matches, rows } = found;
  shownPage = page;
  field("page").value = String(page + 1);
  byId("extent").textContent = `of ${pages} (${matches} ${matches === 1 ? "entry" : "entries"})`;
  // A button that is `disabled` would drop the keyboard's focus.
  byId("previous").setAttribute("aria-disabled", String(page === 0));
  byId("next").setAttribute("aria-disabled", String(page + 1 === pages));
  byId("rows").replaceChildren(...rows.map(tableRow));
  byId("timeline").hidden = false;
}

/** @param {Row} row */
function tableRow([seq, time, action, outcome, summary]) {
  const open = link(seq, () => openEntry(seq));
  open.setAttribute("aria-label", `Entry ${seq}`);
  const row = make("tr", ...[open, time, action, outcome, visible(summary)].map((it) => make("td", it)));
  row.dataset.outcome = outcome;
  return row;
}

/** @param {KeyboardEvent} event */
function moveBetweenRows(event) {
  const row = event.target instanceof Element ? event.target.closest("tr") : null;
  const other = { ArrowUp: row?.previousElementSibling, ArrowDown: row?.nextElementSibling }[event.key];
  if (!other) return;
  event.preventDefault();
  other.querySelector("button")?.focus();
}
