//! libFuzzer's way into [`cofferdam_fuzz::envelope`].
#![no_main]

cofferdam_fuzz::target!(envelope);
