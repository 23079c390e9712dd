//! The user's side of a review: the desk at which cases wait, the prompt, and the link to
//! `cofferdam review`.
//!
//! Not public API: depend on `cofferdam`.

mod desk;
mod error;
pub mod link;
pub mod prompt;
pub mod render;

pub use desk::{Cases, Desk, Entry};
pub use error::DecideError;
