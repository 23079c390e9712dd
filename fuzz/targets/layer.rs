//! libFuzzer's way into [`cofferdam_fuzz::layer`].
#![no_main]

cofferdam_fuzz::target!(layer);
