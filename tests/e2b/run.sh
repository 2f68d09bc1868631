#!/usr/bin/env bash
# Runs E2B's own SDKs against `arc serve` on loopback. Any more arguments are pytest's.
set -euo pipefail

arc=$(realpath "${1:?usage: $0 ARC [PYTEST_OPTION...]}")
cd "$(dirname "$0")"
./setup.sh
# No key, proxy or address of the caller's reaches the SDKs.
exec env -i PATH="$PATH" CI="${CI:-}" ARC="$arc" \
  ../../target/tools/e2b/venv/bin/python -B -m pytest "${@:2}"
