#!/usr/bin/env bash
# Usage: print.sh DIRECTORY, in the recorded home.
# Writes there each JSON output that is new since 0.1.0, or has grown.
set -euo pipefail
json=$1
mkdir -p "$json" ~/printed && cd ~/printed

# One run with something in each list. It has no network at all, so a request that is let through reaches nobody.
cat >busy.sh <<'END'
request() { exec 3<>/dev/tcp/api.example.test/80 && printf '%s\r\n' "$1 / HTTP/1.1" 'Host: api.example.test' '' >&3 && read -r _ <&3; }
echo true >.envrc
(: </dev/tcp/docs.example.test/443)
request GET
request POST
exit 0
END
printf '%s\n' 'version = 1' '[roles.main]' 'write = ["."]' 'net = ["GET http://api.example.test/**"]' \
    'ask = ["POST http://api.example.test/**"]' >~/busy.toml
HTTPS_PROXY=http://127.0.0.1:3128 unshare -n cofferdam run --policy ~/busy.toml --checkpoint -- bash busy.sh &
for _ in {1..1200}; do
    cofferdam ps --json >"$json/ps.json"
    if grep -q '"action"' "$json/ps.json"; then break; else sleep 0.1; fi
done
cofferdam allow --read ~/handbook
cofferdam review approve "$(cofferdam review list | sed -n 's/  waiting .*//p')"
wait $!
cofferdam runs --json >"$json/runs.json"
cofferdam runs show --json >"$json/run.json"
cofferdam audit show --json >"$json/audit.jsonl"

(cd ~/desk && FLAGS="--intent=intent.toml --audit=$HOME/desk.jsonl" bash ~/handbook/client.sh pay '{"to":"ann","amount":1}')
cofferdam audit show --json ~/desk.jsonl >>"$json/audit.jsonl"
(cd ~/pending && cofferdam changes list --json) >"$json/changes.json"
(cd ~/granted && cofferdam review list --json) >"$json/grants.json"
cofferdam image list --json >"$json/images.json"
cofferdam policy schema >"$json/schema.json"
cofferdam sdk --schema >"$json/sdk-schema.json"
# `env` confines nothing, so the drill exits 1.
{ cofferdam drill --wrap env --json || [[ $? == 1 ]]; } | sed "s/$(uname -r)/$(uname -r | cut -d- -f1)/" >"$json/drill-wrap.json"
