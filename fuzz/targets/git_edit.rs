//! libFuzzer's way into [`cofferdam_fuzz::git_edit`].
#![no_main]

cofferdam_fuzz::target!(git_edit);
