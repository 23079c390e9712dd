//! Keeping untrusted content apart from authority: who has read what, and what they may then do.
//! Pure functions, with no I/O.
//!
//! Not public API: depend on `cofferdam`.

mod label;
mod ledger;
mod rule;
mod sources;
mod vouchers;

pub use label::{Label, Taint};
pub use ledger::{Caution, Ledger, Mark, Subject};
pub use rule::{
    Call, Clearance, Destination, Outbound, Ruling, judge_call, judge_outbound, minds_destinations,
};
pub use sources::{Place, Reading, label_tree, reading_of, result_taint};
pub use vouchers::Vouchers;
