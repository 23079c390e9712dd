//! The XLS reader depends on `web-time`, which on Wasm imports JavaScript's clock. A parser may
//! import nothing, and reading never asks for the time, so the standard types will do.

pub use std::time::*;
