//! libFuzzer's way into [`cofferdam_fuzz::target`].
#![no_main]

cofferdam_fuzz::target!(target);
