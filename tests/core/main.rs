//! End-to-end tests that need only a kernel, a shell and the usual small utilities.

#[path = "../support/mod.rs"]
mod support;

mod agent;
mod commands;
mod degraded;
mod drill;
mod faults;
mod files;
mod flow;
mod lifetime;
mod limits;
mod mcp;
mod parse;
mod policy;
mod review;
mod stage;
mod streams;
mod tiers;
mod tools;
