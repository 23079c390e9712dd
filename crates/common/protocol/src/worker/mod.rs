//! Broker to worker, and back. Each `...Request` is everything that one kind of process may ask.

mod agent;
mod courier;
mod dialer;
mod gateway;
mod model;
mod parser;
mod program;
mod reader;
mod tool;

use cofferdam_ipc::{Channel, Never};

pub use self::agent::*;
pub use self::courier::*;
pub use self::dialer::*;
pub use self::gateway::*;
pub use self::model::*;
pub use self::parser::*;
pub use self::program::*;
pub use self::reader::*;
pub use self::tool::*;

crate::messages!(
    AgentRequest, ToolCommand, ToolRequest, ToolReply, Verdict, ModelCommand, ModelRequest, ViewerCommand,
    ViewerRequest, ProgramCommand, ProgramRequest, Inbound, GatewayRequest, Passage, Done, ReaderRequest, Item, Progress,
    CourierRequest, ParserCommand, Renewed, Connection, DialerCommand, Dialed, Records, Checked, Labelled;
    large: AllTerms, Description, AgentCommand, GatewayCommand, CourierCommand, ReaderCommand
);

/// How many of a secret's latest values are masked.
pub const MAX_MASKED_VALUES: usize = 32;

/// A reply channel on which one answer comes back.
pub type Answer<T> = Channel<T, Never>;
