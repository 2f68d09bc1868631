#!/usr/bin/env bash
# Installs the pinned Schemathesis under target/tools, unless it is there.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
tools=$here/../../target/tools/api
mkdir -p "$tools"
exec 9>"$tools/lock"
flock 9

# The copy is made last, so an install that was interrupted is done again.
if ! cmp -s "$here/requirements.txt" "$tools/installed-requirements.txt"; then
  python3 -m venv --clear "$tools/venv"
  "$tools/venv/bin/pip" install --quiet --disable-pip-version-check --no-deps -r "$here/requirements.txt"
  cp "$here/requirements.txt" "$tools/installed-requirements.txt"
fi
