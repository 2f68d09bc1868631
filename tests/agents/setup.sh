#!/usr/bin/env bash
# Installs the pinned agents and clients under target/tools, unless they are there.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
tools=$here/../../target/tools/agents
mkdir -p "$tools/node"
exec 9>"$tools/lock"
flock 9

# A manifest's copy is made last, so an install that was interrupted is done again.
is_installed() { cmp -s "$here/$1" "$tools/installed-$1"; }
mark_installed() { cp "$here/$1" "$tools/installed-$1"; }

if ! is_installed requirements.txt; then
  python3 -m venv --clear "$tools/venv"
  # A sandbox cannot write there, so what pip does not compile now is compiled at every start.
  "$tools/venv/bin/pip" install --quiet --disable-pip-version-check --no-deps -r "$here/requirements.txt"
  mark_installed requirements.txt
fi

if ! is_installed package-lock.json; then
  cp "$here/package.json" "$here/package-lock.json" "$tools/node/"
  (cd "$tools/node" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2)
  # The one install script that is needed: it links Claude Code's binary into place.
  node "$tools/node/node_modules/@anthropic-ai/claude-code/install.cjs"
  mark_installed package-lock.json
fi
