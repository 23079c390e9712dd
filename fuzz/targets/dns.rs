//! libFuzzer's way into [`cofferdam_fuzz::dns`].
#![no_main]

cofferdam_fuzz::target!(dns);
