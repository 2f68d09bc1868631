#!/usr/bin/env bash
# Installs the browser's driver and the linters under target/tools/page, and copies the scripts there.
set -euo pipefail
cd "$(dirname "$0")"
tools=../target/tools/page
mkdir -p $tools

# Node looks for packages beside a script, so the scripts run from a copy.
rm -rf $tools/web $tools/tests
cp -r web tests ./*.json $tools/
if ! cmp -s package-lock.json $tools/installed; then
  (cd $tools && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2)
  cp package-lock.json $tools/installed
fi
