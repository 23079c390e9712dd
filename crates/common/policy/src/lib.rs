//! The policy language: parse it, check it, and decide by it. Pure functions, with no I/O.
//!
//! Not public API: depend on `cofferdam`.

mod arguments;
pub mod built_in_tools;
mod ceiling;
mod check;
mod client_rules;
mod denial;
mod draft;
mod error;
mod files;
mod flag_grant;
pub mod flow;
mod flow_check;
mod glob;
mod image;
pub mod intent;
mod model;
mod model_role;
mod names;
mod narrow;
pub mod net;
mod net_decision;
mod os_path;
mod parse;
pub mod path_class;
mod policy;
mod presets;
mod push;
mod role;
mod secret;
mod secret_choice;
mod serve;
mod settings;
mod show;
mod source;
pub mod ssh;
mod tool;
pub mod units;

pub use arguments::ArgumentPattern;
pub use ceiling::{Ceiling, GrantRequest};
pub use client_rules::{ClientRuleError, ClientRules};
pub use denial::{Denial, shell_word};
pub use draft::{Draft, toml_string};
pub use error::ValueError;
pub use files::{Access, FileGrant, FileRules, FileVerdict, HOST_RUNS_IT, PathGrant};
pub use flag_grant::FlagGrant;
pub use glob::{Glob, star_matches};
pub use image::{ImageName, is_digest};
pub use model::{Api, Model};
pub use names::{MAIN, MODEL};
pub use narrow::UntrustedPolicy;
pub use net_decision::{ConnectionKind, Permit};
pub use os_path::OsPath;
pub use parse::{MAX_BYTES, ParseContext, PolicyError, SCHEMA, decode as decode_text};
pub use policy::{Checkpoints, Network, Policy, Vm};
pub use presets::PRESETS;
pub use push::{PushRule, RefUpdate};
pub use role::{
    Grants, Home, Kind, Language, Limit, Limits, Remote, Role, Script, ToolFlow, TrustedField,
    Variable,
};
pub use secret::{Injection, JsonSource, Renewal, Secret, SecretSource};
pub use serve::{ApiKey, KeySource, Serve};
pub use settings::{SettingsFile, UserPath};
pub use source::{Source, Sourced};
pub use tool::{JOIN, Tool};
