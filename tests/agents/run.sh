#!/usr/bin/env bash
# Runs real agents, API clients and package managers in arc, against servers on loopback.
set -euo pipefail

if [[ $# -lt 1 || ! -x $1 ]]; then
  echo "usage: $0 ARC [PYTEST_OPTION...]" >&2
  exit 2
fi
arc=$(realpath "$1")
cd "$(dirname "$0")"
./setup.sh
exec ../../target/tools/agents/venv/bin/python -B -m pytest --arc="$arc" "${@:2}"
