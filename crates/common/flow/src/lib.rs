//! Keeping untrusted content apart from authority: who has read what, and what they may then do.
//! Pure functions, with no I/O.
//!
//! Not public API: depend on `cofferdam`.

mod label;
mod rule;
mod sources;
mod tracker;
mod trusted_values;

pub use label::{Label, Taint};
pub use rule::{
    Call, Destination, Outbound, PreApproved, Ruling, judge_call, judge_outbound,
    minds_destinations,
};
pub use sources::{LabelledTree, SourceLabel, label_of_answer, label_tree, result_taint};
pub use tracker::{LabelId, Mark, TaintTracker, UnknownSourceRule};
pub use trusted_values::TrustedValues;
