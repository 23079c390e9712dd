//! The tools and agents that a program has registered, and the worker that runs each.

use std::collections::BTreeMap;
use std::io;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cofferdam_policy::built_in_tools::BUILT_IN_TOOLS;
use cofferdam_protocol::confinement::{Admission, Needs};
use cofferdam_protocol::conversation::ClientRequest;
use cofferdam_protocol::job::Function;
use cofferdam_protocol::worker::{AgentRequest, ToolRequest};
use cofferdam_worker::{Error, Result};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::agent::{self, AgentContext, AgentHandler, Schema};
use crate::handler::schema;
#[cfg(feature = "mcp")]
use crate::mcp::client::{self, Location};
use crate::service::{self, ToolHandler};
use crate::tool::ToolContext;
use crate::tools::{documents, files, shell};
use crate::{log, script, sdk};

/// A worker's whole life, given its channel to the broker, and its resolver's socket if no gateway has that.
pub type Serve =
    Box<dyn FnOnce(OwnedFd, Option<UdpSocket>) -> LocalBoxFuture<'static, io::Result<()>>>;

/// Why this program cannot run the function that a worker was started for.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs)]
pub enum NoFunction {
    #[error("{0} is a command, which only a shell can call")]
    Tool(String),
    #[error("this program has registered no agent")]
    Agent,
    #[error("this program has no sub-agent {0:?}")]
    SubAgent(String),
    #[error("this program was built without cofferdam's feature \"mcp\"")]
    Mcp,
}

/// A registered tool.
pub struct Tool {
    handler: ToolHandler,
    schema: Schema,
    /// What its worker needs besides its grants.
    pub needs: Needs,
    /// It is Cofferdam's own, and the program has not replaced it.
    pub is_built_in: bool,
}

/// All that a program has registered.
pub struct Functions {
    tools: BTreeMap<String, Tool>,
    agent: Option<AgentHandler>,
    sub_agents: BTreeMap<String, AgentHandler>,
}

impl Functions {
    /// Only the built-in tools.
    pub fn built_in() -> Self {
        let tools = [
            Tool::new(shell::shell, Needs::Programs),
            Tool::new(files::read_file, Needs::Nothing),
            Tool::new(files::write_file, Needs::Nothing),
            Tool::new(files::edit_file, Needs::Nothing),
            Tool::new(documents::read_document, Needs::Nothing),
            Tool::new(documents::fetch, Needs::Nothing),
        ];
        let tools = tools.map(|tool| Tool {
            is_built_in: true,
            ..tool
        });
        let tools = BUILT_IN_TOOLS
            .map(String::from)
            .into_iter()
            .zip(tools)
            .collect();
        Self {
            tools,
            agent: None,
            sub_agents: BTreeMap::new(),
        }
    }

    /// The tools, by name.
    pub fn tools(&self) -> &BTreeMap<String, Tool> {
        &self.tools
    }

    pub(crate) fn schemas(&self) -> BTreeMap<String, Schema> {
        let tools = self.tools.iter();
        tools
            .map(|(name, tool)| (name.clone(), tool.schema))
            .collect()
    }

    /// Registers a tool, in place of any other of that name.
    pub fn add_tool<Arguments: DeserializeOwned + JsonSchema, Output: Serialize>(
        &mut self,
        name: &str,
        tool: impl AsyncFn(ToolContext, Arguments) -> Result<Output> + 'static,
    ) {
        self.tools
            .insert(name.into(), Tool::new(tool, Needs::Programs));
    }

    /// Registers the agent.
    pub fn set_agent<Answer: Serialize>(
        &mut self,
        agent: impl AsyncFnOnce(AgentContext) -> Result<Answer> + 'static,
    ) {
        self.agent = Some(agent_handler(agent));
    }

    /// Registers a sub-agent.
    pub fn add_sub_agent<Answer: Serialize>(
        &mut self,
        name: &str,
        agent: impl AsyncFnOnce(AgentContext) -> Result<Answer> + 'static,
    ) {
        self.sub_agents.insert(name.into(), agent_handler(agent));
    }

    /// The work of the worker for `function`. `log` says which `tracing` events it passes on.
    pub fn prepare(
        mut self,
        function: Function,
        log: String,
        admission: Option<Admission>,
    ) -> Result<Serve, NoFunction> {
        let handler = match function {
            Function::Script(tool, fork_server) => {
                return Ok(serve_tool(log, async move |broker| {
                    script::serve(broker, &tool, fork_server.zip(admission))
                }));
            }
            Function::Client { input, output } => {
                return Ok(Box::new(|broker, _| {
                    Box::pin(async move {
                        log::install(&broker, &log, ClientRequest::Log)?;
                        sdk::serve_application(broker, input.0, output.0).await
                    })
                }));
            }
            Function::Tool(name) => {
                let tool = self.tools.remove(&name).ok_or(NoFunction::Tool(name))?;
                return Ok(serve_tool(log, |broker| {
                    service::serve(broker, tool.handler)
                }));
            }
            Function::Agent => self.agent.take().ok_or(NoFunction::Agent)?,
            Function::SubAgent(name) => self
                .sub_agents
                .remove(&name)
                .ok_or(NoFunction::SubAgent(name))?,
            #[cfg(feature = "mcp")]
            Function::Server(command) => {
                return Ok(serve_tool(log, |broker| {
                    client::serve(broker, Location::Program(command))
                }));
            }
            #[cfg(feature = "mcp")]
            Function::Remote(remote) => {
                return Ok(serve_tool(log, |broker| {
                    client::serve(broker, Location::Remote(remote))
                }));
            }
            #[cfg(feature = "mcp")]
            Function::Mcp { input, output } => {
                agent_handler(async |cx| crate::mcp::server::serve(cx, input.0, output.0).await)
            }

            #[cfg(not(feature = "mcp"))]
            Function::Server(_) | Function::Remote(_) | Function::Mcp { .. } => {
                return Err(NoFunction::Mcp);
            }
        };
        let schemas = self.schemas();
        Ok(Box::new(|broker, _| {
            Box::pin(async move {
                log::install(&broker, &log, AgentRequest::Log)?;
                agent::serve(broker, handler, schemas).await
            })
        }))
    }
}

fn serve_tool<Work: Future<Output = io::Result<()>>>(
    log: String,
    serve: impl FnOnce(OwnedFd) -> Work + 'static,
) -> Serve {
    Box::new(|broker, resolver| {
        Box::pin(async move {
            log::install(&broker, &log, ToolRequest::Log)?;
            if let Some(resolver) = resolver {
                service::refuse_names(resolver, &broker)?;
            }
            serve(broker).await
        })
    })
}

fn agent_handler<Answer: Serialize>(
    agent: impl AsyncFnOnce(AgentContext) -> Result<Answer> + 'static,
) -> AgentHandler {
    Box::new(|cx| async move { Ok(serde_json::to_vec(&agent(cx).await?)?) }.boxed_local())
}

impl Tool {
    fn new<Arguments, Output>(
        tool: impl AsyncFn(ToolContext, Arguments) -> Result<Output> + 'static,
        needs: Needs,
    ) -> Self
    where
        Arguments: DeserializeOwned + JsonSchema,
        Output: Serialize,
    {
        let tool = Rc::new(tool);
        let handler: ToolHandler = Box::new(move |cx, json| {
            let tool = tool.clone();
            async move {
                let arguments = serde_json::from_slice(&json)
                    .map_err(|error| Error::new(format!("the arguments are not valid: {error}")))?;
                Ok(serde_json::to_vec(&tool(cx, arguments).await?)?)
            }
            .boxed_local()
        });
        Self {
            handler,
            schema: schema::<Arguments>,
            needs,
            is_built_in: false,
        }
    }
}
