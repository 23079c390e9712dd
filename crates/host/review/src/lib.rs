//! The user's side of a review: the queue in which reviews wait, the prompt, and the link to
//! `cofferdam review`.
//!
//! Not public API: depend on `cofferdam`.

mod error;
pub mod link;
pub mod prompt;
mod queue;
pub mod render;

pub use error::DecideError;
pub use queue::{QueueEntry, ReviewQueue, ReviewRequests};
