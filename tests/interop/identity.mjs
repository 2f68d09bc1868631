// Checks a proof's DID logs with didwebvh-ts.

import assert from "node:assert/strict";
import { readProof, resolve } from "./proof.mjs";

const { owner, later } = readProof(process.argv[2]);
for (const { did, log } of [owner, ...later]) {
  await resolve({ did, log });
  const last = log[log.length - 1];
  const redated = last.proof?.map((proof) => ({ ...proof, created: "2020-01-01T00:00:00Z" }));
  for (const altered of [
    { ...last, state: { ...last.state, controller: "did:example:thief" } },
    { ...last, proof: redated },
  ]) {
    await assert.rejects(resolve({ did, log: [...log.slice(0, -1), altered] }));
  }
}
console.log("didwebvh-ts: accepts the DID logs, and refuses altered ones");
