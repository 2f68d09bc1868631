#!/usr/bin/env bash
# Builds a release archive in target/package, and a .deb too where dpkg-deb is installed.
# Both need a C library at least as new as this machine's.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
target=${CARGO_TARGET_DIR:-target}
out=$target/package

cargo build --release --locked -p arc
arc=$target/release/arc
version=$("$arc" --version)
version=${version##* }
name=arc-$version-$(uname -m)-linux

rm -rf "$out"
top=$out/$name
manual=$top/share/doc/arc-computer
put() { install -Dm644 /dev/stdin "$top/$1"; }
install -Ds "$arc" "$top/bin/arc"
"$arc" completions bash | put share/bash-completion/completions/arc
"$arc" completions fish | put share/fish/vendor_completions.d/arc.fish
"$arc" completions zsh | put share/zsh/vendor-completions/_arc
put share/systemd/user/arc.service <deploy/arc.service
mkdir -p "$manual"
cp -r --parents README.md LICENSE docs examples spec/*.md page/README.md "$manual"

# The binary holds these crates, whose licences ask that their notices go with it.
shopt -s nullglob nocaseglob
cargo tree --locked -p arc -p arc-guest --edges normal,no-proc-macro --prefix none --no-dedupe --format '{p} {l} {r}' |
    grep -v '^arc[- ]' | sort -u | while read -r crate number terms; do
    printf '\n==== %s %s %s\n\n' "$crate" "$number" "$terms"
    for notice in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$crate-${number#v}"/{licen[cs]e,copying,notice}*; do
        [ ! -f "$notice" ] || cat "$notice"
    done
done | gzip -9n >"$manual/THIRD-PARTY.gz"

tar -czf "$out/$name.tar.gz" --owner=0 --group=0 --sort=name -C "$out" "$name"

if command -v dpkg-deb >/dev/null; then
    root=$out/root
    mkdir -p "$root/DEBIAN"
    mv "$top" "$root/usr"
    libc=$(getconf GNU_LIBC_VERSION)
    # Debian's `arc` is an archiver, and it and `arcanist` each have a /usr/bin/arc.
    cat >"$root/DEBIAN/control" <<END
Package: arc-computer
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The arc project
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: libc6 (>= ${libc##* }), libgcc-s1
Recommends: ca-certificates, fuse3
Conflicts: arc, arcanist
Section: utils
Priority: optional
Description: computer for an AI agent that belongs to its owner
 A sandbox with an identity of its own, which sees only what it was granted,
 records every action in a signed log, and moves between hosts as one file.
END
    dpkg-deb --root-owner-group -Zgzip --build "$root" "$out" >/dev/null
fi
rm -rf "$top" "$out/root"
ls "$out"/*
