//! Keeping untrusted content apart from authority: who has read what, and what they may then do.
//! Pure functions, with no I/O.
//!
//! Not public API: depend on `cofferdam`.

mod approval;
mod authority;
mod calls;
mod inspection;
mod intent;
mod label;
mod named;
mod requests;
mod sources;
mod tracker;
mod trusted_values;
#[doc(hidden)]
pub mod values;

pub use approval::{covers, scope_of_call};
pub use authority::Authority;
pub use calls::{Call, Ruling, judge_call, minds_arguments};
pub use inspection::{Found, Inspection};
pub use intent::{Intent, needs_confirming};
pub use label::{Label, Taint};
pub use requests::{Outbound, PreApproved, judge_outbound};
pub use sources::{LabelledTree, SourceLabel, label_of_answer, label_tree, result_taint};
pub use tracker::{LabelId, Mark, TaintTracker, UnknownSourceRule};
pub use trusted_values::{FieldSource, TrustedValues};
