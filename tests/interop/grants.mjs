// Checks a proof's grants with iso-ucan: their signatures, their IDs and their policies.

import assert from "node:assert/strict";
import { Resolver as DidResolver } from "iso-did";
import { resolver as didKey } from "iso-did/key";
import { verifier } from "iso-signatures/verifiers/eddsa.js";
import { Resolver as VerifierResolver } from "iso-signatures/verifiers/resolver.js";
import { Delegation } from "iso-ucan/delegation";
import { validate } from "iso-ucan/policy";
import { readProof, resolve } from "./proof.mjs";

/** @typedef {import("./proof.mjs").Entry} Entry */
/** @typedef {{delegation: Delegation, mount: string, parent?: Grant}} Grant */

const { entries, owner, computer } = readProof(process.argv[2]);
const resolvers = {
  didResolver: new DidResolver({ ...didKey, scid: resolveScid }),
  verifierResolver: new VerifierResolver(verifier),
};

/** @type {{id: string, path: string}[]} */
const mounts = [];
/** @type {Map<string | undefined, Grant>} */
const grants = new Map();
let actions = 0;
for (const entry of entries) {
  const token = entry.order?.body.grant ?? entry.delegated;
  if (entry.order?.body.mount) {
    mounts.push(entry.order.body.mount);
  } else if (token) {
    grants.set(entry.grant, await checkGrant(entry, Buffer.from(token, "base64")));
  } else if (/^(file|net)\./.test(entry.action) && entry.outcome !== "denied") {
    checkAction(entry);
    actions += 1;
  }
}
assert.ok(grants.size > 0, "the proof has no grant to check");
console.log(
  `iso-ucan: accepts ${grants.size} grants and ${actions} actions, and refuses altered ones`,
);

/**
 * @param {Entry} entry
 * @param {Buffer} bytes
 * @returns {Promise<Grant>}
 */
async function checkGrant(entry, bytes) {
  const now = Math.floor(Date.parse(entry.time) / 1000);
  const delegation = await Delegation.from({ bytes, now, ...resolvers });
  const parent = grants.get(delegation.meta?.parent?.toString());
  assert.equal(delegation.cid.toString(), entry.grant);
  assert.equal(delegation.sub, owner.did);
  assert.equal(delegation.iss, parent?.delegation.aud ?? owner.did);

  // The nonce ends the token, so this copy is well-formed and only its signature is wrong.
  const altered = Buffer.from(bytes);
  altered[altered.length - 1] ^= 1;
  await assert.rejects(Delegation.from({ bytes: altered, now, ...resolvers }), /signature/);

  const path = String(entry.path);
  const named = mounts.filter(({ id }) => allows(delegation, { mount: id, path, action: "read" }));
  assert.ok(named.length > 0, `entry ${entry.seq}: the policy allows its path on no mount`);
  checkEdges(delegation, { mount: named[0].id, path, action: "read" });
  return { delegation, mount: named[0].id, parent };
}

/**
 * Each statement of the policy refuses what lies just past it.
 * @param {Delegation} delegation
 * @param {{mount: string, path: string, action: string}} allowed
 */
function checkEdges(delegation, allowed) {
  assert.ok(allows(delegation, { ...allowed, path: `${allowed.path}/a/b` }));
  /** @type {object[]} */
  const changes = [{ mount: "" }, { path: `${allowed.path}2` }, { path: "/" }, { action: "own" }];
  for (const [, selector, operand] of delegation.pol) {
    if (String(selector) === ".hidden_by" && Array.isArray(operand)) {
      changes.push({ hidden_by: [operand[2]] });
    }
    const [, asked] = /"!=",".action","(\w+)".*".approved"/.exec(JSON.stringify(selector)) ?? [];
    if (asked) {
      changes.push({ action: asked }, { action: asked, approved: false });
    }
  }
  for (const change of changes) {
    assert.ok(!allows(delegation, { ...allowed, ...change }), JSON.stringify(change));
  }
  const limits = budgets(delegation).map(({ limit }) => limit);
  if (limits.length > 0) {
    assert.ok(allows(delegation, allowed, Math.min(...limits)));
    assert.ok(!allows(delegation, allowed, Math.min(...limits) + 1));
  }
}

/** @param {Entry} entry */
function checkAction(entry) {
  const grant = grants.get(entry.grant);
  assert.ok(grant, `entry ${entry.seq} names no grant`);
  assert.equal(grant.delegation.aud, entry.actor);
  const reads = ["file.read", "file.list", "GET", "HEAD"];
  const action = reads.includes(entry.net?.method ?? entry.action) ? "read" : "write";
  const approved = entry.approval !== undefined;
  for (const name of [entry.path, entry.to ?? entry.path]) {
    // The peer's `*` stops at a line break, which the specification's does not.
    const path = name?.replace(/[\n\r\u2028\u2029]/g, " ");
    const args = { mount: grant.mount, path, action, approved };
    for (let /** @type {Grant | undefined} */ link = grant; link; link = link.parent) {
      assert.ok(allows(link.delegation, args), `entry ${entry.seq} is outside its grant's policy`);
    }
  }
}

/**
 * The peer's verdict on an action that nothing hides, with `amount` spent on every budget.
 * @param {Delegation} delegation
 * @param {object} args
 */
function allows(delegation, args, amount = 0) {
  /** @type {Record<string, Record<string, number>>} */
  const spent = {};
  for (const { meter, period } of budgets(delegation)) {
    spent[meter] = { ...spent[meter], [period]: amount };
  }
  return validate({ hidden_by: [], spent, ...args }, delegation.pol);
}

/** @param {Delegation} delegation */
function budgets(delegation) {
  return delegation.pol.flatMap(([, selector, limit]) => {
    const [, spent, meter, period] = String(selector).split(".");
    return spent === "spent" ? [{ meter, period, limit: Number(limit) }] : [];
  });
}

/**
 * A `did:scid` has its `did:webvh`'s document, under its own name.
 * @param {string} did
 */
async function resolveScid(did) {
  const document = await resolve(did === owner.did ? owner : { did, log: computer.log });
  return {
    didDocument: JSON.parse(JSON.stringify(document).replaceAll(String(document.id), did)),
    didDocumentMetadata: {},
    didResolutionMetadata: {},
  };
}
