// This browser's own key, which no script can read, and the orders that it signs.

import { call, Refusal, route } from "./api.js";

const ALGORITHM = "Ed25519";
const CONTEXT = "arc order 1\n";
/** The multicodec of an Ed25519 public key. */
const CODEC = [0xed, 0x01];
const BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";

let known;

/** `{did, key}`, made on first use, or `{reason}` if this browser cannot sign. */
export function identity() {
  known ??= load().catch((error) => ({
    reason: isSecureContext
      ? `This browser cannot keep an Ed25519 key (${error.message}).`
      : "A browser signs only on HTTPS or on localhost. Serve with TLS, or forward the port over SSH.",
  }));
  return known;
}

/** Destroys the key. */
export async function forget() {
  if ((await identity()).did) await stored((keys) => keys.clear());
  known = undefined;
}

/** This browser's pairing with the computer `name`, if it has one. */
export async function pairing(name, signal) {
  const [{ did }, all] = await Promise.all([identity(), call("GET", route(name, "pairings"), { signal })]);
  return all.find(({ by }) => by.key === did);
}

/** Signs `body`, which has one field, for `computer`, and puts it in force. */
export async function order(computer, body) {
  const { serial, by } = (await pairing(computer.name)) ?? {};
  if (!by)
    throw new Refusal(403, { message: `this browser is not paired with ${computer.name}`, fix: "arc pair" });
  // With its keys in this order, and nothing but ASCII and whole numbers, it is RFC 8785's form.
  const message = CONTEXT + JSON.stringify({ body, computer: computer.did, serial });
  const signed = await crypto.subtle.sign(
    ALGORITHM,
    (await identity()).key,
    new TextEncoder().encode(message),
  );
  const signature = btoa(String.fromCharCode(...new Uint8Array(signed)));
  await call("POST", route(computer.name, "answers"), { body: { serial, body, by, signature } });
}

async function load() {
  const pair = await navigator.locks.request("arc.key", async () => {
    const found = await stored((keys) => keys.get("own"));
    if (found) return found;
    const made = await crypto.subtle.generateKey(ALGORITHM, false, ["sign", "verify"]);
    await stored((keys) => keys.add(made, "own"));
    return made;
  });
  const bytes = [...CODEC, ...new Uint8Array(await crypto.subtle.exportKey("raw", pair.publicKey))];
  let digits = "";
  for (let rest = bytes.reduce((sum, byte) => sum * 256n + BigInt(byte), 0n); rest > 0n; rest /= 58n) {
    digits = BASE58[rest % 58n] + digits;
  }
  return { did: `did:key:z${digits}`, key: pair.privateKey };
}

/** The result of one request to the store of keys, once that is committed. */
function stored(ask) {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open("arc", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore("keys");
    opening.onerror = () => reject(opening.error);
    opening.onsuccess = () => {
      const transaction = opening.result.transaction("keys", "readwrite");
      const request = ask(transaction.objectStore("keys"));
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => reject(transaction.error);
      opening.result.close();
    };
  });
}
