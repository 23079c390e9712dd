//! libFuzzer's way into [`cofferdam_fuzz::frames`].
#![no_main]

cofferdam_fuzz::target!(frames);
