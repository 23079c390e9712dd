//! Workers that read hostile input for a process that must not: the [`inspector`] for the broker, the
//! [`helper`] for the supervisor, and the [`viewer`] for `cofferdam parse`.
//!
//! Not public API: depend on `cofferdam`.

#[doc(hidden)]
pub mod fields;
pub mod helper;
pub mod inspector;
#[doc(hidden)]
pub mod links;
pub mod viewer;
