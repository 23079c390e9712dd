//! What Cofferdam stores between runs, and where. No worker can reach any of it. Stages have a crate
//! of their own.
//!
//! Not public API: depend on `cofferdam`.

pub mod approvals;
pub mod homes;
mod host_env;
pub mod images;
pub mod live;
pub mod marks;
pub mod pins;
pub mod provenance;
mod records;
pub mod runs;
pub mod sessions;
pub mod trust;

pub use host_env::HostEnv;
