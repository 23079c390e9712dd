//! libFuzzer's way into [`cofferdam_fuzz::rules`].
#![no_main]

cofferdam_fuzz::target!(rules);
