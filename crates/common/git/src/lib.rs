//! Git's config format. The supervisor reads only the user's own config with it, and has a helper
//! read any that a worker could have written. The guard compares two versions of one with it.
//!
//! Not public API: depend on `cofferdam`.

pub mod git_config;
