#!/usr/bin/env bash
# Lints and type-checks the Python, JavaScript and Go in this folder.
set -euo pipefail

cd "$(dirname "$0")"
./setup.sh --lint
tools=$(cd ../../target/tools/interop && pwd)

"$tools/venv/bin/ruff" check --quiet --no-cache .
"$tools/venv/bin/ruff" format --quiet --no-cache --diff .
"$tools/venv/bin/mypy" --no-error-summary --cache-dir "$tools/mypy" .
"$tools/node/node_modules/.bin/tsc" --project "$tools/node"
gofmt checkpoint.go | diff -u checkpoint.go -
GO111MODULE=off GOPATH=/usr/share/gocode GOCACHE=$tools/go go vet checkpoint.go
