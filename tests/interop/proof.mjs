// Reads a proof for the checks that run on Node, and resolves its DID logs with didwebvh-ts.

import assert from "node:assert/strict";
import { createPublicKey, verify } from "node:crypto";
import { readFileSync } from "node:fs";
import { resolveDIDFromLog } from "didwebvh-ts";

/**
 * The fields of an entry that the checks read.
 * @typedef {object} Entry
 * @property {number} seq
 * @property {string} time
 * @property {string} actor
 * @property {string} action
 * @property {string} outcome
 * @property {string} [path]
 * @property {string} [to]
 * @property {string} [grant]
 * @property {{method?: string}} [net]
 * @property {number} [approval]
 * @property {string} [delegated]
 * @property {{owner_log: string[], computer_log: string[]}} [birth]
 * @property {{body: {grant?: string, mirror?: string, rotate?: {owner_log: string[]}, mount?: {id: string, path: string}}}} [order]
 */

// A proof must stand alone, so a peer that reaches for the network has failed.
globalThis.fetch = () => assert.fail("a peer tried to use the network");

/** @param {string} file */
export function readProof(file) {
  const lines = readFileSync(file, "utf8").trim().split("\n");
  /** @type {Entry[]} */
  const entries = lines.slice(1, -1).map((line) => JSON.parse(line));
  const { birth, actor } = entries[0];
  assert.ok(birth, "the first entry has no birth");
  const orders = entries.flatMap((entry) => entry.order?.body ?? []);
  const rotations = orders.flatMap((order) => order.rotate ?? []);
  const mirrored = orders.flatMap((order) => order.mirror ?? []);
  const did = String(JSON.parse(lines[0]).did);
  return {
    entries,
    later: [
      ...rotations.map(({ owner_log }) => ({ did: actor, log: parseLog(owner_log) })),
      { did, log: parseLog([...birth.computer_log, ...mirrored]) },
    ],
    owner: { did: actor, log: parseLog(birth.owner_log) },
    computer: { did, log: parseLog(birth.computer_log) },
  };
}

/**
 * The DID document. It rejects unless the log is valid and is that of `did`.
 * @param {{did: string, log: import("didwebvh-ts").DIDLog}} identity
 */
export async function resolve({ did, log }) {
  const { doc, meta } = await resolveDIDFromLog(log, { verifier: { verify: verifyEd25519 } });
  assert.equal(meta.error, undefined);
  assert.equal(`did:scid:vh:1:${meta.scid}`, did);
  return doc;
}

/**
 * @param {string[]} lines
 * @returns {import("didwebvh-ts").DIDLog}
 */
function parseLog(lines) {
  return lines.map((line) => JSON.parse(line));
}

/** @type {import("didwebvh-ts").Verifier["verify"]} */
async function verifyEd25519(signature, message, publicKey) {
  const key = { kty: "OKP", crv: "Ed25519", x: Buffer.from(publicKey).toString("base64url") };
  return verify(null, message, createPublicKey({ key, format: "jwk" }), signature);
}
