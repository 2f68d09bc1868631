# shellcheck shell=bash
# Takes a name and packages, and installs them from conda-forge in target/tools/NAME, once.
# Without micromamba it says so and returns 77.
conda_tools() {
    local folder
    folder=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/target/tools/$1
    shift
    mkdir -p "${folder%/*}"
    (
        flock 9
        # The mark is made last, so an install that was interrupted is done again.
        [ "$(cat "$folder/installed" 2>/dev/null)" != "$*" ] || exit 0
        if ! command -v micromamba >/dev/null; then
            echo "NOT TESTED: installing $* needs micromamba" >&2
            exit 77
        fi
        rm -rf "$folder"
        micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$@" >&2 &&
            echo "$*" >"$folder/installed"
    ) 9>"$folder.lock"
}
