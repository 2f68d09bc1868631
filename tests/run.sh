#!/usr/bin/env bash
# Runs every test, after installing what they need. A part that cannot run says so, and in CI fails.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/target/tools
arc=$PWD/target/debug/arc

# Installing mostly waits for the network, so the tests compile meanwhile.
cargo test --workspace --locked --no-run --quiet &
tests/setup.sh || { kill $! 2>/dev/null; exit 1; }
wait $!
if [ ! -e "$tools/vm/kernel/vmlinux" ]; then
    ARC_HOME=$tools/vm "$arc" backend setup qemu >/dev/null || [ -z "${CI:-}" ]
fi

# These tests often wait, so what later ones need is built meanwhile. They report any failure.
suites() { cargo install --quiet --locked --root "$tools" pjdfstest@0.2.2 fsx@0.3.2; }
(renice -n 19 $BASHPID && page/build.sh && suites) >/dev/null 2>&1 &
cargo test --workspace --locked || { kill $! 2>/dev/null; exit 1; }
wait $! || true

echo "Other implementations, on a proof from this build"
lab=$(mktemp -d)
trap 'rm -rf "$lab"' EXIT
mkdir "$lab/project"
(
    cd "$lab/project"
    cleared() { env -i PATH=/usr/bin:/bin HOME="$lab" ARC_HOME="$lab/arc" "$arc" "$@"; }
    cleared create c >/dev/null 2>&1
    cleared mount c /p . --allow write --hide .env --expires 1d --budget write=1MB/day --purpose test >/dev/null
    cleared run c -- sh -c 'echo text >file' </dev/null
    cleared id rotate >/dev/null 2>&1
    cleared id publish example.com --computer c -o ../site >/dev/null 2>&1
    cleared export c --move -o ../c.arc 2>/dev/null
    cleared import ../c.arc >/dev/null 2>&1
    cleared prove c -o - >"$lab/proof"
)
tests/interop/run.sh "$lab/proof"

echo "The auditor's page, in Chromium"
page/test.sh "$arc"

echo "Schemathesis, on the HTTP API"
tests/api/run.sh "$arc"

echo "The console, in Chromium"
tests/console/run.sh "$arc"

echo "Real agents and clients, through the gateway"
tests/agents/run.sh "$arc"

echo "E2B's SDKs, against the server"
tests/e2b/run.sh "$arc"

if [ "$(id -u)" -eq 0 ]; then
    echo "pjdfstest and fsx, in a world"
    suites
    PATH=$tools/bin:$PATH tests/conformance/files.sh "$arc" 10000
else
    echo "NOT TESTED: pjdfstest and fsx need root" >&2
    [ -z "${CI:-}" ]
fi
