#!/usr/bin/env bash
# Lints and type-checks the Python in this folder.
set -euo pipefail

cd "$(dirname "$0")"
./setup.sh
../interop/setup.sh --lint
tools=$(cd ../../target/tools && pwd)
linters=$tools/interop/venv/bin

"$linters/ruff" check --quiet --no-cache .
"$linters/ruff" format --quiet --no-cache --diff .
"$linters/mypy" --no-error-summary --cache-dir "$tools/agents/mypy" \
  --python-executable "$tools/agents/venv/bin/python" .
