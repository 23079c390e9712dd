//! The examples of each release, which must go on compiling. They are not run.

#![allow(dead_code)]

#[rustfmt::skip]
#[path = "0.1.0/examples/coder.rs"]
mod coder;
#[rustfmt::skip]
#[path = "0.1.0/examples/confined_server.rs"]
mod confined_server;
#[rustfmt::skip]
#[path = "0.1.0/examples/custom_parser.rs"]
mod custom_parser;
#[rustfmt::skip]
#[path = "0.1.0/examples/drill.rs"]
mod drill;
#[rustfmt::skip]
#[path = "0.1.0/examples/inbox.rs"]
mod inbox;
#[rustfmt::skip]
#[path = "0.1.0/examples/research.rs"]
mod research;
#[rustfmt::skip]
#[path = "0.1.0/examples/word_count.rs"]
mod word_count;

fn main() {}
