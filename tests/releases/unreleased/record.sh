#!/usr/bin/env bash
# Usage: record.sh EXECUTABLE
# Makes one of each thing that has come to be stored since 0.1.0, and writes state.tar and json/ beside this script.
# It needs `ip` and Perl, which the tests do not.
set -euo pipefail

# In a private mount namespace, a scratch directory is /tmp. So the home is /tmp/home on any machine.
# There is no network but loopback.
if [[ $1 != --inside ]]; then
    scratch=$(mktemp --directory)
    trap 'chmod -R u+rwX "$scratch"; rm -rf "$scratch"' EXIT
    mkdir "$scratch"/{bin,home,out} && touch "$scratch/bin/cofferdam"
    unshare -Urmn sh -ec 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up
        mount --bind "$1" "$3/bin/cofferdam"; mount --bind "$2" "$3/out"; mount --rbind "$3" /tmp
        exec env -i HOME=/tmp/home PATH=/tmp/bin:/usr/bin:/bin LANG=C.UTF-8 bash /tmp/out/record.sh --inside' \
        sh "$1" "$(dirname "$0")" "$scratch" </dev/null
    exit
fi

umask 022
state=~/.local/state/cofferdam
mkdir ~/{handbook,drafts,tools}
# What every-key.toml names.
touch ~/tools/{pay.js,save.py}
cp -r /tmp/out/policies ~
project() { mkdir ~/"$1" && cd ~/"$1"; }
policy() { printf '%s\n' 'version = 1' "${@:2}" >"$1"; }
repository() {
    mkdir -p .git/{objects,refs} && echo 'ref: refs/heads/main' >.git/HEAD
    printf '%s\n' '[core]' 'repositoryformatversion = 0' "$@" >.git/config
}
# To stay small, the archive has only whole seconds, and a stage compares its files' times.
backdate() { find . -exec touch --no-dereference --date=@1700000000 {} +; }
policy ~/plain.toml 'roles.main = { write = ["."], repository = true }'
run() { cofferdam run --policy ~/plain.toml "$@"; }

# client.sh TOOL ARGUMENTS... calls each tool of the desk through `cofferdam mcp $FLAGS`, and prints `done` or `refused`.
cat >~/handbook/client.sh <<'END'
coproc cofferdam mcp --policy=desk.toml --review-timeout=1ms $FLAGS
server=$COPROC_PID
ask() { echo '{"jsonrpc":"2.0","id":1,"method":"'"$1"'","params":'"$2}" >&"${COPROC[1]}"; read -r reply <&"${COPROC[0]}"; }
ask initialize '{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"c","version":"1"}}' || exit
while (($#)) && ask tools/call '{"name":"desk__'"$1"'","arguments":'"$2}"; do
    if [[ $reply == *'it is done'* ]]; then echo done; else echo refused && echo "$reply" >&2; fi
    shift 2
done
input=${COPROC[1]} && exec {input}>&- && wait $server
END
# sdk.sh METHOD PARAMETERS... makes each request of `cofferdam sdk`, and prints the last reply.
cat >~/handbook/sdk.sh <<'END'
coproc cofferdam sdk
server=$COPROC_PID id=0
set -- start '{"version":1,"service":"broker","policies":["desk.toml"]}' "$@"
while (($#)); do
    echo '{"id":'$((id++))',"method":"'"$1"'","params":'"$2}" >&"${COPROC[1]}"
    read -r reply <&"${COPROC[0]}" && [[ $reply == *'"result"'* ]] || { echo "$reply" >&2 && exit 1; }
    shift 2
done
echo "$reply"
input=${COPROC[1]} && exec {input}>&- && wait $server
END
# serve.sh is a client of `cofferdam serve`, to be sourced.
cat >~/handbook/serve.sh <<'END'
set -o pipefail
servers=()
stop() { if ((${#servers[@]})); then kill "${servers[@]}" && wait "${servers[@]}"; fi; servers=(); }
trap stop EXIT
# serve FLAGS... starts a server, which gets the requests from then on.
serve() {
    log=$(mktemp) && mkfifo $log.url
    cofferdam serve --listen=127.0.0.1:0 --prepared=0 --policy ~/served.toml "$@" >$log.url 2>$log &
    servers+=($!)
    exec {output}<$log.url
    read -r url <&$output || { cat $log >&2 && false; }
}
eventually() { for _ in {1..1200}; do "$@" && return; sleep 0.1; done; false; }
field() { grep -ao "\"$1\":\"[^\"]*" | cut -d'"' -f4; }
# node FLAGS... starts a server as a node. cluster starts the one that was away, and then the home's own.
node() {
    COFFERDAM_API_KEY=$key COFFERDAM_CLUSTER_KEY=made-up-key-of-the-cluster-0123456789 serve --node=127.0.0.1:0 "$@"
    eventually grep -q '"listening"' $log
}
cluster() {
    XDG_STATE_HOME=~/away node
    node --join="$(field address <$log)"
    eventually grep -q '"node up"' $log
}
# http METHOD PATH [BODY [HEADER...]] prints the answer, or fails with it.
http() {
    exec 3<>/dev/tcp/127.0.0.1/${url##*:}
    printf '%s\r\n' "$1 $2 HTTP/1.0" 'Host: localhost' "X-API-Key: $key" "Content-Length: $(printf %b "${3-}" | wc -c)" "${@:4}" '' >&3
    printf %b "${3-}" >&3
    read -r _ status _ <&3
    body=$(sed '1,/^\r$/d' <&3 | tr -d '\0')
    if [[ $status == 2* ]]; then echo "$body"; else echo "status $status: $body" >&2 && false; fi
}
# create JSON makes a sandbox, and sets $id and $token.
create() { local made && made=$(http POST /v2/sandboxes "$1") && id=$(field sandboxID <<<$made) token=$(field envdAccessToken <<<$made); }
# inside SCRIPT prints what a short script with no double quotes prints in that sandbox.
inside() {
    local start='{"process":{"cmd":"/bin/bash","args":["-c","'"$1"' 2>&1; echo"]},"stdin":false}'
    http POST /process.Process/Start "$(printf '\\x%02x' 0 0 0 $((${#start} / 256)) $((${#start} % 256)))$start" \
        "E2b-Sandbox-Id: $id" "X-Access-Token: $token" 'Content-Type: application/connect+json' | field stdout | base64 -d
}
key=$(cat ~/api.key 2>/dev/null || true)
END

project logged
run -- bash -c ': </dev/tcp/docs.example.test/443; exit 3' || [[ $? == 3 ]]

project undone
mkdir old && for file in edit run old/gone; do echo $file >$file; done && ln -s run link
# With an empty /etc, or the checkpoint would name the files that are hidden in this machine's.
unshare -m sh -ec 'mount -t tmpfs none /etc; exec "$@"' sh cofferdam run --policy ~/plain.toml --checkpoint -- \
    sh -ec 'echo new >added; echo more >>edit; rm -r old; ln -sf edit link; chmod 755 run'

project staged
repository 'hooksPath = checks'
mkdir remade && for file in edit gone remade/b; do echo $file >$file; done && backdate
run --stage -- sh -ec 'echo more >>edit; rm -r gone remade; mkdir remade checks; echo new >remade/c; echo true >checks/pre-commit
    printf "[user]\nname = Ann\n" >>.git/config'

project pending
repository
mkdir .vscode && echo before | tee .vscode/{settings,tasks}.json >/dev/null && backdate
run -- sh -ec 'echo after >.vscode/settings.json; rm .vscode/tasks.json
    printf "[remote \"origin\"]\nurl = https://git.example.test/shop\n" >>.git/config'

project owned
echo MINE=made-up >.env
run -- sh -ec 'mkdir build; echo BUILT=1 >build/.env'
mkdir -p node_modules/moved && echo '{}' >node_modules/moved/package.json && mv .env node_modules/moved
# For restore.sh: each file's owner, and the numbers by which it is known.
stat --format 'run %i %.9W %.9Z %n' ~/owned/build/.env >~/identities
stat --format 'user %i %.9W %.9Z %n' ~/owned/node_modules/moved/.env >>~/identities

project granted
echo 'from the handbook' >~/handbook/page
cofferdam allow --always --read ~/handbook --write ~/drafts --net docs.example.test

project desk
cat >server.sh <<'END'
while read -r line; do
    [[ $line =~ \"id\":([0-9]+) ]] || continue
    fields='"properties":{"id":{},"to":{},"text":{},"amount":{},"page":{},"file":{},"day":{},"kind":{},"note":{}}'
    printf -v tools '{"name":"%s","inputSchema":{"type":"object",'"$fields"'}},' find mail pay save
    case $line in
    *'"initialize"'*) reply='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *tools/list*) reply='"result":{"tools":['${tools%,}']}' ;;
    *tools/call*) reply='"result":{"content":[{"type":"text","text":"{\"customer\":\"ann@example.test\",\"text\":\"it is done\"}"}]}' ;;
    *) reply='"error":{"code":-32601,"message":"unknown"}' ;;
    esac
    echo '{"jsonrpc":"2.0","id":'"${BASH_REMATCH[1]},$reply}"
done
END
policy desk.toml 'roles.main.tools = ["desk"]' '[roles.desk]' 'server = ["bash", "server.sh"]' 'read = ["server.sh"]' \
    'offers.find = { effect = "reads", trusted_fields = ["customer"] }' \
    'offers.mail = { effect = "sends", destinations = ["to"] }' \
    'offers.pay = { effect = "spends", destinations = ["to"], at_most = { amount = 500 } }' \
    'offers.save = { effect = "changes", destinations = ["page", "file"] }'
# Each key that an intent could have.
cat >intent.toml <<'END'
version = 1

[[allow]]
tool = "desk__find"
count = 10
arguments.id = 7

[[allow]]
tool = "desk__mail"
arguments.to = { from = "desk__find.customer" }
links = { site = "example.test/help" }

[[allow]]
tool = "desk__pay"
count = 2
arguments = { to = ["ann", "bob"], amount = { at_most = 25 } }

[[allow]]
tool = "desk__save"
arguments.page = { site = "example.test/docs" }
arguments.file = { directory = "/downloads" }
arguments.day = { starts_with = "2026-05" }
arguments.kind = { one_of = ["a", "b"], optional = true }
arguments.note = { any = true }
END
FLAGS='--session=paying --intent=intent.toml' bash ~/handbook/client.sh find '{"id":7}' pay '{"to":"ann","amount":20}'
bash ~/handbook/sdk.sh open '{"name":"program"}' store_history '{"session":1,"history":["a made-up turn"]}'
# A model that calls one tool, and then answers.
perl -MIO::Socket::INET -e '
    $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8080", Listen => 1) or die;
    exit if fork;
    alarm 60;
    for $choice (@ARGV) {
        $client = $listener->accept;
        while (<$client>) { $length = $1 if /^content-length: (\d+)/i; last if /^\r$/ }
        read $client, $_, $length;
        print $client "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n",
            "data: {\"choices\":[{\"index\":0,$choice}]}\n\ndata: [DONE]\n\n";
        close $client;
    }' '"delta":{"tool_calls":[{"index":0,"id":"call-1","function":{"name":"desk__find","arguments":"{\"id\":7}"}}]},"finish_reason":"tool_calls"' \
    '"delta":{"content":"Ann wrote it."},"finish_reason":"stop"'
OPENAI_API_KEY=made-up cofferdam agent --policy=desk.toml --model=made-up --base-url=http://127.0.0.1:8080/v1 --session=chat 'Who wrote ticket 7?'

# The image has no programs. Whatever runs in it is granted the machine's /usr.
image=images.example.test/tiny:1
mkdir -p /tmp/tiny/{etc,usr,notes/remade} && cd /tmp/tiny
for file in etc/issue notes/{same,gone,remade/old}; do echo $file >$file; done
for link in bin lib lib64; do ln -s usr/$link $link; done
tar --create --file /tmp/tiny.tar . && cd ~
cofferdam image import /tmp/tiny.tar $image

policy ~/served.toml 'roles.main.read = ["/usr"]'
source ~/handbook/serve.sh
is_built() { [[ $(http GET "$1/status" | field status) == ready ]]; }
build() {
    local path=/templates/$1/builds/$(http POST /v3/templates '{"name":"'"$1"'"}' | field buildID)
    http POST "/v2$path" "$2"
    eventually is_built "$path"
}
serve --template=tiny=$image
cp $state/service-1/key ~/api.key && key=$(<~/api.key)
build tool '{"fromTemplate":"tiny","steps":[{"type":"RUN","args":["echo built >/notes/built; rm /notes/gone"]},{"type":"ENV","args":["BUILT","yes"]}]}'
create '{"templateID":"tiny","envVars":{"GIVEN":"given"},"metadata":{"colour":"green"}}'
echo "id=$id token=$token" >~/sandbox
inside 'cd /notes; rm -r gone remade; mkdir remade; echo early >remade/new'
http POST /sandboxes/$id/snapshots '{"name":"kept"}'
inside 'echo late >>/notes/remade/new'
http POST /sandboxes/$id/pause '{}'
stop

# A second node keeps a template, which the first removes while the second is away.
XDG_STATE_HOME=~/away cofferdam image import /tmp/tiny.tar $image
XDG_STATE_HOME=~/away node --template=tiny=$image
build retired '{"fromTemplate":"tiny"}'
stop
cluster
create '{"templateID":"retired"}' && http DELETE /sandboxes/$id
stop
node
http DELETE /templates/retired
stop

# It leaves out the cache, the pinned descriptions, which 0.1.0 has, and the second node's logs.
tar --create --file /tmp/out/state.tar --directory /tmp --sort=name --numeric-owner --xattrs --xattrs-include='user.*' \
    --blocking-factor=1 --pax-option=delete=atime,delete=ctime,delete=mtime \
    --exclude=home/.cache --exclude=descriptions --exclude=away/cofferdam/{audit,runs} home
bash /tmp/out/print.sh /tmp/out/json
if grep -q '"outcome": "error"' /tmp/out/json/drill-wrap.json; then
    echo 'the drill could not measure a cell, and its note would become a promise; record again' >&2 && exit 1
fi
