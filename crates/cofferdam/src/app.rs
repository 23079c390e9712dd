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

use crate::launcher::PolicySource;
use crate::{AgentContext, Error, Launcher, Result, ToolContext, tools, workers};

/// A function that a worker runs, from JSON to JSON.
pub(crate) type Handler<Context> =
    Box<dyn FnOnce(Context, Vec<u8>) -> LocalBoxFuture<'static, Result<Vec<u8>>>>;

pub(crate) struct Tool {
    pub handler: Handler<ToolContext>,
    pub schema: fn() -> Value,
    pub needs: Needs,
    pub is_built_in: bool,
}

/// The functions that make up a split agent. Building one does nothing but register them.
#[must_use = "an App does nothing until it is run"]
pub struct App {
    policy: PolicySource,
    pub(crate) tools: BTreeMap<String, Tool>,
    pub(crate) agent: Option<Handler<AgentContext>>,
}

impl App {
    fn new(policy: PolicySource) -> Self {
        Self { policy, tools: tools::built_in(), agent: None }
    }

    /// An app under the policy in this file, which only the supervisor reads.
    pub fn with_policy_file(path: impl Into<PathBuf>) -> Self {
        Self::new(PolicySource::File(path.into()))
    }

    /// An app under the policy in this TOML text.
    pub fn with_policy(text: impl Into<String>) -> Self {
        Self::new(PolicySource::Text(text.into()))
    }

    /// Registers a tool, in place of any other of that name. Each call runs in a fresh worker under
    /// `[roles.NAME]`. The doc comment of the arguments' type is what a model is told about it.
    pub fn tool<Arguments, Output>(
        mut self,
        name: &str,
        tool: impl AsyncFnOnce(ToolContext, Arguments) -> Result<Output> + 'static,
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
        self.agent =
            Some(Box::new(|cx, _| async move { Ok(serde_json::to_vec(&agent(cx).await?)?) }.boxed_local()));
        self
    }

    /// The entry point. In a worker it never returns, so what follows it runs only in the
    /// supervisor: this is where to read arguments and settings.
    pub fn enter(self) -> Launcher {
        if let Some(part) = Part::current() {
            self.play(part);
        }
        let tools = self.tools.iter().map(|(name, tool)| (name.clone(), tool.needs)).collect();
        let built_in =
            self.tools.iter().filter(|(_, tool)| tool.is_built_in).map(|(name, _)| name.clone()).collect();
        Launcher::new(self.policy, tools, built_in)
    }

    /// Enters, runs the agent with the program's arguments as its task, and prints its answer.
    pub fn run(self) -> Result<()> {
        let launcher = self.enter();
        let words: Vec<_> =
            std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
        let text = match launcher.task(words.join(" ")).run()? {
            Value::Null => return Ok(()),
            Value::String(text) => text,
            other => format!("{other:#}"),
        };
        Ok(crate::console::print_answer(&text)?)
    }

    fn play(self, part: Part) -> ! {
        let code = match part {
            Part::Zygote => cofferdam_supervisor::zygote::main(Box::new(|job| workers::prepare(self, job))),
            Part::Broker => cofferdam_broker::main().map(|()| 0),
            Part::Helper => cofferdam_jail::helper::main().map(|()| 0),
            Part::Stub => Ok(cofferdam_supervisor::stub::main()),
        };
        cofferdam_sys::process::exit(code.unwrap_or(FAILED))
    }
}

/// Plays this process's part, if it has one.
pub fn divert(app: fn() -> App) {
    if let Some(part) = Part::current() {
        app().play(part);
    }
}

impl Tool {
    pub(crate) fn new<Arguments, Output>(
        tool: impl AsyncFnOnce(ToolContext, Arguments) -> Result<Output> + 'static,
        needs: Needs,
    ) -> Self
    where
        Arguments: DeserializeOwned + JsonSchema,
        Output: Serialize,
    {
        let handler: Handler<ToolContext> = Box::new(|cx, json| {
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
