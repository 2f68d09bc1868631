#!/usr/bin/env bash
# make-home.sh ARC FILE: packs a home that has one of everything, with its project folder. It needs
# root. A released version's file is never made again: it stands for what users have.
set -euo pipefail
if [ "${1:-}" != --inside ]; then
    exec unshare --mount "$0" --inside "$(realpath "$1")" "$(realpath "$2")"
fi
exec 3<"$2" 4>"$3"
mount -t tmpfs tmpfs /srv
cd /srv
install -D /dev/fd/3 bin/arc
mkdir project draft
env -i PATH=/srv/bin:/usr/bin:/bin HOME=/srv ARC_HOME=/srv/arc bash -eu >&2 <<'END'
cd project
echo old | tee plan ../draft/plan
arc run --write . -- sh -c 'echo new >plan; touch passing; rm passing' </dev/null

arc create c --env MOOD=calm --on-message 'tr a-z A-Z'
arc mount c /p . --allow write --hide .env --budget write=1MB --purpose 'keep the plan'
arc revoke c "$(arc grant c /p)"
arc mount c /draft ../draft --allow write --review
arc mount c /notes memory: --allow write,exec
arc mount c /shared volume:results --allow write
arc mount c /private vault:papers --allow write
echo made-up | arc secret set c KEY
echo made-up | arc secret set --all SHARED
arc run c -- sh -c 'for place in ~ /world/draft /world/notes /world/shared /world/private; do
    echo otter >$place/plan; done' </dev/null
arc snapshot c first
arc run c -- sh -c 'echo later >~/plan' </dev/null
arc run c -- arc request /p --allow exec --purpose 'run the plan' </dev/null || true
arc send c answered --wait
arc pause c
arc trigger add c --cron @daily --message morning
arc trigger add c --webhook
arc token create --label doorbell
arc id rotate
arc stop c --all
arc create gone
arc export gone --move -o ../gone.arc
END
tar --sort=name --numeric-owner --format=posix --xattrs --exclude='*.sock' -c arc project draft | zstd -19 >&4
