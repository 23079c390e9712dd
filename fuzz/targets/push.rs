//! libFuzzer's way into [`cofferdam_fuzz::push`].
#![no_main]

cofferdam_fuzz::target!(push);
