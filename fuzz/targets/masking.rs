//! libFuzzer's way into [`cofferdam_fuzz::masking`].
#![no_main]

cofferdam_fuzz::target!(masking);
