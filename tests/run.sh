#!/usr/bin/env bash
# Runs every test, after installing what they need: Debian's or Ubuntu's packages on the machine,
# and all else under target/tools. A part that cannot run says so, and in CI fails.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/target/tools

# shellcheck source=tests/packages.sh
. tests/packages.sh
need git:git tmux:tmux curl:curl openssl:openssl python3:python3 sqlite3:sqlite3 ssh:openssh-client fusermount3:fuse3 \
    bwrap:bubblewrap node:nodejs npm:npm go:golang-go /usr/include/sys/acl.h:libacl1-dev \
    /usr/share/doc/python3-venv:python3-venv \
    /usr/share/gocode/src/golang.org/x/mod:golang-golang-x-mod-dev
need runsc:runsc /usr/share/doc/busybox-static:busybox-static cc:gcc
need strace:strace zstd:zstd
# shellcheck source=tests/conda.sh
. tests/conda.sh
conda_tools s3 seaweedfs || [ -z "${CI:-}" ]
conda_tools age 'age>=1.3' || [ -z "${CI:-}" ]

need docker-registry:docker-registry skopeo:skopeo mmdebstrap:mmdebstrap chromium:chromium certutil:libnss3-tools
page/setup.sh
if [ ! -d "$tools/debian/root" ]; then
    mkdir -p "$tools/debian/packages"
    # While the tests compile.
    ( (cd "$tools/debian/packages" && apt-get download -qq hello 2>/dev/null) &&
        guest/images/build.sh base "$tools/debian/root" >/dev/null) &
fi
cargo test --workspace --locked --no-run
wait

# Where a newer qemu-utils is installed, the emulator cannot be until that is taken back.
if ! command -v qemu-system-x86_64 >/dev/null && dpkg-query -s qemu-utils >/dev/null 2>&1 &&
    grep -qx VERSION_CODENAME=bookworm /etc/os-release && [ "$(id -u)" -eq 0 ]; then
    apt-get update -qq
    apt-get install -qqy --no-install-recommends --allow-downgrades qemu-system-x86 qemu-utils/bookworm >/dev/null
fi
need qemu-system-x86_64:qemu-system-x86
if [ ! -e "$tools/vm/kernel/vmlinux" ]; then
    cargo test --workspace --locked --no-run
    ARC_HOME=$tools/vm target/debug/arc backend setup qemu >/dev/null || [ -z "${CI:-}" ]
fi

cargo test --workspace --locked
arc=$PWD/target/debug/arc

echo "Other implementations, on a proof from this build"
lab=$(mktemp -d)
trap 'rm -rf "$lab"' EXIT
mkdir "$lab/project"
(
    cd "$lab/project"
    cleared() { env -i PATH=/usr/bin:/bin HOME="$lab" ARC_HOME="$lab/arc" "$arc" "$@"; }
    cleared create c >/dev/null 2>&1
    cleared mount c /p . --allow write --hide .env --expires 1d --budget write=1MB/day --purpose test >/dev/null
    cleared run c -- sh -c 'echo text >file' </dev/null
    cleared id rotate >/dev/null 2>&1
    cleared id publish example.com --computer c -o ../site >/dev/null 2>&1
    cleared export c --move -o ../c.arc 2>/dev/null
    cleared import ../c.arc >/dev/null 2>&1
    cleared prove c -o - >"$lab/proof"
)
tests/interop/run.sh "$lab/proof"

echo "The auditor's page, in Chromium"
need chromium:chromium
page/test.sh "$arc"

echo "Real agents and clients, through the gateway"
tests/agents/run.sh "$arc"

if [ "$(id -u)" -eq 0 ]; then
    echo "pjdfstest and fsx, in a world"
    cargo install --quiet --locked --root "$tools" pjdfstest@0.2.2 fsx@0.3.2
    PATH=$tools/bin:$PATH tests/conformance/files.sh "$arc"
else
    echo "NOT TESTED: pjdfstest and fsx need root" >&2
    [ -z "${CI:-}" ]
fi
