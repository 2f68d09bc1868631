#!/usr/bin/env bash
# Tests the console of ARC in Chromium. With FOLDER, it saves a picture of each page there.
set -euo pipefail

if [[ $# -lt 1 || $# -gt 2 || ! -x $1 ]]; then
  echo "usage: $0 ARC [FOLDER]" >&2
  exit 2
fi
arc=$(realpath "$1")
pictures=${2:+$(realpath -m "$2")}
cd "$(dirname "$0")/../.."

# shellcheck source=tests/packages.sh
. tests/packages.sh
if ! browser=$(command -v "${CHROMIUM:-chromium}") || ! has_new_node; then
  echo "NOT TESTED: the console needs Node.js 20, and chromium on PATH, or in CHROMIUM" >&2
  [[ -z ${CI:-} ]]
  exit
fi
page/setup.sh
ARC=$arc CHROMIUM=$browser PICTURES=$pictures NODE_PATH=$PWD/target/tools/page/node_modules \
  node --test-reporter=spec tests/console/console.test.mjs
