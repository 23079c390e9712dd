//! Applying a plan: namespaces, mounts, Landlock, seccomp and limits. Nothing here decides anything.
//!
//! The supervisor makes each role's plan, the zygote builds its [`view`] once, and each worker then
//! [`enter`]s a copy.
//!
//! Not public API: depend on `cofferdam`.

pub mod cgroup;
pub mod enter;
mod landlock;
pub mod limits;
pub mod namespaces;
pub mod process_kind;
mod sampler;
mod scratch;
pub mod seccomp;
pub mod sockets;
mod syscalls;
pub mod view;

pub use sampler::usage;
