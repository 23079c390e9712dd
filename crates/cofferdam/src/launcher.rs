//! Starting a run, in the process that has turned out to be the supervisor.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use cofferdam_jail::layers::{LEAST_LANDLOCK, Probe, diagnose};
use cofferdam_jail::plan::{Needs, Surroundings};
use cofferdam_policy::{MAIN, Source};
use cofferdam_protocol::broker::Outcome;
use cofferdam_protocol::jail::Layers;
use cofferdam_protocol::text::printable;
use cofferdam_supervisor::load::Loaded;
use cofferdam_supervisor::{Notice, Reviewer, Run, Task, is_secret_present};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::console::{Console, Detail};
use crate::drill::Drill;
use crate::tools::{declare, hand_grants_to_tools};
use crate::{Error, Model, Policy, Result, Review, Role, Verdict};

/// For a call to a server whose role names no time limit.
const SERVER_TIME: Duration = Duration::from_secs(120);

/// An [`App`](crate::App) that has been entered, and can be run any number of times.
///
/// Each way of running it blocks, so call them outside any async runtime.
#[derive(Clone)]
#[must_use = "nothing starts until it is run"]
pub struct Launcher {
    policy: Policy,
    pub(crate) tools: BTreeMap<String, Needs>,
    pub(crate) probes: Vec<cofferdam_drill::Probe>,
    /// Those of them that the program has not replaced.
    built_in: Vec<String>,
    task: String,
    grants: Option<Role>,
    model: Option<Model>,
    audit: Option<PathBuf>,
    vm_kernel: Option<PathBuf>,
    reviewer: Option<Reviewer>,
    review_timeout: Option<Duration>,
    allow_degraded: bool,
    is_staged: bool,
    is_quiet: bool,
}

/// A run whose policy has been read.
#[expect(missing_docs)]
pub struct Prepared {
    pub task: Task,
    pub loaded: Loaded,
    pub surroundings: Surroundings,
    pub layers: Layers,
}

impl Launcher {
    pub(crate) fn new(
        policy: Policy,
        tools: BTreeMap<String, Needs>,
        built_in: Vec<String>,
        probes: Vec<cofferdam_drill::Probe>,
    ) -> Self {
        let (task, grants, model, audit, reviewer, review_timeout, allow_degraded, is_staged, is_quiet) =
            Default::default();
        Self {
            policy,
            tools,
            built_in,
            probes,
            task,
            grants,
            model,
            audit,
            vm_kernel: None,
            reviewer,
            review_timeout,
            allow_degraded,
            is_staged,
            is_quiet,
        }
    }

    /// Sets the user's request, which [`AgentContext::task`](crate::AgentContext::task) returns.
    /// The destinations in it are trusted, so it must hold no stranger's text.
    pub fn task(self, task: impl Into<String>) -> Self {
        Self { task: task.into(), ..self }
    }

    /// Uses this policy instead.
    pub fn policy(self, policy: impl Into<Policy>) -> Self {
        Self { policy: policy.into(), ..self }
    }

    /// Gives `grants`, and those that the policy gives `main`, to the built-in tools, each as far
    /// as it has a use for them. The agent keeps none, and may call every built-in tool unless
    /// `main` lists its tools.
    pub fn grant_to_tools(self, grants: Role) -> Self {
        Self { grants: Some(grants), ..self }
    }

    /// Uses this model.
    pub fn model(self, model: Model) -> Self {
        Self { model: Some(model), ..self }
    }

    /// Adds the audit log to this file, and not to the state directory.
    pub fn audit(self, path: impl Into<PathBuf>) -> Self {
        Self { audit: Some(path.into()), ..self }
    }

    /// Has roles with `wall = "vm"` boot this kernel, and not the newest that is installed.
    pub fn vm_kernel(self, path: impl Into<PathBuf>) -> Self {
        Self { vm_kernel: Some(path.into()), ..self }
    }

    /// Goes on where the machine lacks a layer, and lists what is lost.
    pub fn allow_degraded(self) -> Self {
        Self { allow_degraded: true, ..self }
    }

    /// Has the tools' writes land in a stage, for `cofferdam changes` to show and apply.
    pub fn stage(self) -> Self {
        Self { is_staged: true, ..self }
    }

    /// Shows nothing on standard error.
    pub fn quiet(self) -> Self {
        Self { is_quiet: true, ..self }
    }

    /// Puts held actions to `reviewer`, one at a time, in place of the prompt at the terminal. It
    /// runs on a thread of the supervisor's, and may block until the review times out.
    pub fn reviewer(self, reviewer: impl Fn(&Review) -> Verdict + Send + Sync + 'static) -> Self {
        Self { reviewer: Some(crate::review::adapt(reviewer)), ..self }
    }

    /// Denies a held action that has had no answer for this long.
    pub fn review_timeout(self, time: Duration) -> Self {
        Self { review_timeout: Some(time), ..self }
    }

    /// Runs the agent, and returns its answer. Decisions are shown on standard error as they are made.
    pub fn run<Answer: DeserializeOwned>(&self) -> Result<Answer> {
        self.answer(Task::Agent(self.task.clone()), Detail::Everything, Rc::default())
    }

    /// Runs the agent, and prints its answer in a form that cannot drive a terminal.
    pub fn print(&self) -> Result<()> {
        let said = Rc::<RefCell<String>>::default();
        let text = match self.answer(Task::Agent(self.task.clone()), Detail::Everything, said.clone())? {
            Value::Null => return Ok(()),
            Value::String(text) => text,
            other => format!("{other:#}"),
        };
        let is_on_screen = io::stdout().is_terminal()
            && io::stderr().is_terminal()
            && said.borrow().trim_end().ends_with(text.trim_end());
        match if is_on_screen { Ok(()) } else { writeln!(io::stdout(), "{}", printable(text.trim_end())) } {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Serves the tools to an MCP client on standard input and output, until it closes them. The
    /// client takes the agent's place, so the flow rules apply to it. Held actions wait for
    /// `cofferdam review` or a [reviewer](Self::reviewer), since the client may have the terminal.
    pub fn serve_mcp(&self) -> Result<()> {
        self.answer(Task::Mcp(self.task.clone()), Detail::Trouble, Rc::default())
    }

    /// A drill of this launcher's policy, with canaries standing in for its grants.
    pub fn drill(&self) -> Drill {
        Drill::new(self.clone())
    }

    /// `said` gets what the agent showed as its progress.
    fn answer<Answer: DeserializeOwned>(
        &self,
        task: Task,
        detail: Detail,
        said: Rc<RefCell<String>>,
    ) -> Result<Answer> {
        if tokio::runtime::Handle::try_current().is_ok() {
            return Err(Error::new(
                "an App cannot be run from inside an async runtime; use a plain fn main, or spawn a thread",
            ));
        }
        let console = (!self.is_quiet).then(|| Console::new(detail));
        let show = move |notice| {
            let Some(console) = &console else { return };
            match &notice {
                Notice::Progress(text) if said.borrow().len() < 1 << 20 => said.borrow_mut().push_str(text),
                _ => {}
            }
            console.show(notice);
        };
        match self
            .prepare(task)
            .and_then(|prepared| self.supervise(prepared, Rc::new(show)))
            .map_err(Error::new)?
        {
            Outcome::Answer(json) => Ok(serde_json::from_slice(&json.to_vec()?)?),
            other => Err(Error::new(other.summary())),
        }
    }

    /// Reads the policy, and applies this launcher's settings to it.
    #[doc(hidden)]
    pub fn prepare(&self, task: Task) -> Result<Prepared, String> {
        let surroundings = Surroundings::discover().map_err(|error| error.to_string())?;
        let layers = choose_layers(self.allow_degraded)?;
        let mut loaded = self.load(&surroundings, layers)?;
        let is_run = matches!(task, Task::Command(_)) && self.grants.is_none();
        loaded.policy.choose_secrets(is_run, |secret| is_secret_present(secret, &surroundings));
        if let Some(model) = &mut loaded.policy.model {
            model.follow_environment(|name| Some(surroundings.variable(name)?.to_string_lossy().into()))?;
        }
        Ok(Prepared { task, loaded, surroundings, layers })
    }

    pub(crate) fn load(&self, surroundings: &Surroundings, layers: Layers) -> Result<Loaded, String> {
        let mut loaded = self.policy.load(surroundings, layers)?;
        let policy = &mut loaded.policy;
        policy.flow.review_timeout = self.review_timeout.or(policy.flow.review_timeout);
        let kernel = self.vm_kernel.as_ref().map(|path| Source::built_in("--vm-kernel").gives(path.into()));
        policy.vm.kernel = kernel.or(policy.vm.kernel.take());
        if let Some(model) = &self.model {
            policy.model = model.over(policy.model.take())?;
        }
        if let Some(grants) = &self.grants {
            hand_grants_to_tools(policy, grants.clone().finish()?);
        }
        Ok(loaded)
    }

    /// Carries out a prepared command, and returns its exit code.
    #[doc(hidden)]
    pub fn run_command(&self, prepared: Prepared) -> Result<u8, String> {
        let console = Console::new(Detail::Trouble);
        match self.supervise(prepared, Rc::new(move |notice| console.show(notice)))? {
            Outcome::Ended(ending) => Ok(ending.code()),
            other => Err(other.summary()),
        }
    }

    /// Checks a prepared run's policy, and carries it out.
    #[doc(hidden)]
    pub fn supervise(&self, prepared: Prepared, show: Rc<dyn Fn(Notice)>) -> Result<Outcome, String> {
        let Prepared { task, loaded: Loaded { mut policy, files, warnings }, surroundings, layers } =
            prepared;

        if let Task::Agent(_) | Task::Mcp(_) = task {
            self.match_tools_to_roles(&policy)?;
        }
        self.complete(&mut policy)?;
        match task {
            Task::Agent(_) => {
                policy.grant_model(|name| surroundings.variable(name).is_some())?;
                // The key is now a secret, which no role may be passed as a variable.
                policy.validate().map_err(|error| error.to_string())?;
            }
            Task::Command(_) => policy.leave_model_to_program(),
            _ => policy.model = None,
        }
        let run = Run {
            task,
            policy,
            policy_files: files,
            warnings,
            audit: self.audit.clone(),
            layers,
            tools: self.tools.clone(),
            parsers: cofferdam_wasm::BUILT_IN,
            is_staged: self.is_staged,
            reviewer: self.reviewer.clone(),
            drill: None,
        };
        cofferdam_supervisor::supervise(run, surroundings, show)
    }

    /// One without the other is nearly always a misspelt name.
    fn match_tools_to_roles(&self, policy: &cofferdam_policy::Policy) -> Result<(), String> {
        let no_role = self
            .tools
            .keys()
            .filter(|name| !self.built_in.contains(name) && !policy.roles.contains_key(*name));
        let no_tool = policy.roles.iter().filter(|(name, role)| {
            *name != MAIN && role.program().is_none() && !self.tools.contains_key(*name)
        });
        let faults: Vec<String> = no_role
            .map(|name| format!("the tool {name:?} has no role; add [roles.{name}] to the policy"))
            .chain(no_tool.map(|(name, _)| {
                format!("the role {name:?} has no tool; register one, or give it a command or a server")
            }))
            .collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("\n")) }
    }

    /// Fills in what Cofferdam knows of its own tools and of servers, and checks the whole.
    #[doc(hidden)]
    pub fn complete(&self, policy: &mut cofferdam_policy::Policy) -> Result<(), String> {
        let listed: Vec<String> = policy.main().tools().iter().map(|tool| tool.value.clone()).collect();
        for name in listed.into_iter().filter(|name| self.built_in.contains(name)) {
            let role = policy.roles.entry(name.clone()).or_default();
            if role.program().is_none() {
                declare(&name, role);
            }
        }
        for server in policy.roles.values_mut().filter(|role| role.server.is_some()) {
            server.limits.time.get_or_insert(SERVER_TIME);
        }
        policy.validate().map_err(|error| error.to_string())
    }
}

/// Every layer, or with `allow_degraded`, those that the machine has.
pub fn choose_layers(allow_degraded: bool) -> Result<Layers, String> {
    if allow_degraded {
        return Probe::run().map_err(|error| error.to_string())?.layers();
    }
    // The other layers fail by themselves if they are missing, but an old Landlock would not.
    match (cofferdam_sys::privilege::landlock_abi() as u32) < LEAST_LANDLOCK {
        true => Err(diagnose(Layers::ALL).unwrap_or("cannot use Landlock".into())),
        false => Ok(Layers::ALL),
    }
}
