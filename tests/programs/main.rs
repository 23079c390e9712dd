//! End-to-end tests with other people's programs. `.ci/install` gets them all.
//!
//! Run with `cargo test --test programs`.

#[path = "../support/mod.rs"]
mod support;

mod agents;
mod clients;
mod cluster;
mod contract;
mod egress;
mod everyday;
mod git;
mod git_config;
mod git_trees;
mod git_undo;
mod http;
mod images;
mod interactive;
mod kernel;
mod load;
mod local_model;
mod mcp;
mod mcp_servers;
mod names;
mod push;
mod secrets;
mod serve;
mod serve_limits;
mod serve_storage;
mod ssh;
mod streaming;
mod users_settings;
mod vm;

use support::{Finish, Outcome, Scene};

impl Scene {
    fn python(&self, flags: &[&str], program: &str) -> Outcome {
        self.cofferdam(&[&["run"], flags, &["--", "python3", "-c", program]].concat())
            .outcome()
    }
}
