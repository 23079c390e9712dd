#!/usr/bin/env bash
# Usage: record.sh EXECUTABLE
# Makes one of each stored thing in a made-up home, and writes state.tar and json/ beside this script.
set -euo pipefail

# In a private mount namespace, a scratch directory is /tmp. So the home is /tmp/home on any machine.
if [[ $1 != --inside ]]; then
    scratch=$(mktemp --directory)
    trap 'chmod -R u+rwX "$scratch"; rm -rf "$scratch"' EXIT
    mkdir "$scratch"/{bin,home,out} && touch "$scratch/bin/cofferdam"
    unshare -Urm sh -ec 'mount --bind "$1" "$3/bin/cofferdam"; mount --bind "$2" "$3/out"; mount --rbind "$3" /tmp
        exec env -i HOME=/tmp/home PATH=/tmp/bin:/usr/bin:/bin LANG=C.UTF-8 bash /tmp/out/record.sh --inside' \
        sh "$1" "$(dirname "$0")" "$scratch" </dev/null
    exit
fi

umask 022
json=/tmp/out/json
mkdir -p $json ~/{handbook,library}
cp -r /tmp/out/policies ~
project() { mkdir ~/"$1" && cd ~/"$1"; }
policy() { printf '%s\n' 'version = 1' "${@:2}" >"$1"; }
# With no network at all, so that a request which is let through reaches nobody.
offline() { HTTPS_PROXY=http://127.0.0.1:3128 unshare -n cofferdam "$@"; }
# Waits for an action to be held, saves the list as $1, and approves the action for $2.
approve() {
    for _ in {1..1200}; do
        cofferdam review list --json >"$json/$1.json"
        if grep -q '"waiting"' "$json/$1.json"; then break; else sleep 0.1; fi
    done
    cofferdam review approve "$(cofferdam review list | sed -n 's/  waiting .*//p')" --for "$2"
}

# post.sh PATH prints the status of a POST.
cat >~/handbook/post.sh <<'END'
exec 3<>/dev/tcp/api.example.test/80
printf 'POST %s HTTP/1.1\r\nHost: api.example.test\r\nContent-Length: 5\r\n\r\nnote\n' "$1" >&3
read -r _ status _ <&3 && echo "status $status"
END
# client.sh TOOL... calls each tool through `cofferdam mcp $FLAGS`, and prints the answers.
cat >~/handbook/client.sh <<'END'
coproc cofferdam mcp $FLAGS
ask() { echo '{"jsonrpc":"2.0","id":1,"method":"'"$1"'","params":'"$2}" >&"${COPROC[1]}"; read -r reply <&"${COPROC[0]}"; }
ask initialize '{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"c","version":"1"}}'
for tool; do ask tools/call '{"name":"'"$tool"'","arguments":{"to":"bob@example.test"}}' && echo "$reply"; done
input=${COPROC[1]} && exec {input}>&- && wait
END

project trusted
echo 'from the handbook' >~/handbook/page
policy cofferdam.toml 'roles.main = { write = ["."], read = ["~/handbook"] }'
cofferdam policy trust

project approved
policy ask.toml 'roles.main = { read = [".", "~/handbook"], ask = ["POST http://api.example.test/**"] }'
offline run --policy ask.toml --audit ~/audit.jsonl -- bash ~/handbook/post.sh /notes &
approve review-request always
wait $!
cofferdam review list --json >$json/review-stored.json

project marked
policy ~/stranger.toml 'roles.main = { write = ["."], read = ["~/handbook"] }' 'flow.paths."~/handbook" = "untrusted"'
cofferdam run --policy ~/stranger.toml --audit ~/audit.jsonl -- cp ~/handbook/page .

project pinned
echo 'Finds a note.' >description
cat >server.sh <<'END'
while read -r line; do
    [[ $line =~ \"id\":([0-9]+) ]] || continue
    schema='"inputSchema":{"type":"object","properties":{"to":{"type":"string"}}}'
    case $line in
    *'"initialize"'*) reply='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *tools/list*) reply='"result":{"tools":[{"name":"find","description":"'$(<description)'",'$schema'},{"name":"share",'$schema'},{"name":"fail",'$schema'}]}' ;;
    *'"fail"'*) reply='"result":{"isError":true,"content":[{"type":"text","text":"it failed"}]}' ;;
    *tools/call*) reply='"result":{"content":[{"type":"text","text":"it is done"}]}' ;;
    *) reply='"error":{"code":-32601,"message":"unknown"}' ;;
    esac
    echo '{"jsonrpc":"2.0","id":'"${BASH_REMATCH[1]},$reply}"
done
END
policy tools.toml 'roles.main.tools = ["notes"]' '[roles.notes]' 'server = ["bash", "server.sh"]' 'read = ["."]' \
    'offers = { find.effect = "reads", fail.effect = "reads", share = { effect = "sends", destinations = ["to"] } }'
FLAGS="--policy tools.toml --audit $HOME/audit.jsonl" bash ~/handbook/client.sh notes__{find,fail,share} unknown &
approve review-call always
wait $!

project kept
echo host | tee ~/library/{book,lost} >/dev/null
policy kept.toml 'roles.main = { read = ["."], home = "kept", borrow = ["~/library"] }'
cofferdam run --policy kept.toml -- sh -c 'echo kept >~/note; echo borrowed >~/library/book; rm ~/library/lost'
cofferdam run -- sh -c 'echo cached >~/.cache/note'
offline run --read ~/handbook --net 'GET http://api.example.test/**' --audit ~/audit.jsonl -- bash ~/handbook/post.sh /notes
cofferdam run --timeout 200ms --audit ~/audit.jsonl -- sleep 60 || [[ $? == 124 ]]

project staged
mkdir old remade && for file in same edit gone run old/a remade/b; do echo $file >$file; done
cofferdam run --stage --policy ~/stranger.toml -- sh -ec 'echo new >added; echo more >>edit; rm -r gone old remade
    ln -s same link; ln -s ../handbook out; mkdir remade; echo new >remade/c; chmod 755 run'
cofferdam changes list --json >$json/changes.json

cd ~
cofferdam audit show --json audit.jsonl >$json/audit.jsonl
cofferdam audit verify audit.jsonl | sed -n 's/^head //p' >audit.heads
tar --create --file /tmp/out/state.tar --directory /tmp --sort=name --numeric-owner --xattrs --xattrs-include='user.*' \
    --pax-option=delete=atime,delete=ctime home

project other
echo '<title>Tides</title><p>See <a href="/more">more</a>.<p hidden>Unseen.' >page.html
cofferdam parse --json --url https://example.test/ page.html >$json/parse.json
cofferdam doctor --json >$json/doctor.json
cofferdam policy schema >$json/schema.json
cofferdam profile --json --policy ~/policies/every-key.toml >$json/profile.json
cofferdam drill --json | sed "s/$(uname -r)/$(uname -r | cut -d- -f1)/" >$json/drill.json
