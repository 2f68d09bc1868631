#!/usr/bin/env bash
# Cargo runs this in place of rustc for the workspace's own crates, and keeps their output apart.
# So they alone get coverage and checks, and the release build's dependencies serve as they are.
set -euo pipefail
case " $* " in *" --crate-name arc_"*) ;; *) exec "$@" ;; esac

words=()
for word in "$@"; do
    case $word in
    # The linker optimises the dependencies in rustc's place, since it can keep the result.
    lto=thin) words+=(linker-plugin-lto "-Clink-arg=-Wl,--thinlto-cache-dir=$ARC_FUZZ_LINKED") ;;
    *) words+=("$word") ;;
    esac
done
exec "${words[@]}" -Copt-level=1 -Cdebug-assertions -Coverflow-checks -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares}
