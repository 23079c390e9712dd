//! libFuzzer's way into [`cofferdam_fuzz::audit`].
#![no_main]

cofferdam_fuzz::target!(audit);
