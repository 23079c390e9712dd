//! Making a program in another worker feel local: its streams, its terminal and its signals. The
//! supervisor does this for the user's command, and a stub does it for a command role.
//!
//! Not public API: depend on `cofferdam`.

// An item is documented where its name does not say it all.
#![allow(missing_docs)]

pub mod caller;
#[doc(hidden)]
pub mod escapes;
mod keyboard;
pub mod messages;
pub mod streams;
pub mod terminal;
pub mod termination;
