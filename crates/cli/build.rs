//! A run executes this program three times, so it is linked to load quickly.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // A cross compiler, or a linker that the builder has chosen, may have another C library than this machine's.
    if env::var("HOST") != env::var("TARGET") || env::var_os("RUSTC_LINKER").is_some() {
        return;
    }
    // Unpacked, the relocations are over a megabyte to read. An older loader cannot read them packed.
    let glibc = printed("getconf", "GNU_LIBC_VERSION");
    if glibc.split('.').nth(1).and_then(|minor| minor.parse().ok()) >= Some(36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    // With the unwinder inside, there is one library less to load.
    if printed("cc", "-print-file-name=libgcc_eh.a").starts_with('/') {
        println!("cargo::rustc-link-lib=static:+whole-archive,-bundle=gcc_eh");
    }
}

fn printed(program: &str, argument: &str) -> String {
    let output = Command::new(program)
        .arg(argument)
        .output()
        .map(|output| output.stdout);
    String::from_utf8_lossy(&output.unwrap_or_default())
        .trim()
        .into()
}
