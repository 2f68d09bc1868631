#!/usr/bin/env bash
# Lints the console's scripts and its tests. With --write, it formats them.
set -euo pipefail
cd "$(dirname "$0")/../.."
page/setup.sh
target/tools/page/node_modules/.bin/biome check "$@" --error-on-warnings --colors=off --config-path=page/biome.json \
  arc/server/web/*.js arc/server/web/*.html arc/server/web/pages tests/console/*.mjs
