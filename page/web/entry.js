// One entry with its account, and one payload, each in a dialog.

const entryDialog = /** @type {HTMLDialogElement} */ (byId("entry"));
const payloadDialog = /** @type {HTMLDialogElement} */ (byId("payload"));
const save = document.createElement("a");
byId("save").addEventListener("click", () => save.click());
byId("close-entry").addEventListener("click", () => entryDialog.close());
byId("close-payload").addEventListener("click", () => payloadDialog.close());

/** @param {string} seq */
async function openEntry(seq) {
  awaited.delete("why");
  const missing = (/** @type {unknown} */ error) => ({ title: reasonOf(error), facts: [], json: "" });
  const { title, facts, json } = await ask("entry", seq).catch(missing);
  byId("entry-title").replaceChildren(visible(title));
  showFacts("entry-facts", facts);
  byId("entry-json").replaceChildren(visible(json, "\n"));
  const note = (/** @type {string} */ text) => [{ label: "Account", lines: [{ text }] }];
  showFacts("why", note("reading the history…"));
  if (!entryDialog.open) entryDialog.showModal();
  byId("close-entry").focus();
  entryDialog.scrollTop = 0;
  showFacts("why", await ask("why", seq).catch((error) => note(reasonOf(error))));
}

/** @param {string} hash */
async function openPayload(hash) {
  const bytes = await ask("payload", hash).catch(fail);
  if (!bytes) return;
  const text = asText(bytes);
  const form = text === undefined ? ", shown in hexadecimal" : "";
  byId("payload-about").textContent = `${bytes.length} bytes with the BLAKE3 hash ${hash}${form}.`;
  byId("payload-text").replaceChildren(visible(text ?? asHex(bytes), "\n\t"));
  URL.revokeObjectURL(save.href);
  // Neither its type nor its name lets a browser open it as a page.
  save.href = URL.createObjectURL(new Blob([bytes.slice()], { type: "application/octet-stream" }));
  save.download = `${hash}.bin`;
  if (!payloadDialog.open) payloadDialog.showModal();
}

/** @param {Uint8Array} bytes */
function asText(bytes) {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return undefined;
  }
}

/** @param {Uint8Array} bytes */
function asHex(bytes) {
  const most = 4096;
  const pairs = Array.from(bytes.subarray(0, most), (byte) => byte.toString(16).padStart(2, "0"));
  return pairs.join(" ") + (bytes.length > most ? " … save it for the rest" : "");
}
