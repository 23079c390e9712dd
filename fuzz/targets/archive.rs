//! libFuzzer's way into [`cofferdam_fuzz::archive`].
#![no_main]

cofferdam_fuzz::target!(archive);
