//! One run, as the user asked for it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use cofferdam_ipc::Blob;
use cofferdam_protocol::document::{Form, Hints};
use cofferdam_protocol::image::Root;
use cofferdam_protocol::substitute::Substitute;
use cofferdam_protocol::text::{command_line, shortened};
use tokio::sync::Notify;

use crate::conversation::AgentTask;
use crate::executable::Executable;
use crate::images::ImageTask;
use crate::resolve::Resolved;
use crate::reviews::Reviewer;
use crate::served::Served;

/// All that [`supervise`](crate::supervise) needs.
#[expect(missing_docs)]
pub struct Run {
    pub task: Task,
    pub resolved: Resolved,
    pub executable: Executable,
    pub options: RunOptions,
}

/// The choices that are no part of the policy.
#[derive(Clone, Default)]
pub struct RunOptions {
    /// Where to write the audit log, if not in the state directory.
    pub audit: Option<PathBuf>,
    /// Writes are to land in a stage.
    pub is_staged: bool,
    /// That stage is the last one of this directory, if there is one.
    pub continues_stage: bool,
    /// Draft the lines that would allow what the command tried.
    pub learns: bool,
    /// Who decides held actions, in place of the prompt.
    pub reviewer: Option<Reviewer>,
    /// Ends the run, once it is notified.
    pub cancel: Option<Arc<Notify>>,
    /// What the command has in place of the host's system. For an image, the supervisor fills it in.
    pub root: Option<Root>,
    /// For a testbed.
    pub substitutions: Option<Substitutions>,
}

/// Given the kind of a process that is about to start, says whether it is to run other code.
pub type Substitutions = Arc<dyn Fn(&str) -> Option<Substitute> + Send + Sync>;

/// What the run is for.
#[expect(missing_docs)]
pub enum Task {
    Command(Vec<OsString>),
    Agent(AgentTask),
    /// Serve an MCP client on the standard streams, for a user who has asked for this.
    Mcp(AgentTask),
    /// Serve the conversations of an application, whose SDK has the standard streams.
    Application,
    /// Run the commands of a sandbox, for such an application.
    Commands,
    Parse {
        content: Blob,
        hints: Hints,
        form: Form,
    },
    /// Get an image into the store.
    Image(Box<ImageTask>),
    /// Be one sandbox of a server's.
    Sandbox(Box<Served>),
}

impl Task {
    pub(crate) fn of_agent(&self) -> Option<&AgentTask> {
        match self {
            Self::Agent(task) | Self::Mcp(task) => Some(task),
            _ => None,
        }
    }

    /// What the audit log calls the run.
    pub(crate) fn description(&self) -> String {
        match self {
            Self::Command(command) => command_line("run", command),
            Self::Agent(task) => format!("agent {:?}", shortened(&task.text, 4096)),
            Self::Mcp(task) => format!("mcp {:?}", shortened(&task.text, 4096)),
            Self::Application => "sdk broker".into(),
            Self::Commands => "sdk sandbox".into(),
            Self::Image(task) => task.description.clone(),
            Self::Sandbox(_) => "serve".into(),
            Self::Parse { hints, .. } => {
                format!("parse {:?}", hints.name.as_deref().unwrap_or("-"))
            }
        }
    }
}
