//! libFuzzer's way into [`cofferdam_fuzz::ssh_agent`].
#![no_main]

cofferdam_fuzz::target!(ssh_agent);
