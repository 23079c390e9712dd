//! The names of roles that have a fixed meaning.

/// The role of the agent, or of the command after `run --`.
pub const MAIN: &str = "main";

/// The role of the worker that builds the model's requests. No policy may define it.
pub const MODEL: &str = "model";
