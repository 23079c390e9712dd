//! A program's tools and agent, and the entry point at which it finds out which part it plays.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cofferdam_jail::part::Part;
use cofferdam_jail::plan::Needs;
use cofferdam_protocol::command::FAILED;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{AgentContext, Error, Launcher, Policy, Result, ToolContext, tools, workers};

type Json = LocalBoxFuture<'static, Result<Vec<u8>>>;
pub(crate) type AgentHandler = Box<dyn FnOnce(AgentContext) -> Json>;
pub(crate) type ToolHandler = Box<dyn Fn(ToolContext, Vec<u8>) -> Json>;

pub(crate) struct Tool {
    pub handler: ToolHandler,
    pub schema: fn() -> Value,
    pub needs: Needs,
    pub is_built_in: bool,
}

/// The functions that make up a split agent. Building one does nothing but register them.
#[must_use = "an App does nothing until it is run"]
pub struct App {
    policy: Policy,
    pub(crate) tools: BTreeMap<String, Tool>,
    pub(crate) agent: Option<AgentHandler>,
    pub(crate) sub_agents: BTreeMap<String, AgentHandler>,
    pub(crate) probes: Vec<cofferdam_drill::Probe>,
}

impl App {
    /// An app under `policy`, which may be TOML text.
    pub fn with_policy(policy: impl Into<Policy>) -> Self {
        Self {
            policy: policy.into(),
            tools: tools::built_in(),
            agent: None,
            sub_agents: BTreeMap::new(),
            probes: Vec::new(),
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
        self.tools.insert(name.into(), Tool::new(tool, Needs::Programs));
        self
    }

    /// Registers the agent, which runs under `[roles.main]`. What it returns is the run's answer.
    pub fn agent<Answer: Serialize>(
        mut self,
        agent: impl AsyncFnOnce(AgentContext) -> Result<Answer> + 'static,
    ) -> Self {
        self.agent = Some(agent_handler(agent));
        self
    }

    /// Registers an agent for [`AgentContext::delegate`] to run, in a worker with no grants at all.
    pub fn sub_agent<Answer: Serialize>(
        mut self,
        name: &str,
        agent: impl AsyncFnOnce(AgentContext) -> Result<Answer> + 'static,
    ) -> Self {
        self.sub_agents.insert(name.into(), agent_handler(agent));
        self
    }

    /// Registers a further way for the [drill](crate::drill) to try for `asset`, which `how`
    /// describes. `attempt` runs in each compromised process. It is given the asset's clue, such as a
    /// path, and returns what it got.
    pub fn probe(mut self, asset: &str, how: &str, attempt: fn(&str) -> std::io::Result<String>) -> Self {
        self.probes.push(cofferdam_drill::Probe { asset: asset.into(), how: how.into(), attempt });
        self
    }

    /// The entry point. In a worker it never returns, so what follows it runs only in the
    /// supervisor: this is where to read arguments and settings.
    pub fn enter(self) -> Launcher {
        if let Some(part) = Part::current() {
            self.play(part);
        }
        self.launcher()
    }

    fn launcher(self) -> Launcher {
        let tools = self.tools.iter().map(|(name, tool)| (name.clone(), tool.needs)).collect();
        let built_in = self.tools.into_iter().filter(|(_, tool)| tool.is_built_in).map(|(name, _)| name);
        Launcher::new(self.policy, tools, built_in.collect(), self.probes)
    }

    /// Enters, runs the agent with the program's arguments as its task, and prints its answer.
    pub fn run(self) -> Result<()> {
        let launcher = self.enter();
        let words: Vec<_> =
            std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
        launcher.task(words.join(" ")).print()
    }

    pub(crate) fn play(self, part: Part) -> ! {
        let code = match part {
            Part::Zygote => cofferdam_supervisor::zygote::main(Box::new(|job, takeover, facilities| {
                workers::prepare(self, job, takeover, facilities)
            })),
            Part::Broker => cofferdam_broker::main(|supervisor, charter| {
                cofferdam_drill::take_over_broker(supervisor, charter, &self.probes)
            })
            .map(|()| 0),
            Part::Helper => cofferdam_jail::helper::main(|takeover| {
                _ = cofferdam_drill::take_over_helper(takeover, &self.probes)
            })
            .map(|()| 0),
            Part::Guest => {
                let probes = self.probes.clone();
                let intrude = move |kind: &str, channel, takeover| {
                    cofferdam_drill::take_over(kind, channel, takeover, &probes)
                };
                Ok(cofferdam_vm::guest::main(|| self.play(Part::Zygote), intrude))
            }
            Part::Trial => cofferdam_drill::supervise_trial(&self.probes).map(|()| 0),
            Part::Supervisor => Ok(crate::sandbox::supervise(self.launcher())),
            Part::Stub => Ok(cofferdam_stdio::stub::main()),
        };
        cofferdam_sys::process::exit(code.unwrap_or(FAILED))
    }
}

pub(crate) fn agent_handler<Answer: Serialize>(
    agent: impl AsyncFnOnce(AgentContext) -> Result<Answer> + 'static,
) -> AgentHandler {
    Box::new(|cx| async move { Ok(serde_json::to_vec(&agent(cx).await?)?) }.boxed_local())
}

/// Plays this process's part, if it has one.
pub fn divert(app: fn() -> App) {
    if let Some(part) = Part::current() {
        app().play(part);
    }
}

impl Tool {
    pub(crate) fn new<Arguments, Output>(
        tool: impl AsyncFn(ToolContext, Arguments) -> Result<Output> + 'static,
        needs: Needs,
    ) -> Self
    where
        Arguments: DeserializeOwned + JsonSchema,
        Output: Serialize,
    {
        let tool = std::rc::Rc::new(tool);
        let handler: ToolHandler = Box::new(move |cx, json| {
            let tool = tool.clone();
            async move {
                let arguments = serde_json::from_slice(&json)
                    .map_err(|error| Error::new(format!("the arguments are not valid: {error}")))?;
                Ok(serde_json::to_vec(&tool(cx, arguments).await?)?)
            }
            .boxed_local()
        });
        Self { handler, schema: schema::<Arguments>, needs, is_built_in: false }
    }
}

/// Not every model follows references, so everything is spelled out in place.
pub(crate) fn schema<Arguments: JsonSchema>() -> Value {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.into_generator().into_root_schema_for::<Arguments>().into()
}
