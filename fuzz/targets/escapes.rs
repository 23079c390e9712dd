//! libFuzzer's way into [`cofferdam_fuzz::escapes`].
#![no_main]

cofferdam_fuzz::target!(escapes);
