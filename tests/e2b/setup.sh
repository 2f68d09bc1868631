#!/usr/bin/env bash
# Installs E2B's pinned SDKs under target/tools, unless they are there.
set -euo pipefail

cd "$(dirname "$0")"
tools=$PWD/../../target/tools/e2b
mkdir -p "$tools"
exec 9>"$tools/lock"
flock 9

# The stamp is made last, so an install that was interrupted is done again.
wanted=$(cat requirements.txt package-lock.json | sha256sum)
if [ "$(cat "$tools/installed" 2>/dev/null)" != "$wanted" ]; then
  python3 -m venv --clear "$tools/venv"
  "$tools/venv/bin/pip" install --quiet --disable-pip-version-check --no-deps -r requirements.txt
  cp package.json package-lock.json "$tools/"
  (cd "$tools" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2)
  echo "$wanted" >"$tools/installed"
fi
