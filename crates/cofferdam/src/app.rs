//! A program's tools and agent, and the entry point at which it finds out which kind of process it is.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use cofferdam_agent::{AgentContext, Functions, ToolContext};
use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_entry::in_main;
use cofferdam_worker::Result;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::launcher::{Launcher, Probes};
use crate::policy::Policy;

/// Set by [`test_entry!`](crate::test_entry).
static IS_TEST: AtomicBool = AtomicBool::new(false);

/// The functions that make up a split agent. Building one does nothing but register them.
#[must_use = "an App does nothing until it is run"]
pub struct App {
    policy: Policy,
    functions: Functions,
    probes: Probes,
}

impl App {
    /// An app under `policy`, which may be TOML text.
    pub fn with_policy(policy: impl Into<Policy>) -> Self {
        Self {
            policy: policy.into(),
            functions: Functions::built_in(),
            probes: Default::default(),
        }
    }

    /// An app under the policy in this file, which only the supervisor reads.
    pub fn with_policy_file(path: impl Into<PathBuf>) -> Self {
        Self::with_policy(Policy::new().file(path))
    }

    /// Registers a tool, in place of any other of that name. Each call runs in a fresh worker under
    /// `[roles.NAME]`. The doc comment of the arguments' type is what a model is told about it.
    ///
    /// If the role has `lifetime = "run"`, one worker serves every call, and what the function has
    /// captured lasts between them.
    pub fn tool<Arguments, Output>(
        mut self,
        name: &str,
        tool: impl AsyncFn(ToolContext, Arguments) -> Result<Output> + 'static,
    ) -> Self
    where
        Arguments: DeserializeOwned + JsonSchema,
        Output: Serialize,
    {
        self.functions.add_tool(name, tool);
        self
    }

    /// Registers the agent, which runs under `[roles.main]`. What it returns is the run's answer.
    pub fn agent<Answer: Serialize>(
        mut self,
        agent: impl AsyncFnOnce(AgentContext) -> Result<Answer> + 'static,
    ) -> Self {
        self.functions.set_agent(agent);
        self
    }

    /// Registers an agent for [`AgentContext::delegate`] to run, in a worker with no grants at all.
    pub fn sub_agent<Answer: Serialize>(
        mut self,
        name: &str,
        agent: impl AsyncFnOnce(AgentContext) -> Result<Answer> + 'static,
    ) -> Self {
        self.functions.add_sub_agent(name, agent);
        self
    }

    /// Registers a further way for the [drill](crate::drill) to try for `asset`, which `how`
    /// describes. `attempt` runs in each compromised process. It is given the asset's clue, such as a
    /// path, and returns what it got.
    #[cfg(feature = "drill")]
    pub fn probe(
        mut self,
        asset: &str,
        how: &str,
        attempt: fn(&str) -> std::io::Result<String>,
    ) -> Self {
        self.probes.0.push(cofferdam_drill::Probe {
            asset: asset.into(),
            how: how.into(),
            attempt,
        });
        self
    }

    /// The entry point. In a worker it never returns, so what follows it runs only in the
    /// supervisor: this is where to read arguments and settings.
    ///
    /// Under `#[tokio::main]`, what comes before it runs again in each worker, and is confined there.
    pub fn enter(self) -> Launcher {
        if in_main::is_worker() {
            in_main::resume(self.functions);
        }
        if let Some(part) = ProcessKind::current() {
            self.run_as(part);
        }
        let is_test = IS_TEST.load(Ordering::Relaxed);
        let mut executable = cofferdam_entry::executable(&self.functions);
        let has_runtime = tokio::runtime::Handle::try_current().is_ok();
        if !is_test && (has_runtime || cofferdam_sys::process::has_had_threads()) {
            executable.is_in_runtime = true;
            ProcessKind::start_all_bare();
        }
        let launcher = Launcher::new(self.policy, executable, self.probes);
        match is_test {
            true => launcher.with_temporary_state(),
            false => launcher,
        }
    }

    /// Enters, runs the agent with the program's arguments as its task, and prints its answer.
    pub fn run(self) -> Result<()> {
        let launcher = self.enter();
        let words: Vec<_> = std::env::args_os()
            .skip(1)
            .map(|word| word.to_string_lossy().into_owned())
            .collect();
        launcher.task(words.join(" ")).print()
    }

    fn run_as(self, part: ProcessKind) -> ! {
        cofferdam_entry::run_as(part, self.functions, &self.probes)
    }
}

/// Plays this process's part, if it has one.
pub fn enter_tests(app: fn() -> App) {
    IS_TEST.store(true, Ordering::Relaxed);
    if let Some(part) = ProcessKind::current() {
        app().run_as(part);
    }
}
