//! libFuzzer's way into [`cofferdam_fuzz::globs`].
#![no_main]

cofferdam_fuzz::target!(globs);
