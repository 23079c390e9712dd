//! libFuzzer's way into [`cofferdam_fuzz::settings`].
#![no_main]

cofferdam_fuzz::target!(settings);
