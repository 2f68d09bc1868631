// Runs the module away from the page's thread, so that no proof can hang the tab.

/** The module has 4 GiB of memory, and holds a proof about three times over. */
const MAX_PROOF = 1 << 30;
const PIECE = 4 << 20;

/** @type {wasm_bindgen.Audit} */
let audit;
/** @type {Promise<unknown>} */
let loaded;

/** @type {Calls} */
const calls = {
  async check({ proof, signed, expected }) {
    if (proof.size > MAX_PROOF) throw new Error("the file is over 1 GiB: use `arc verify`");
    audit?.free();
    audit = wasm_bindgen.Audit.start();
    // An empty file is one empty piece.
    for (let start = 0; signed && start <= signed.size; start += PIECE) {
      audit.signed(await bytesOf(signed.slice(start, start + PIECE)));
    }
    return JSON.parse(audit.check(await bytesOf(proof), JSON.stringify(expected)));
  },
  timeline: (filter) => JSON.parse(audit.timeline(JSON.stringify(filter))),
  entry: (seq) => JSON.parse(audit.entry(seq)),
  why: (seq) => JSON.parse(audit.why(seq)),
  payload: (hash) => audit.payload(hash),
};

/** @param {Blob} blob */
async function bytesOf(blob) {
  return new Uint8Array(await blob.arrayBuffer());
}

/** @param {string} base64 */
async function load(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return wasm_bindgen({ module_or_path: bytes });
}

// The first message is the module.
addEventListener("message", async (/** @type {MessageEvent<string | Question>} */ { data }) => {
  if (typeof data === "string") {
    loaded = load(data);
    return;
  }
  try {
    await loaded;
    data.port.postMessage({ reply: await calls[data.name](data.argument) });
  } catch (error) {
    data.port.postMessage({ error: error instanceof Error ? error.message : String(error) });
  }
});
