#!/usr/bin/env bash
# Installs what the tests need: Debian's or Ubuntu's packages on the machine, and all else under
# target/tools. What cannot be installed is named, and in CI is a failure.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/target/tools

# shellcheck source=tests/packages.sh
. tests/packages.sh
# shellcheck source=tests/conda.sh
. tests/conda.sh

# Where a newer qemu-utils is installed, the emulator cannot be until that is taken back.
if ! command -v qemu-system-x86_64 >/dev/null && dpkg-query -s qemu-utils >/dev/null 2>&1 &&
    grep -qx VERSION_CODENAME=bookworm /etc/os-release && [ "$(id -u)" -eq 0 ]; then
    apt-get update -qq
    apt-get install -qqy --no-install-recommends --allow-downgrades qemu-system-x86 qemu-utils/bookworm >/dev/null
fi
need git:git tmux:tmux curl:curl openssl:openssl python3:python3 sqlite3:sqlite3 ssh:openssh-client fusermount3:fuse3 \
    bwrap:bubblewrap node:nodejs npm:npm go:golang-go /usr/include/sys/acl.h:libacl1-dev \
    /usr/share/doc/python3-venv:python3-venv /usr/share/gocode/src/golang.org/x/mod:golang-golang-x-mod-dev \
    runsc:runsc /usr/share/doc/busybox-static:busybox-static cc:gcc strace:strace zstd:zstd \
    qemu-system-x86_64:qemu-system-x86 docker-registry:docker-registry skopeo:skopeo mmdebstrap:mmdebstrap \
    newuidmap:uidmap ip:iproute2 chromium:chromium certutil:libnss3-tools /usr/share/doc/postgresql:postgresql \
    swtpm:swtpm tpm2_pcrextend:tpm2-tools
conda_tools s3 seaweedfs || [ -z "${CI:-}" ]
conda_tools minio minio-server || [ -z "${CI:-}" ]
conda_tools age 'age>=1.3' || [ -z "${CI:-}" ]
conda_tools kubernetes kubernetes-server kubernetes-client kubernetes-helm etcd || [ -z "${CI:-}" ]
page/setup.sh
tests/interop/setup.sh
tests/agents/setup.sh
tests/mcp/setup.sh
tests/api/setup.sh
tests/e2b/setup.sh

if [ ! -d "$tools/debian/root" ]; then
    mkdir -p "$tools/debian/packages"
    (cd "$tools/debian/packages" && apt-get download -qq hello 2>/dev/null) || [ -z "${CI:-}" ]
    guest/images/build.sh base "$tools/debian/root" >/dev/null || [ -z "${CI:-}" ]
fi
