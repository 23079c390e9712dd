//! libFuzzer's way into [`cofferdam_fuzz::policy`].
#![no_main]

cofferdam_fuzz::target!(policy);
