//! What every part of the supervisor can see, and none can change.

use std::rc::Rc;

use cofferdam_policy::{Limits, Policy};
use cofferdam_protocol::confinement::Layers;
use cofferdam_state::HostEnv;
use cofferdam_stdio::terminal::Terminal;

use crate::report::Reporter;

pub struct Context {
    /// The supervisor's own copy, against which it checks what the broker asks.
    pub policy: Policy,
    pub host_env: HostEnv,
    pub layers: Layers,
    pub reporter: Rc<Reporter>,
    /// The user's terminal, if a command is to have it.
    pub terminal: Option<Rc<Terminal>>,
    /// An MCP client has the standard streams, and perhaps the terminal too.
    pub serves_mcp: bool,
}

impl Context {
    pub fn limits(&self, role: &str) -> Limits {
        self.policy
            .roles
            .get(role)
            .map(|role| role.limits)
            .unwrap_or_default()
    }
}
