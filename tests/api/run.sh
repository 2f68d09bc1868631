#!/usr/bin/env bash
# Runs Schemathesis on the OpenAPI file of a server that has real computers. No answer may be a 5xx,
# or other than the file says.
set -euo pipefail

if [[ $# -lt 1 || ! -x $1 ]]; then
  echo "usage: $0 ARC [SCHEMATHESIS_OPTION...]" >&2
  exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
tools=$here/../../target/tools/api

# Made-up input could name any host, so all of it runs where there is only a loopback.
if [[ -z ${ARC_TEST_ALONE:-} ]]; then
  "$here/setup.sh"
  lab=$(mktemp -d)
  trap 'rm -rf "$lab"' EXIT
  alone=(unshare --net)
  [[ $(id -u) -eq 0 ]] || alone+=(--map-current-user --keep-caps)
  alone+=(sh -ec 'ip link set lo up; exec setpriv --inh-caps=-all --ambient-caps=-all "$@"' -)
  env -i ARC_TEST_ALONE=1 PATH=/usr/bin:/bin:/usr/sbin:/sbin HOME="$lab" ARC_HOME="$lab/arc" \
    "${alone[@]}" "$here/run.sh" "$(realpath "$1")" "${@:2}"
  exit
fi
arc=$1
mkdir "$HOME/project"
cd "$HOME"

cat >arc.toml <<'TOML'
name = "real"
on_message = ["cat"]

[mounts.project]
source = "./project"
allow = ["write"]
review = true
TOML
"$arc" apply --yes >/dev/null 2>&1
"$arc" create doomed >/dev/null
"$arc" create moved >/dev/null
"$arc" export moved --move -o moved.arc 2>/dev/null
"$arc" run real -- sh -c 'echo text >/world/project/file' </dev/null
"$arc" snapshot real first >/dev/null
key=$("$arc" token create)

exec 3< <(exec "$arc" serve --listen 127.0.0.1:0 --rate 100000)
server=$!
clean_up() {
  kill $server
  for name in "$ARC_HOME"/computers/*; do "$arc" rm --yes "${name##*/}" 2>/dev/null; done
}
trap clean_up EXIT
read -r url <&3

SCHEMATHESIS_HOOKS=$here/hooks.py "$tools/venv/bin/python" -B "$tools/venv/bin/schemathesis" run \
  "$url/v1/openapi.json" --header "Authorization: Bearer $key" --no-color --warnings off \
  --checks not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance \
  --phases examples,coverage,fuzzing --max-examples 15 --request-timeout 120 --no-shrink \
  --suppress-health-check all --generation-database none --seed 1 "${@:2}"

# A run that was refused at every door would prove nothing.
figures=$(curl -sf -H "Authorization: Bearer $key" "$url/v1/metrics")
for route in runs messages start stop snapshots restore sessions accept; do
  grep -q "method=\"POST\",route=\"[^\"]*/$route\",status=\"20" <<<"$figures" ||
    { echo "no request for $route was carried out" >&2; exit 1; }
done
"$arc" prove real -o proof 2>/dev/null
"$arc" verify proof
