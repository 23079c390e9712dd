//! Git's config: its syntax, the changes between two versions, and which changes are harmless.
//!
//! Not public API: depend on `cofferdam`.

pub mod edit;
pub mod git_config;
pub mod risk;
