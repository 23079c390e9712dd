#!/usr/bin/env bash
# Usage: restore.sh STATE.TAR, where a scratch directory is /tmp.
# Every byte is as it was recorded, but for the inode numbers and change times in a stage's snapshot,
# which only the kernel can choose.
set -euo pipefail
tar --extract --file "$1" --directory /tmp --same-permissions --no-same-owner --xattrs --xattrs-include='user.*'

for tree in /tmp/home/.local/state/cofferdam/stages/*/[0-9]; do
    while read -rd '' mode _ size modified _ && IFS= read -rd '' path; do
        read -r inode changed <<<"$(stat --format '%i %.9Z' "$tree/lower/$path")"
        printf '%s\0' "$mode $inode $size $modified ${changed/./}" "$path"
    done <"$tree/base" >/tmp/base
    cat /tmp/base >"$tree/base"
done
