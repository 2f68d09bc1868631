#!/usr/bin/env bash
# Installs the pinned peers under target/tools, unless they are there. With --lint, the linters too.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
tools=$here/../../target/tools/interop
mkdir -p "$tools"
exec 9>"$tools/lock"
flock 9

# A manifest's copy is made last, so an install that was interrupted is done again.
is_installed() { cmp -s "$here/$1" "$tools/installed-$1"; }
mark_installed() { cp "$here/$1" "$tools/installed-$1"; }

pip_install() {
  is_installed "$1" && return
  [[ -x $tools/venv/bin/pip ]] || python3 -m venv "$tools/venv"
  "$tools/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-deps -r "$here/$1"
  mark_installed "$1"
}

pip_install requirements.txt
if [[ ${1-} == --lint ]]; then
  pip_install requirements-lint.txt
fi

# Node looks for packages beside a script, so the scripts run from a copy.
mkdir -p "$tools/node"
for file in "$here"/*.mjs "$here"/*.json; do
  cmp -s "$file" "$tools/node/${file##*/}" || cp "$file" "$tools/node/"
done
if ! is_installed package-lock.json; then
  (cd "$tools/node" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2)
  mark_installed package-lock.json
fi
