//! libFuzzer's way into [`cofferdam_fuzz::hello`].
#![no_main]

cofferdam_fuzz::target!(hello);
