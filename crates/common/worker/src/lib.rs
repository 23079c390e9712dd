//! What the workers that run Rust functions share: the error type, and how they ask the broker for a
//! request or a parser.
//!
//! Not public API: depend on `cofferdam`.

pub mod documents;
mod error;
pub mod http;
pub mod json;

pub use documents::{Document, Link};
pub use error::{Denial, Error, Result};
