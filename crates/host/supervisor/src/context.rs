//! What every part of the supervisor can see, and none can change.

use std::path::PathBuf;
use std::rc::Rc;

use cofferdam_policy::{Limits, MAIN, Policy};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::image::Root;
use cofferdam_state::HostEnv;
use cofferdam_stdio::terminal::Terminal;

use crate::executable::Executable;
use crate::report::Reporter;
use crate::resolve::Resolved;
use crate::run::Task;

pub struct Context {
    /// What `cofferdam runs` calls this run.
    pub id: String,
    /// If the user typed the command, its project. Only such a run can be widened.
    pub users_project: Option<PathBuf>,
    pub runs_command: bool,
    /// That command is an SDK's sandbox.
    pub serves_commands: bool,
    /// An SDK may open conversations, and so sessions, while the run goes on.
    pub opens_sessions: bool,
    /// The program's functions are known only once a worker has gone on into its `main`.
    pub has_functions_in_main: bool,
    /// The supervisor's own copy, against which it checks what the broker asks.
    pub policy: Policy,
    pub host_env: HostEnv,
    pub layers: Layers,
    pub reporter: Rc<Reporter>,
    /// The user's terminal, if a command is to have it.
    pub terminal: Option<Rc<Terminal>>,
    /// An MCP client has the standard streams, and perhaps the terminal too.
    pub serves_mcp: bool,
    /// Whether the broker tracks labels in this run.
    pub follows_flow: bool,
    /// What `main` has in place of the host's system.
    pub root: Option<Root>,
}

impl Context {
    pub fn new(
        id: String,
        resolved: Resolved,
        task: &Task,
        executable: &Executable,
        root: Option<Root>,
        reporter: Rc<Reporter>,
    ) -> Self {
        let policy = resolved.loaded.policy;
        let terminal = match task {
            Task::Command(_) => find_terminal(&policy),
            _ => None,
        };
        if let Some(terminal) = &terminal {
            reporter.share(terminal);
        }
        Self {
            id,
            root,
            users_project: resolved.loaded.users_project,
            runs_command: matches!(task, Task::Command(_) | Task::Commands | Task::Sandbox(_)),
            serves_commands: matches!(task, Task::Commands),
            opens_sessions: match task {
                Task::Application => true,
                Task::Command(_) | Task::Commands => policy.has_script_tools(),
                _ => false,
            },
            has_functions_in_main: executable.is_in_runtime,
            follows_flow: task.of_agent().is_some()
                || matches!(task, Task::Application)
                || policy.has_script_tools()
                || policy.distrusts_something(),
            serves_mcp: matches!(task, Task::Mcp(_)),
            policy,
            host_env: resolved.host_env,
            layers: resolved.layers,
            reporter,
            terminal,
        }
    }

    pub fn limits(&self, role: &str) -> Limits {
        self.policy
            .roles
            .get(role)
            .map(|role| role.limits)
            .unwrap_or_default()
    }
}

fn find_terminal(policy: &Policy) -> Option<Rc<Terminal>> {
    let clipboard = policy
        .roles
        .get(MAIN)
        .and_then(|main| main.grants.clipboard.as_ref());
    let allows_clipboard = clipboard.is_some_and(|flag| flag.value);
    Some(Rc::new(Terminal::find()?.with_clipboard(allows_clipboard)))
}
