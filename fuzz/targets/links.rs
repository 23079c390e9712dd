//! libFuzzer's way into [`cofferdam_fuzz::links`].
#![no_main]

cofferdam_fuzz::target!(links);
