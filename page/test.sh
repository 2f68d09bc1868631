#!/usr/bin/env bash
# Builds the page, and tests it in Chromium on the vectors and on proofs that ARC makes.
set -euo pipefail

if [[ $# -ne 1 || ! -x $1 ]]; then
  echo "usage: $0 ARC" >&2
  exit 2
fi
arc=$(realpath "$1")
cd "$(dirname "$0")/.."

not_tested() {
  echo "NOT TESTED: the auditor's page needs $1" >&2
  [[ -z ${CI:-} ]] || exit 1
  exit 0
}

browser=$(command -v "${CHROMIUM:-chromium}") || not_tested "chromium on PATH, or in CHROMIUM"
# shellcheck source=tests/packages.sh
. tests/packages.sh
has_new_node || not_tested "Node.js 20"
page=$(page/build.sh) || {
  [[ $? -eq 77 ]] || exit 1
  not_tested "Rust's WebAssembly target"
}
page/setup.sh
ARC=$arc PAGE=$page CHROMIUM=$browser VECTORS=$PWD/spec/vectors \
  node --test-reporter=spec target/tools/page/tests/page.test.mjs
