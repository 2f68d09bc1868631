// Takes the reader's files and expectations, and shows the verdict.

const WORDS = { valid: "Valid: ", invalid: "Not valid: ", unchecked: "Not checked: ", busy: "", none: "" };
const TYPED = ["owner", "owner-key", "checkpoint", "witnesses"];

byId("inputs").addEventListener("submit", (event) => {
  event.preventDefault();
  verify();
});
for (const id of ["proof", "signed"]) {
  byId(id).addEventListener("change", verify);
  // Choosing the same name again counts as cancelling, though the file may have changed.
  byId(id).addEventListener("cancel", verify);
}
for (const id of TYPED) {
  // A verdict must never stand beside an expectation that it was not held to.
  byId(id).addEventListener("input", () => {
    if (field("proof").files?.length) restart({ status: "unchecked", headline: "press Verify" });
  });
}
byId("forget").addEventListener("click", () => {
  for (const id of [...TYPED, "signed"]) field(id).value = "";
  verify();
});

// Left alone, a browser would leave this page and open what was dropped.
addEventListener("dragover", (event) => {
  if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
});
addEventListener("drop", (event) => {
  const file = event.dataTransfer?.files[0];
  if (!file) return;
  event.preventDefault();
  const one = new DataTransfer();
  one.items.add(file);
  field(event.target === byId("signed") ? "signed" : "proof").files = one.files;
  verify();
});

async function verify() {
  const proof = field("proof").files?.[0];
  if (!proof) return restart({ status: "none", headline: "No proof yet" });
  restart({ status: "busy", headline: `Verifying ${proof.size} bytes…` });
  const [owner, ownerKey, checkpoint, witnesses] = TYPED.map((id) => field(id).value.toWellFormed());
  const verdict = await ask("check", {
    proof,
    signed: field("signed").files?.[0],
    expected: { owner, ownerKey, checkpoint, witnesses },
  }).catch(fail);
  if (verdict) showVerdict(verdict);
  if (verdict?.status === "valid") await startTimeline(verdict);
}

/**
 * Takes away all that the last proof showed.
 * @param {Verdict} verdict
 */
function restart(verdict) {
  forgetQuestions();
  hideTimeline();
  payloadDialog.close();
  entryDialog.close();
  showVerdict(verdict);
}

/**
 * @param {unknown} error
 * @returns {undefined}
 */
function fail(error) {
  // A module that ran out of memory is in no state to go on.
  stopWorker();
  restart({ status: "unchecked", headline: reasonOf(error) });
}

/** @param {Verdict} verdict */
function showVerdict({ status, headline, cautions = [], facts = [] }) {
  byId("verdict").dataset.status = status;
  byId("headline").replaceChildren(WORDS[status], visible(headline));
  byId("cautions").replaceChildren(...cautions.map((caution) => make("li", caution)));
  showFacts("facts", facts);
}
