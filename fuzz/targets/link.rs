//! libFuzzer's way into [`cofferdam_fuzz::link`].
#![no_main]

cofferdam_fuzz::target!(link);
