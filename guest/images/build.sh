#!/usr/bin/env bash
# Builds one of the recipes beside this script from Debian's packages, as a folder for `--image dir:FOLDER`.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
if [[ $# -ne 2 || ! -f $here/$1/packages ]]; then
    echo "usage: $0 (base | code | browser | desktop) FOLDER" >&2
    exit 2
fi
if [[ -e $2 ]]; then
    echo "$2 exists; name a new folder" >&2
    exit 2
fi
if ! command -v mmdebstrap >/dev/null; then
    echo "This needs mmdebstrap: apt-get install mmdebstrap" >&2
    exit 1
fi
if [[ $EUID -ne 0 ]] && ! command -v newuidmap >/dev/null; then
    echo "Without root, this needs newuidmap: apt-get install uidmap" >&2
    exit 1
fi

draft=$(mktemp -d "$2.XXXXXX")
trap 'rm -rf "$draft"' EXIT
# An image keeps no owner and no device, so unpacking takes no root.
mmdebstrap --quiet --variant=apt --include="$(paste -sd, "$here/$1/packages")" \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    "${SUITE:-bookworm}" - ${MIRROR:+"$MIRROR"} |
    tar -x -C "$draft" --no-same-owner --exclude='./dev/*'
if [[ -d $here/$1/bin ]]; then
    install -m 755 "$here/$1"/bin/* "$draft/usr/local/bin/"
fi
chmod 755 "$draft"
mv "$draft" "$2"
echo "arc create NAME --image dir:$2"
