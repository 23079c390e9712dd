//! libFuzzer's way into [`cofferdam_fuzz::client_rules`].
#![no_main]

cofferdam_fuzz::target!(client_rules);
