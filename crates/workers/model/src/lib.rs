//! The workers that talk to a model: the [`client`], which writes each request, and the [`reader`],
//! which asks one question about one document.
//!
//! Not public API: depend on `cofferdam`.

pub mod client;
pub mod reader;
