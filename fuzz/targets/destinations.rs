//! libFuzzer's way into [`cofferdam_fuzz::destinations`].
#![no_main]

cofferdam_fuzz::target!(destinations);
