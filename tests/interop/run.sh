#!/usr/bin/env bash
# Has independent implementations check the DID logs, grants and checkpoint of an arc proof.
set -euo pipefail

if [[ $# -ne 1 || ! -f $1 ]]; then
  echo "usage: $0 PROOF_FILE" >&2
  exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
"$here/setup.sh"
tools=$(cd "$here/../../target/tools/interop" && pwd)

"$tools/venv/bin/python" "$here/identity.py" "$1"
node "$tools/node/identity.mjs" "$1"
# shellcheck source=tests/packages.sh
. "$here/../packages.sh"
if has_new_node; then
  node "$tools/node/grants.mjs" "$1"
else
  echo "NOT TESTED: checking the grants needs Node.js 20" >&2
  [[ -z ${CI:-} ]]
fi
GO111MODULE=off GOPATH=/usr/share/gocode GOCACHE=$tools/go go build -o "$tools/checkpoint" "$here/checkpoint.go"
"$tools/checkpoint" "$1"
