//! The Model Context Protocol, both ways. Each end runs in a confined worker.

mod annotations;
pub mod client;
mod content;
mod lines;
mod process;
mod progress;
mod remote;
pub mod server;
