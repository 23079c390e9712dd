//! The policy language: parse it, check it, and decide by it. Pure functions, with no I/O.
//!
//! Not public API: depend on `cofferdam`.

mod arguments;
mod ceiling;
mod check;
mod denial;
mod files;
pub mod flow;
mod glob;
mod narrow;
pub mod net;
mod os_path;
mod parse;
mod policy;
mod presets;
mod role;
mod source;
mod tool;
pub mod units;
pub mod well_known;

pub use arguments::ArgumentPattern;
pub use ceiling::{Ceiling, Wish};
pub use denial::{Denial, shell_word};
pub use files::{Access, Concealment, FileGrant, FileRules, FileVerdict};
pub use glob::Glob;
pub use os_path::OsPath;
pub use parse::{MOST_BYTES, PolicyError, SCHEMA, decode as decode_text};
pub use policy::{Api, Injection, MAIN, MODEL, Model, Network, Policy, Secret, SecretSource, Vm};
pub use presets::PRESETS;
pub use role::{Home, Limit, Limits, Role, Variable};
pub use source::{Source, Sourced};
pub use tool::{JOIN, Tool};
