//! The Model Context Protocol, both ways. Each end runs in a confined worker.

pub mod client;
pub mod server;
