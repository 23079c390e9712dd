//! Running a program in a worker: [`init`] is its process 1, and a [`stub`] stands for a command role.
//!
//! Not public API: depend on `cofferdam`.

pub mod commands;
pub mod init;
mod readers;
pub mod stub;
pub mod sudo;
mod tracer;
