//! The zip reader depends on `getrandom`, which on Wasm imports JavaScript's randomness. A parser
//! may import nothing, and reading an archive in memory needs none, so every request fails.

use std::io::{ErrorKind, Result};

pub fn fill(_: &mut [u8]) -> Result<()> {
    Err(ErrorKind::Unsupported.into())
}

pub fn u64() -> Result<u64> {
    Err(ErrorKind::Unsupported.into())
}
