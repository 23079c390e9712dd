//! libFuzzer's way into [`cofferdam_fuzz::broker`].
#![no_main]

cofferdam_fuzz::target!(broker);
