//! End-to-end tests that need only a kernel, a shell and the usual small utilities.

#[path = "../support/mod.rs"]
mod support;

mod agent;
mod allow;
mod commands;
mod degraded;
mod differences;
mod drill;
mod faults;
mod files;
mod flow;
mod flow_calls;
mod follow_ups;
mod generated;
mod guard;
mod intents;
mod learn;
mod lifetime;
mod like_bare;
mod limits;
mod mcp;
mod models;
mod parse;
mod policy;
mod presets;
mod recorded;
mod released;
mod released_since;
mod review;
mod runs;
mod sessions;
mod stage;
mod stage_faults;
mod stage_parts;
mod streams;
mod team_policies;
mod tiers;
mod tools;
mod undo;
mod undo_property;
mod untrusted;
