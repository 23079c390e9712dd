//! What Cofferdam knows of other tools: where each keeps its settings, toolchains and caches, and
//! which of the settings may come into a sandbox. That knowledge is all in `tools.toml`.
//!
//! Not public API: depend on `cofferdam`.

pub mod credentials;
mod judge;
mod tool;
pub mod url;

pub use judge::Verdict;
pub use tool::{Directory, Format, SettingsPath, TokenKey, Tool, tools};
