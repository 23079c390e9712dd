//! Starting a run, in the process that has turned out to be the supervisor.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use cofferdam_jail::plan::{Needs, Surroundings};
use cofferdam_policy::{MAIN, Policy};
use cofferdam_protocol::broker::Outcome;
use cofferdam_protocol::jail::Layers;
use cofferdam_supervisor::layers::{LEAST_LANDLOCK, Probe};
use cofferdam_supervisor::load::{Loaded, load};
use cofferdam_supervisor::{Notice, Reviewer, Run, Task};
use serde::de::DeserializeOwned;

use crate::console::{Console, Detail};
use crate::{Error, Result, Review, Verdict};

#[derive(Clone)]
pub(crate) enum PolicySource {
    File(PathBuf),
    Text(String),
}

/// An [`App`](crate::App) that has been entered, and can be run any number of times.
#[derive(Clone)]
#[must_use = "nothing starts until it is run"]
pub struct Launcher {
    policy: PolicySource,
    tools: BTreeMap<String, Needs>,
    /// Those of them that the program has not replaced.
    built_in: Vec<String>,
    task: String,
    audit: Option<PathBuf>,
    allow_degraded: bool,
    is_staged: bool,
    reviewer: Option<Reviewer>,
}

/// A run whose policy has been read.
#[expect(missing_docs)]
pub struct Prepared {
    pub task: Task,
    pub loaded: Loaded,
    pub surroundings: Surroundings,
    pub layers: Layers,
    pub audit: Option<PathBuf>,
}

impl Launcher {
    pub(crate) fn new(policy: PolicySource, tools: BTreeMap<String, Needs>, built_in: Vec<String>) -> Self {
        Self {
            policy,
            tools,
            built_in,
            task: String::new(),
            audit: None,
            allow_degraded: false,
            is_staged: false,
            reviewer: None,
        }
    }

    /// Sets what [`AgentContext::task`](crate::AgentContext::task) returns.
    pub fn task(self, task: impl Into<String>) -> Self {
        Self { task: task.into(), ..self }
    }

    /// Uses the policy in this file instead.
    pub fn policy_file(self, path: impl Into<PathBuf>) -> Self {
        Self { policy: PolicySource::File(path.into()), ..self }
    }

    /// Uses the policy in this TOML text instead.
    pub fn policy(self, text: impl Into<String>) -> Self {
        Self { policy: PolicySource::Text(text.into()), ..self }
    }

    /// Adds the audit log to this file, and not to the state directory.
    pub fn audit(self, path: impl Into<PathBuf>) -> Self {
        Self { audit: Some(path.into()), ..self }
    }

    /// Goes on where the machine lacks a layer, and lists what is lost.
    pub fn allow_degraded(self) -> Self {
        Self { allow_degraded: true, ..self }
    }

    /// Has the tools' writes land in a stage, for `cofferdam changes` to show and apply.
    pub fn stage(self) -> Self {
        Self { is_staged: true, ..self }
    }

    /// Puts held actions to `reviewer`, one at a time, in place of the prompt at the terminal. It
    /// runs on a thread of the supervisor's, and may block until the review times out.
    pub fn reviewer(self, reviewer: impl Fn(&Review) -> Verdict + Send + Sync + 'static) -> Self {
        Self { reviewer: Some(crate::review::adapt(reviewer)), ..self }
    }

    /// Runs the agent, and returns its answer. Decisions are shown on standard error as they are
    /// made. This blocks, so call it outside any async runtime.
    pub fn run<Answer: DeserializeOwned>(&self) -> Result<Answer> {
        if tokio::runtime::Handle::try_current().is_ok() {
            return Err(Error::new(
                "an App cannot be run from inside an async runtime; use a plain fn main, or spawn a thread",
            ));
        }
        let surroundings = Surroundings::discover().map_err(Error::new)?;
        let layers = choose_layers(self.allow_degraded).map_err(Error::new)?;
        let loaded = match &self.policy {
            PolicySource::File(path) => {
                load(std::slice::from_ref(path), &surroundings, layers).map_err(Error::new)?
            }
            PolicySource::Text(text) => {
                Loaded { policy: Policy::parse("the policy", text.as_bytes())?, ..Loaded::default() }
            }
        };
        let prepared = Prepared {
            task: Task::Agent(self.task.clone()),
            loaded,
            surroundings,
            layers,
            audit: self.audit.clone(),
        };
        let console = Console::new(Detail::Everything);
        match self.supervise(prepared, Rc::new(move |notice| console.show(notice))).map_err(Error::new)? {
            Outcome::Answer(json) => Ok(serde_json::from_slice(&json.to_vec()?)?),
            other => Err(Error::new(other.summary())),
        }
    }

    /// Checks a prepared run's policy, and carries it out.
    #[doc(hidden)]
    pub fn supervise(&self, prepared: Prepared, show: Rc<dyn Fn(Notice)>) -> Result<Outcome, String> {
        let Prepared { task, loaded: Loaded { mut policy, files, warnings }, surroundings, layers, audit } =
            prepared;
        warnings.into_iter().for_each(|warning| show(Notice::Warning(warning)));
        self.complete(&mut policy)?;
        match task {
            Task::Agent(_) => {
                let has_key =
                    policy.model.as_ref().is_some_and(|model| surroundings.variable(&model.key).is_some());
                policy.grant_model(has_key)?;
                // The key is now a secret, which no role may be passed as a variable.
                policy.validate().map_err(|error| error.to_string())?;
            }
            _ => policy.leave_model_to_program(),
        }
        let run = Run {
            task,
            policy,
            policy_files: files,
            audit,
            layers,
            tools: self.tools.clone(),
            parsers: cofferdam_wasm::BUILT_IN,
            is_staged: self.is_staged,
            reviewer: self.reviewer.clone(),
        };
        cofferdam_supervisor::supervise(run, surroundings, show)
    }

    /// Gives an empty role to each tool that is listed without one, and checks the whole.
    #[doc(hidden)]
    pub fn complete(&self, policy: &mut Policy) -> Result<(), String> {
        let listed: Vec<String> = policy.main().tools().iter().map(|tool| tool.value.clone()).collect();
        for name in listed.into_iter().filter(|name| name != MAIN && self.tools.contains_key(name)) {
            let role = policy.roles.entry(name.clone()).or_default();
            if self.built_in.contains(&name) && role.command.is_none() {
                crate::tools::declare(&name, role);
            }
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
        true => {
            Err(cofferdam_supervisor::layers::diagnose(Layers::ALL).unwrap_or("cannot use Landlock".into()))
        }
        false => Ok(Layers::ALL),
    }
}
