//! Starting a run, in the process that has turned out to be the supervisor.

use std::cell::RefCell;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cofferdam_agent::{Allowance, finish_allowances};
use cofferdam_protocol::activity::{Activity, Streamed};
use cofferdam_protocol::broker::Outcome;
use cofferdam_protocol::text::printable;
use cofferdam_supervisor::console::{Console, Detail};
use cofferdam_supervisor::{
    AgentTask, Executable, GivenIntent, Grantee, Notice, Purpose, Request, Resolved, Reviewer,
    RunError, RunOptions, Task,
};
use cofferdam_worker::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::TempDir;
use tracing::Span;

use crate::model_choice::Model;
use crate::policy::{Policy, Role};
use crate::review::{Review, Verdict};
use crate::spans::{self, Spans};
use crate::{Event, Run};

#[cfg(feature = "drill")]
pub(crate) type Probes = cofferdam_drill::Probes;
#[cfg(not(feature = "drill"))]
pub(crate) type Probes = cofferdam_entry::NoSubstitutes;

/// An answer that comes after more progress than this is printed again.
const MAX_SAID_BYTES: usize = 1 << 20;

/// An [`App`](crate::App) that has been entered, and can be run any number of times.
///
/// In async code, use [`Self::start`]. Every other way of running it blocks.
#[derive(Clone)]
#[must_use = "nothing starts until it is run"]
pub struct Launcher {
    executable: Executable,
    request: Request,
    options: RunOptions,
    task: AgentTask,
    /// The first mistake in the intent.
    mistake: Option<String>,
    is_quiet: bool,
    /// A test's, which is removed with the last copy of this.
    temporary_state: Option<Arc<io::Result<TempDir>>>,
    #[cfg_attr(not(feature = "drill"), expect(dead_code))]
    pub(crate) probes: Probes,
}

impl Launcher {
    pub(crate) fn new(policy: Policy, executable: Executable, probes: Probes) -> Self {
        let request = Request {
            policy: policy.into_parts(),
            ..Request::default()
        };
        Self {
            executable,
            request,
            options: RunOptions::default(),
            task: AgentTask::default(),
            mistake: None,
            is_quiet: false,
            temporary_state: None,
            probes,
        }
    }

    pub(crate) fn with_temporary_state(mut self) -> Self {
        let directory = TempDir::with_prefix("cofferdam-test-");
        self.request.state = directory.as_ref().ok().map(|made| made.path().into());
        self.temporary_state = Some(Arc::new(directory));
        self
    }

    /// Sets the user's request, which [`AgentContext::task`](crate::AgentContext::task) returns.
    /// The destinations in it are trusted, so if it holds a stranger's text, add [`Self::untrusted`].
    pub fn task(mut self, task: impl Into<String>) -> Self {
        self.task.text = task.into();
        self
    }

    /// Adds a stranger's text, such as a customer's message, to a task that is your own. The agent
    /// starts untrusted and private, and the task still names its targets.
    pub fn input(mut self, text: impl Into<String>) -> Self {
        self.task.input = Some(text.into().into());
        self
    }

    /// Says that a stranger could have written the task. The agent starts untrusted, and the task's
    /// words vouch for nothing.
    pub fn untrusted(mut self) -> Self {
        self.task.is_untrusted = true;
        self
    }

    /// Goes on in the session `name`, or creates it. A session keeps the agent's label and what is left
    /// of its intent from one run to the next, and the history of its [`Conversation`](crate::Conversation).
    pub fn session(mut self, name: impl Into<String>) -> Self {
        self.task.session = Some(name.into());
        self
    }

    /// Says what the task may do. A call that does more than read is then held unless one of
    /// `allowances` covers it, and the task's words vouch for nothing.
    ///
    /// ```
    /// # use cofferdam::{Allowance, Launcher};
    /// fn for_ticket(launcher: Launcher, customer: &str, text: &str) -> Launcher {
    ///     let reply = Allowance::new("send_mail").value("to", customer);
    ///     let refund = Allowance::new("refund").value("customer", customer).at_most("amount", 25.0);
    ///     launcher.task(text).untrusted().intent([reply, refund])
    /// }
    /// ```
    pub fn intent(mut self, allowances: impl IntoIterator<Item = Allowance>) -> Self {
        let finished = finish_allowances(allowances);
        self.mistake = finished.as_ref().err().map(ToString::to_string);
        self.task.intent = finished.ok().map(GivenIntent::Allowances);
        self
    }

    /// The same, with the allowances in this file.
    pub fn intent_file(mut self, path: impl Into<PathBuf>) -> Self {
        (self.task.intent, self.mistake) = (Some(GivenIntent::File(path.into())), None);
        self
    }

    /// Uses this policy instead.
    pub fn policy(mut self, policy: impl Into<Policy>) -> Self {
        self.request.policy = policy.into().into_parts();
        self
    }

    /// Gives `grants`, and those that the policy gives `main`, to the built-in tools, each as far
    /// as it has a use for them. The agent keeps none, and may call every built-in tool unless
    /// `main` lists its tools.
    pub fn grant_to_tools(mut self, grants: Role) -> Self {
        self.request.grants = Some((Grantee::Tools, grants.finish()));
        self
    }

    /// Uses this model.
    pub fn model(mut self, model: Model) -> Self {
        self.request.model = Some(model.into_override());
        self
    }

    /// Adds the audit log to this file, and not to the state directory.
    pub fn audit(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.audit = Some(path.into());
        self
    }

    /// Keeps sessions, marks, approvals and logs in this directory, in place of `$XDG_STATE_HOME`.
    pub fn state(mut self, directory: impl Into<PathBuf>) -> Self {
        (self.request.state, self.temporary_state) = (Some(directory.into()), None);
        self
    }

    /// Has roles with `wall = "vm"` boot this kernel, and not the newest that is installed.
    pub fn vm_kernel(mut self, path: impl Into<PathBuf>) -> Self {
        self.request.vm_kernel = Some(path.into());
        self
    }

    /// Goes on where the machine lacks a layer, and lists what is lost.
    pub fn allow_degraded(mut self) -> Self {
        self.request.allow_degraded = true;
        self
    }

    /// Has the tools' writes land in a stage, for `cofferdam changes` to show and apply.
    pub fn stage(mut self) -> Self {
        self.options.is_staged = true;
        self
    }

    /// Shows nothing on standard error.
    pub fn quiet(self) -> Self {
        Self {
            is_quiet: true,
            ..self
        }
    }

    /// Puts held actions to `reviewer`, one at a time, in place of the prompt at the terminal. It
    /// runs on a thread of the supervisor's, and may block until the review times out. If it has
    /// already [denied](Review::deny) the action with a reason, that stands.
    pub fn reviewer(
        mut self,
        reviewer: impl Fn(&Review) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.options.reviewer = Some(Reviewer::InTurn(Arc::new(move |pending| {
            let review = Review::new(pending);
            review.answer(reviewer(&review));
        })));
        self
    }

    /// Denies a held action that has had no answer for this long.
    pub fn review_timeout(mut self, time: Duration) -> Self {
        self.request.review_timeout = Some(time);
        self
    }

    /// Runs the agent, and returns its answer. Decisions are shown on standard error as they are made.
    pub fn run<Answer: DeserializeOwned>(&self) -> Result<Answer> {
        Ok(serde_json::from_slice(&self.block(Purpose::Agent)?.0)?)
    }

    /// Starts the agent, and returns at once. Unless there is a [reviewer](Self::reviewer), each held
    /// action comes as an [`Event::Review`]. Only what goes wrong is shown on standard error.
    pub fn start<Answer: DeserializeOwned>(&self) -> Run<Answer> {
        let (mut launcher, span) = (self.clone(), self.span());
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        Run::spawn(move |events, cancel| {
            let _subscribed = tracing::dispatcher::set_default(&subscriber);
            let reviews = events.clone();
            let pass_on =
                move |pending| reviews.send(Event::Review(Box::new(Review::new(pending))), 0);
            let options = &mut launcher.options;
            options
                .reviewer
                .get_or_insert(Reviewer::Later(Arc::new(pass_on)));
            options.cancel = Some(cancel);
            let console = (!launcher.is_quiet).then(|| Console::new(Detail::Problems));
            launcher.supervise(Purpose::Agent, span, move |notice| {
                if let Some((event, size)) = Event::of(&notice) {
                    events.send(event, size);
                }
                console
                    .iter()
                    .for_each(|console| console.show(notice.clone()));
            })
        })
    }

    /// Runs the agent, and prints its answer in a form that cannot drive a terminal.
    pub fn print(&self) -> Result<()> {
        let (json, said) = self.block(Purpose::Agent)?;
        let text = match serde_json::from_slice(&json)? {
            Value::Null => return Ok(()),
            Value::String(text) => text,
            other => format!("{other:#}"),
        };
        let is_on_screen = io::stdout().is_terminal()
            && io::stderr().is_terminal()
            && said.trim_end().ends_with(text.trim_end());
        match if is_on_screen {
            Ok(())
        } else {
            writeln!(io::stdout(), "{}", printable(text.trim_end()))
        } {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Serves the tools to an MCP client on standard input and output, until it closes them. The
    /// client takes the agent's place, so the flow rules apply to it. Held actions wait for
    /// `cofferdam review` or a [reviewer](Self::reviewer), since the client may have the terminal.
    pub fn serve_mcp(&self) -> Result<()> {
        self.block(Purpose::Mcp).map(drop)
    }

    fn span(&self) -> Span {
        spans::for_run(self.task.session.as_deref())
    }

    /// Returns the answer as JSON, and what the agent has shown as its progress.
    fn block(&self, purpose: Purpose) -> Result<(Vec<u8>, String)> {
        let (span, subscriber) = (self.span(), tracing::dispatcher::get_default(Clone::clone));
        let run = || {
            let _subscribed = tracing::dispatcher::set_default(&subscriber);
            let detail = match purpose {
                Purpose::Mcp => Detail::Trouble,
                _ => Detail::Everything,
            };
            let console = (!self.is_quiet).then(|| Console::new(detail));
            let said = Rc::<RefCell<String>>::default();
            let shown = said.clone();
            let json = self.supervise(purpose, span, move |notice| {
                let Some(console) = &console else { return };
                if shown.borrow().len() < MAX_SAID_BYTES {
                    shown.borrow_mut().push_str(words_in(&notice));
                }
                console.show(notice);
            })?;
            Ok((json, said.take()))
        };
        if tokio::runtime::Handle::try_current().is_err() {
            return run();
        }
        // The supervisor has a runtime of its own, and a thread can be in only one.
        std::thread::scope(|scope| {
            std::thread::Builder::new()
                .spawn_scoped(scope, run)
                .map(|thread| thread.join())
        })?
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Carries out the run on this thread, and returns the answer as JSON.
    fn supervise(
        &self,
        purpose: Purpose,
        span: Span,
        show: impl Fn(Notice) + 'static,
    ) -> Result<Vec<u8>> {
        let attempt = || {
            if let Some(mistake) = &self.mistake {
                return Err(Error::new(format!("cannot use the intent: {mistake}")));
            }
            if let Some(Err(error)) = self.temporary_state.as_deref() {
                return Err(Error::new(format!(
                    "cannot make a directory for the test's state: {error}"
                )));
            }
            let task = match purpose {
                Purpose::Mcp => Task::Mcp(self.task.clone()),
                _ => Task::Agent(self.task.clone()),
            };
            let resolved = self.resolve(purpose)?;
            let spans = Spans::new(span.clone(), resolved.loaded.policy.model.as_ref());
            let show = move |notice| {
                if let Notice::Activity(activity) = &notice {
                    spans.note(activity);
                }
                show(notice);
            };
            match cofferdam_supervisor::supervise(self.to_run(task, resolved), Rc::new(show))? {
                Outcome::Answer(json) => Ok(json.to_vec()?),
                other => Err(Error::new(other.summary())),
            }
        };
        attempt().inspect_err(|_| spans::note_error(&span, "failed"))
    }
}

/// What the agent shows of its own in `notice`.
fn words_in(notice: &Notice) -> &str {
    match notice {
        Notice::Progress(text) => text,
        Notice::Activity(activity)
            if let Activity::Streamed(Streamed::Text(text)) = &**activity =>
        {
            text
        }
        _ => "",
    }
}

/// For the `cofferdam` executable. Not public API.
#[doc(hidden)]
impl Launcher {
    pub fn grant(mut self, grantee: Grantee, grants: Role) -> Self {
        self.request.grants = Some((grantee, grants.finish()));
        self
    }

    pub fn adjust(mut self, adjust: impl FnOnce(&mut Request, &mut RunOptions)) -> Self {
        adjust(&mut self.request, &mut self.options);
        self
    }

    pub fn follow_ups(mut self, ask: cofferdam_supervisor::FollowUps) -> Self {
        self.task.follow_ups = Some(ask);
        self
    }

    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    pub fn resolve(&self, purpose: Purpose) -> Result<Resolved, RunError> {
        cofferdam_supervisor::resolve(&self.request, purpose, &self.executable)
    }

    pub fn to_run(&self, task: Task, resolved: Resolved) -> cofferdam_supervisor::Run {
        cofferdam_supervisor::Run {
            task,
            resolved,
            executable: self.executable.clone(),
            options: self.options.clone(),
        }
    }
}
