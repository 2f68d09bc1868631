"""Checks a proof's DID logs and ownership credential with the did-webvh package."""

import asyncio
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from did_webvh.core.proof import di_jcs_verify
from did_webvh.resolver import resolve_did

Json = dict[str, Any]


def resolve(entries: list[Json]) -> Json | None:
    """The DID document, if the peer accepts the log."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "did.jsonl")
        log.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
        did = entries[-1]["state"]["id"]
        return asyncio.run(resolve_did(did, local_history=log, add_implicit=False)).document


def check_log(lines: list[str], did: str) -> Json:
    """Returns the document of `did`, once the peer has also refused two altered copies."""
    *start, last = (json.loads(line) for line in lines)
    document = resolve([*start, last])
    if document is None or did != "did:scid:vh:1:" + document["id"].split(":")[2]:
        sys.exit(f"did-webvh does not resolve the log of {did}")
    for altered in (
        {**last, "state": {**last["state"], "controller": "did:example:thief"}},
        {**last, "proof": [{**last["proof"][0], "created": "2020-01-01T00:00:00Z"}]},
    ):
        if resolve([*start, altered]) is not None:
            sys.exit(f"did-webvh accepts an altered log of {did}")
    return document


def is_asserted(credential: Json, issuer: Json) -> bool:
    """Whether the credential is signed with a key that the issuer's document lists for that."""
    proof = credential["proof"]
    for method in issuer["verificationMethod"]:
        if method["id"] == proof["verificationMethod"] in issuer["assertionMethod"]:
            try:
                di_jcs_verify(credential, proof, method)
            except ValueError:
                return False
            return True
    return False


def main(path: str) -> None:
    with open(path, "rb") as proof:
        header, first, *rest = (json.loads(line) for line in proof)
    birth = first["birth"]
    orders = [line["order"]["body"] for line in rest if "order" in line]
    for order in orders:
        if log := order.get("rotate", order.get("lease", {})).get("owner_log"):
            check_log(log, first["actor"])
    mirrored = [order["mirror"] for order in orders if "mirror" in order]
    owner = check_log(birth["owner_log"], first["actor"])
    check_log(birth["computer_log"] + mirrored, header["did"])
    if not is_asserted(birth["credential"], owner):
        sys.exit("did-webvh refuses the ownership credential")
    if is_asserted({**birth["credential"], "issuer": "did:example:thief"}, owner):
        sys.exit("did-webvh accepts an altered credential")
    print("did-webvh: accepts the DID logs and the credential, and refuses altered ones")


if __name__ == "__main__":
    main(sys.argv[1])
