#!/usr/bin/env bash
# Lints and type-checks the page's scripts and its packer. The module's types come from its build.
set -euo pipefail
cd "$(dirname "$0")"
./setup.sh
./build.sh >/dev/null
target=$(cd ../target && pwd)
tools=$target/tools/page

cp "$target/page/bindings.d.ts" "$tools/web/"
"$tools/node_modules/.bin/tsc" --project "$tools/web"
"$tools/node_modules/.bin/tsc" --project "$tools/tests"
"$tools/node_modules/.bin/biome" ci --error-on-warnings --colors=off web/*.js web/*.ts web/*.html tests
cargo fmt --check --manifest-path pack/Cargo.toml
cargo clippy --quiet --locked --manifest-path pack/Cargo.toml --target-dir "$target/page/pack" -- -D warnings
