#!/usr/bin/env bash
# Installs the pinned MCP client and reference servers under target/tools, unless they are there.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
tools=$here/../../target/tools/mcp
mkdir -p "$tools"
exec 9>"$tools/lock"
flock 9

# Node looks for packages beside a script, so the client runs from a copy.
cmp -s "$here/client.mjs" "$tools/client.mjs" || cp "$here/client.mjs" "$tools/"

# The last copy is made after the install, so one that was interrupted is done again.
if ! cmp -s "$here/package-lock.json" "$tools/installed-package-lock.json"; then
  cp "$here/package.json" "$here/package-lock.json" "$tools/"
  (cd "$tools" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2)
  cp "$here/package-lock.json" "$tools/installed-package-lock.json"
fi
