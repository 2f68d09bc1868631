#!/bin/sh
# Runs pjdfstest and fsx in a granted folder of `arc world`, and then of a sandbox, whose kernel
# caches more. It verifies the history that they leave.
#
# Usage, as root: tests/conformance/files.sh ARC [OPERATIONS]
# The two suites come from `cargo install --locked pjdfstest@0.2.2 fsx@0.3.2`, and are on PATH.
set -eu

fail() {
    echo "files.sh: $*" >&2
    exit 1
}

[ $# -ge 1 ] || fail "usage: files.sh ARC [OPERATIONS]"
operations=${2:-100000}
[ "$(id -u)" -eq 0 ] || fail "pjdfstest changes users, so this needs root"
for program in pjdfstest fsx; do
    command -v "$program" >/dev/null || fail "$program is not on PATH"
done
arc=$(realpath -e "$1")
here=$(dirname "$(realpath "$0")")
work=$(realpath "$(mktemp -d)")
server=

cleared() {
    env -i PATH="$PATH" HOME="$work/home" ARC_HOME="$work/arc" NO_COLOR=1 "$@"
}

unmount() {
    [ -n "$server" ] || return 0
    kill "$server" 2>/dev/null || true
    wait "$server" || true
    server=
}

clean_up() {
    unmount
    cleared "$arc" rm c --yes >/dev/null 2>&1 || true
    umount -l "$work/world" 2>/dev/null || true
    rm -rf --one-file-system "$work"
}
trap clean_up EXIT
trap 'exit 1' HUP INT TERM

# Other users must get as far as the mount point, so that it is the world that refuses them.
chmod 755 "$work"
cd "$work"
mkdir home folder world
cleared "$arc" create c
cleared "$arc" mount c /w folder --allow write
# Not through `cleared`, whose subshell would take the signal in its place.
env -i PATH="$PATH" HOME="$work/home" ARC_HOME="$work/arc" "$arc" world c world &
server=$!
tries=0
until [ -d world/w ]; do
    tries=$((tries + 1))
    if [ "$tries" -gt 300 ] || ! kill -0 "$server" 2>/dev/null; then
        fail "the world was not mounted"
    fi
    sleep 0.1
done

cleared pjdfstest -c "$here/pjdfstest.toml" -p "$work/world/w" >pjdfstest.log 2>&1 || true
grep '^Summary' pjdfstest.log || fail "pjdfstest did not finish: $(tail -n 20 pjdfstest.log)"
awk '$2 == "FAILED" { print $1 }' pjdfstest.log | sort >failed
grep '^[^#]' "$here/pjdfstest.expected" | sort >expected
diff -u expected failed || fail "pjdfstest's failures are not those in pjdfstest.expected"
sed -n 's/^# //p' "$here/pjdfstest.expected" | while read -r rule; do
    grep -qxF "### $rule" "$here/../../docs/files.md" || fail "docs/files.md has no rule '$rule'"
done

cleared fsx -N "$operations" -S 1 -f "$here/fsx.toml" -P "$work" world/w/fsx || fail "fsx found a fault"

unmount

# A sandbox has no root, so there pjdfstest leaves out what needs one.
mkdir folder/suites folder/inside
cp "$(command -v pjdfstest)" "$(command -v fsx)" "$here/fsx.toml" folder/suites
sed 's/^entries = .*/entries = [["root", "root"], ["agent", "agent"]]/' "$here/pjdfstest.toml" >folder/suites/pjdfstest.toml
inside() {
    cleared "$arc" run c --workdir /world/w/suites -- "$@" </dev/null
}
inside grep -q ' /world/w fuse ' /proc/mounts || fail "the sandbox's folder has no shortcut"
inside ./pjdfstest -c pjdfstest.toml -p /world/w/inside >pjdfstest.log 2>&1 || true
grep '^Summary' pjdfstest.log || fail "pjdfstest did not finish in a sandbox: $(tail -n 20 pjdfstest.log)"
awk '$2 == "FAILED" { print $1 }' pjdfstest.log | sort | comm -23 - expected >unexpected
[ ! -s unexpected ] || fail "in a sandbox, pjdfstest also fails: $(cat unexpected)"
inside ./fsx -N "$operations" -S 2 -f fsx.toml -P /tmp ../inside/fsx || fail "fsx found a fault in a sandbox"

cleared "$arc" prove c -o proof
cleared "$arc" verify proof
grep -q '"path":"/w/fsx"' proof || fail "the history does not mention fsx's file"
