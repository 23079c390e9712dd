//! libFuzzer's way into [`cofferdam_fuzz::git_index`].
#![no_main]

cofferdam_fuzz::target!(git_index);
