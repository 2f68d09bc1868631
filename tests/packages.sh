# shellcheck shell=bash
# Takes words of the form PROGRAM_OR_PATH:PACKAGE, and installs each package whose sign is missing.
need() {
    local word missing=() as_root=()
    for word in "$@"; do
        command -v "${word%:*}" >/dev/null || [ -e "${word%:*}" ] || missing+=("${word##*:}")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Install your system's equivalents of these Debian packages: ${missing[*]}" >&2
        [ -z "${CI:-}" ]
        return
    fi
    echo "Installing ${missing[*]}" >&2
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "${missing[@]}" >/dev/null
}

# Whether Node.js is 20 or later. Debian 12's is older.
has_new_node() {
    node -e 'process.exit(+(parseInt(process.versions.node) < 20))' 2>/dev/null
}
