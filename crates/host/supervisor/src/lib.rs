//! The supervisor: the one process that keeps the user's authority.
//!
//! It plans each role's confinement, starts the broker and the zygote, and then does what the
//! broker asks, if its own copy of the policy agrees. Of what a worker wrote, it parses only the
//! agent's answer, and the config of a repository that the run made. Start at [`resolve()`] and [`supervise`].
//!
//! Not public API: depend on `cofferdam`.

mod children;
pub mod console;
mod context;
mod control;
mod conversation;
mod denials;
mod error;
mod executable;
mod extra_grants;
mod hints;
pub mod images;
mod learn;
pub mod load;
mod log;
mod model_override;
mod outside;
mod oversee;
mod phases;
mod planning;
mod plans;
mod record;
mod report;
mod requests;
mod resolve;
mod resolver_files;
mod reviews;
mod run;
pub mod sandbox;
mod secrets;
pub mod served;
mod ssh;
mod staging;
mod startup;
pub mod users_settings;
mod widen;
mod workers;
mod workspace;

pub use conversation::{AgentTask, FollowUps, GivenIntent};
pub use error::RunError;
pub use executable::{Executable, Features};
pub use model_override::ModelOverride;
pub use phases::{run_command, supervise};
pub use report::Notice;
pub use resolve::{
    Grantee, Purpose, Request, Resolved, choose_layers, finish as finish_policy, resolve,
};
pub use reviews::{PendingReview, Reviewer};
pub use run::{Run, RunOptions, Substitutions, Task};
