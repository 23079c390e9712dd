#!/usr/bin/env bash
# Rebuilds the components in crates/workers/wasm/components, byte for byte the same on any checkout.
#
#   build.sh            overwrite them, and their list of licences
#   build.sh --check    fail if they differ from what the sources give
#   build.sh --example  build only the example parser, and print its path
set -euo pipefail

readonly RUST=1.96.0 LLVM=14 TARGET=wasm32-unknown-unknown

fail() {
    printf 'build.sh: %s\n' "$1" >&2
    shift
    (($# == 0)) || printf '  %s\n' "$@" >&2
    exit 1
}

# Puts the pinned compiler first on PATH: rustup's if it has it, otherwise conda-forge's.
use_rust() {
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/cofferdam-build/rust-$RUST sysroot
    if sysroot=$(RUSTUP_AUTO_INSTALL=0 rustup run "$RUST" rustc --print sysroot 2>/dev/null) &&
        [[ -d $sysroot/lib/rustlib/$TARGET ]]; then
        prefix=$sysroot
    elif [[ ! -d $prefix/lib/rustlib/$TARGET ]]; then
        command -v micromamba >/dev/null ||
            fail "Rust $RUST with the $TARGET target is missing" \
                "install it: rustup toolchain install $RUST --target $TARGET" \
                "or install micromamba, and this script fetches it from conda-forge"
        micromamba create --quiet --yes --prefix "$prefix" --override-channels \
            --channel conda-forge "rust=$RUST" "rust-std-$TARGET=$RUST"
    fi
    export PATH=$prefix/bin:$PATH RUSTC=$prefix/bin/rustc
}

# libwebp is C. It takes only headers from wasi-libc, but its bytes depend on the compiler.
use_clang() {
    local headers=${WASI_INCLUDE:-/usr/include/wasm32-wasi}
    { command -v "clang-$LLVM" && command -v "llvm-ar-$LLVM"; } >/dev/null && [[ -f $headers/stdlib.h ]] ||
        fail "clang-$LLVM, llvm-ar-$LLVM or the headers of wasi-libc ($headers) are missing" \
            "on Debian 12: apt-get install clang-$LLVM llvm-$LLVM wasi-libc"
    unset CFLAGS TARGET_CFLAGS
    export CC_wasm32_unknown_unknown=clang-$LLVM AR_wasm32_unknown_unknown=llvm-ar-$LLVM
    export CFLAGS_wasm32_unknown_unknown="-isystem $headers -D__wasi__ -msimd128"
}

# Panic messages hold source paths, which must not depend on the machine.
set_rust_flags() {
    local commit registry
    commit=$(rustc --version --verbose | sed -n 's/^commit-hash: //p')
    local flags=(
        -Clinker=wasm-component-ld
        -Ctarget-feature=+simd128
        "--remap-path-prefix=$PWD=/src"
        "--remap-path-prefix=$(rustc --print sysroot)/lib/rustlib/src/rust=/rustc/$commit"
    )
    for registry in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do
        flags+=("--remap-path-prefix=$registry=/crates")
    done
    CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}")
    export CARGO_ENCODED_RUSTFLAGS
}

# Copies a built file into the checked-in folder, or compares it with what is there.
deliver() {
    local built=$1 name=$2 folder=${3:-../workers/wasm/components}
    if [[ $mode != --check ]]; then
        install -m 644 "$built" "$folder/$name"
    elif ! cmp --silent "$built" "$folder/$name"; then
        stale+=("$name")
    fi
}

readonly mode=${1:-}
case $mode in
"" | --check) components=(html text pdf office office97 writer sheet image) ;;
--example) components=(example) ;;
*) fail "usage: build.sh [--check | --example]" ;;
esac

cd -P "$(dirname "${BASH_SOURCE[0]}")"
[[ $mode == --example ]] || use_clang
use_rust
cargo fetch --locked --target "$TARGET"
set_rust_flags

# A folder of its own, because native builds use another compiler.
readonly OUT=target/components
readonly PACKAGES=("${components[@]/#/--package=cofferdam-parser-}")
cargo build --locked --lib --release --target "$TARGET" --target-dir "$OUT" "${PACKAGES[@]}"
if [[ $mode == --example ]]; then
    echo "$PWD/$OUT/$TARGET/release/cofferdam_parser_example.wasm"
    exit
fi
cat - <(../../packaging/licenses --target "$TARGET" "${PACKAGES[@]}") >"$OUT/LICENSES.md" <<'END'
# Third-party licences

Written by `crates/parsers/build.sh`. The components hold Rust's standard library (MIT OR Apache-2.0)
and the crates below, all unmodified, with their sources on crates.io. `libwebp-sys` holds libwebp, and
`hayro-cmap` holds Adobe's character maps, both BSD-3-Clause.

END

stale=()
deliver "$OUT/LICENSES.md" LICENSES.md
for name in "${components[@]}"; do
    deliver "$OUT/$TARGET/release/cofferdam_parser_$name.wasm" "$name.wasm"
done
# By itself, so that its bytes do not depend on the features that the others turn on.
deliver "$(./build.sh --example)" subtitles.wasm ../../examples/data
((${#stale[@]} == 0)) || fail "out of date: ${stale[*]}" "rebuild with crates/parsers/build.sh"
