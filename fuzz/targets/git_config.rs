//! libFuzzer's way into [`cofferdam_fuzz::git_config`].
#![no_main]

cofferdam_fuzz::target!(git_config);
