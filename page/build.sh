#!/usr/bin/env bash
# Builds target/page/arc-verify.html. Exits with 77 if there is no way to compile to WebAssembly.
set -euo pipefail
cd "$(dirname "$0")/.."
wasm=wasm32-unknown-unknown
out=$PWD/target/page

if [[ ! -d $(rustc --print target-libdir --target $wasm) ]]; then
  # shellcheck source=tests/conda.sh
  . tests/conda.sh
  conda_tools wasm rust=1.96.0 rust-std-$wasm=1.96.0 || {
    status=$?
    echo "The page needs Rust's WebAssembly target: rustup target add $wasm" >&2
    exit $status
  }
  export RUSTC=$PWD/target/tools/wasm/bin/rustc
fi

# Panic messages name source files, and the page is handed to strangers.
flags=("--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo" "--remap-path-prefix=$PWD=arc")
CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") \
  cargo build --quiet --locked --package arc-page --profile page --target $wasm --target-dir "$out/build"
env -u RUSTC cargo run --quiet --locked --manifest-path page/pack/Cargo.toml --target-dir "$out/pack" -- \
  "$out/build/$wasm/page/arc_page.wasm" page/web "$out"
echo "$out/arc-verify.html"
