#!/usr/bin/env bash
# What CI runs on the parsers: format, lints and tests. `build.sh --check` compares the components.
# On Debian 12 it installs the C toolchain if that is missing.
set -euo pipefail
cd -P "$(dirname "${BASH_SOURCE[0]}")"

readonly PACKAGES=(clang-14 llvm-14 wasi-libc)
if command -v dpkg >/dev/null && ! dpkg --status "${PACKAGES[@]}" &>/dev/null; then
    apt=(apt-get --quiet --option DPkg::Lock::Timeout=120)
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install --yes --no-install-recommends "${PACKAGES[@]}"
fi

cargo fmt --all --check
cargo clippy --locked --workspace --all-targets -- -D warnings
cargo test --locked --workspace
