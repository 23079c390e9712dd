#!/usr/bin/env bash
# Usage: restore.sh STATE.TAR, where a scratch directory is /tmp.
# Every byte is as it was recorded, but for the inode numbers and the times of birth and change, which only the
# kernel can choose. They are in a stage's snapshot, and in the names of the records of provenance.
set -euo pipefail
tar --extract --file "$1" --directory /tmp --same-permissions --no-same-owner --xattrs --xattrs-include='user.*'
cd /tmp/home/.local/state/cofferdam

for tree in stages/*/[0-9]; do
    while read -rd '' mode _ size modified _ && IFS= read -rd '' path; do
        read -r inode changed <<<"$(stat --format '%i %.9Z' "$tree/lower/$path")"
        printf '%s\0' "$mode $inode $size $modified ${changed/./}" "$path"
    done <"$tree/base" >/tmp/base
    cat /tmp/base >"$tree/base"
done

# Each takes an inode number, a time of birth and a time of change.
user() { echo "provenance-1/user-$1-$((10#${2/./}))"; }
run() { echo "provenance-1/run-$1-${3%.*}.$((10#${3#*.}))"; }
while read -r owner inode born changed path; do
    read -ra now <<<"$(stat --format '%i %.9W %.9Z' "$path")"
    mv "$($owner "$inode" "$born" "$changed")" "$($owner "${now[@]}")"
done </tmp/home/identities
