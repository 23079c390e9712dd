//! The workers that run a program's own functions: its agent and its tools, and both ends of MCP.
//!
//! Not public API: depend on `cofferdam`.

mod agent;
mod functions;
mod handler;
mod log;
#[cfg(feature = "mcp")]
mod mcp;
pub mod script;
pub mod sdk;
mod service;
mod tool;
mod tools;

pub use agent::{
    AgentContext, Allowance, Conversation, Grant, Sealed, Stream, Untrusted, converse,
    finish_allowances,
};
pub use functions::{Functions, NoFunction, Serve, Tool};
pub use tool::ToolContext;
