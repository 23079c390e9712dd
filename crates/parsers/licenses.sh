#!/usr/bin/env bash
# Prints the licences of everything that is linked into the given packages. build.sh runs it.
set -euo pipefail
export LC_ALL=C
shopt -s nullglob

crates=$(
    cargo tree --locked --target wasm32-unknown-unknown --edges normal,no-proc-macro \
        --prefix none --no-dedupe --format '{p} {l}' "$@" | grep --invert-match -e ' (/' -e '^$' | sort --unique
)

cat <<'END'
# Third-party licences

Written by `crates/parsers/build.sh`. The components hold Rust's standard library (MIT OR Apache-2.0)
and the crates below, all unmodified, with their sources on crates.io. `libwebp-sys` holds libwebp, and
`hayro-cmap` holds Adobe's character maps, both BSD-3-Clause.

| Crate | Version | Licence |
| --- | --- | --- |
END
while read -r name version licence; do
    echo "| $name | ${version#v} | $licence |"
done <<<"$crates"

cat <<'END'

## Notices

Where a crate offers Apache-2.0, it is used under that licence, whose text is this project's `LICENSE`.
The other notices follow, each once.
END
declare -A holders
notices=()
while read -r name version licence; do
    sources=("${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}")
    files=("${sources[0]}"/{vendor/COPYING*,vendor/PATENTS*,assets/LICENSE*,NOTICE*})
    [[ $licence == *Apache-2.0* && $licence != *AND* ]] || files+=("${sources[0]}"/{LICEN[CS]E,COPYING}*)
    for file in "${files[@]}"; do
        [[ -f $file && $file != *APACHE* ]] || continue
        digest=$(sha256sum <"$file")
        [[ -v holders[$digest] ]] || notices+=("$file")
        holders[$digest]+=", $name"
    done
done <<<"$crates"
for file in "${notices[@]}"; do
    digest=$(sha256sum <"$file")
    printf '\n### %s\n\n````text\n%s\n````\n' "${holders[$digest]#, }" "$(tr -d '\r' <"$file")"
done
