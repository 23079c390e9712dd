//! Fuzz targets for the parsers that untrusted bytes reach.
//!
//! Each target is a module with `check`, which panics if an oracle fails, and `seeds`.

pub mod archive;
pub mod audit;
pub mod broker;
pub mod client_rules;
pub mod destinations;
pub mod dns;
pub mod envelope;
pub mod escapes;
pub mod frames;
pub mod git_config;
pub mod git_edit;
pub mod git_index;
pub mod globs;
pub mod hello;
pub mod image_name;
pub mod layer;
pub mod link;
pub mod links;
pub mod masking;
pub mod policy;
pub mod push;
mod reach;
pub mod registry_challenge;
pub mod rules;
pub mod settings;
pub mod small_texts;
pub mod ssh_agent;
pub mod target;

mod descriptors;
mod input;

use std::fs;
use std::path::Path;

/// Readies a libFuzzer process, and puts `seeds` where cargo-fuzz looks for the corpus of `target`.
pub fn prepare(target: &str, seeds: &[Vec<u8>]) {
    // Every part of Cofferdam does this, and libFuzzer's `main` does not.
    cofferdam_sys::process::ignore(nix::sys::signal::Signal::SIGPIPE);
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("corpus")
        .join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Makes a libFuzzer binary of one target's module.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::prepare(stringify!($name), &$crate::$name::seeds()),
            |bytes: &[u8]| $crate::$name::check(bytes)
        );
    };
}
