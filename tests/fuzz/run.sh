#!/usr/bin/env bash
# Fuzzes each TARGET, or all of them, for $ARC_FUZZ_SECONDS. It stops at the first finding.
# The corpus and the findings stay in target/fuzz/TARGET, and the next run starts from both.
set -euo pipefail
cd "$(dirname "$0")/../.."

# The sources whose words make each target's dictionary.
declare -A sources=(
    [frames]="guest/src/protocol.rs"
    [fuse]="tests/fuzz/src/fuse"
    [grants]="spec/src/grant spec/src/ucan"
    [proofs]="spec/src/proof spec/src/entry spec/src/site.rs spec/src/source.rs spec/src/net.rs"
    [bundles]="exports/src/bundle exports/src/tree"
    [manifests]="arc/owner/src/manifest.rs arc/owner/src/services arc/owner/src/source.rs aos/src/words.rs"
    [usage]="gateway/src/usage"
)
[ $# -gt 0 ] || set -- frames fuse grants proofs bundles manifests usage
for name in "$@"; do
    [ -n "${sources[$name]:-}" ] || { echo "There is no target $name. Use: ${!sources[*]}" >&2; exit 2; }
done

# shellcheck source=tests/packages.sh
. tests/packages.sh
need c++:g++ bwrap:bubblewrap

# Naming `arc` too gives the dependencies the features that they have in its release build.
ARC_FUZZ_LINKED=$PWD/target/fuzz/linked RUSTC_WORKSPACE_WRAPPER=$PWD/tests/fuzz/rustc.sh \
    cargo build --release --locked -p arc -p arc-fuzz --features arc-fuzz/libfuzzer --bin arc-fuzz

for name in "$@"; do
    work=$PWD/target/fuzz/$name
    mkdir -p "$work/corpus" "$work/findings"
    read -ra paths <<<"${sources[$name]}"
    grep -rohE '"[-a-zA-Z0-9_.:=/+*<>!]{1,32}"' "${paths[@]}" | sort -u >"$work/words" || true
    printf '%s\n' '"\xff\xff\xff\xff\xff\xff\xff\x7f"' >>"$work/words"
    echo "Fuzzing $name" >&2
    # A parser that does get out of its folder finds nothing of the host to harm, and no network.
    bwrap --unshare-all --unshare-user --uid 1000 --die-with-parent --dev /dev --proc /proc \
        --ro-bind /usr /usr --ro-bind-try /lib /lib --ro-bind-try /lib64 /lib64 \
        --ro-bind target/release/arc-fuzz /arc-fuzz --bind "$work" /work --chdir /work \
        --size $((64 << 20)) --tmpfs /tmp \
        --clearenv --setenv RUST_BACKTRACE 1 --setenv ARC_FUZZ_TARGET "$name" \
        /arc-fuzz corpus findings -artifact_prefix=findings/ -dict=words -print_final_stats=1 \
        -max_total_time="${ARC_FUZZ_SECONDS:-600}" -len_control=20 -timeout=10 -rss_limit_mb=1024
done
