//! libFuzzer's way into [`cofferdam_fuzz::registry_challenge`].
#![no_main]

cofferdam_fuzz::target!(registry_challenge);
