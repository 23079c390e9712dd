//! The workers of functions in Python and JavaScript, which load their code ahead of their calls.
//! A spare is as fresh as any other worker: it has been given nothing, and serves one call.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use cofferdam_flow::Taint;
use cofferdam_policy::{Role, Tool};
use cofferdam_protocol::mcp::Offer;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::ToolCommand;
use tokio::sync::OnceCell;
use tokio::task::{JoinHandle, spawn_local};

use crate::Broker;
use crate::error::{BrokerError, cause};
use crate::tools::RunningTool;

/// For each role that has been used.
const SPARES: usize = 2;

const MAX_DESCRIPTION_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Scripts {
    spares: RefCell<HashMap<&'static str, VecDeque<Spare>>>,
    descriptions: RefCell<HashMap<&'static str, Rc<OnceCell<Offer>>>>,
}

struct Spare {
    /// As it was when the worker started.
    role: &'static Role,
    starting: JoinHandle<Result<RunningTool, BrokerError>>,
}

impl Broker {
    /// A worker for the role `name` that has loaded its code, or is doing so.
    pub(crate) async fn script_worker(
        &'static self,
        name: &'static str,
    ) -> Result<RunningTool, BrokerError> {
        let role = &self.policy().roles[name];
        if role.lasts_for_run() {
            return self.load_script(name).await;
        }
        let spare = {
            let mut all = self.scripts.spares.borrow_mut();
            let spares = all.entry(name).or_default();
            spares.retain(|spare| spare.role == role);
            let first = spares.pop_front();
            spares.resize_with(SPARES, || Spare {
                role,
                starting: spawn_local(self.load_script(name)),
            });
            first
        };
        if let Some(spare) = spare
            && let Ok(Ok(running)) = spare.starting.await
            && running.can_serve()
        {
            return Ok(running);
        }
        self.load_script(name).await
    }

    async fn load_script(&'static self, name: &'static str) -> Result<RunningTool, BrokerError> {
        let running = self.launch_tool(name).await?;
        let sent = running.worker.send(ToolCommand::Load).await;
        sent.map(|()| running).map_err(BrokerError::gone("tool"))
    }

    /// What the function says of itself. No role can write its code, so that needs no approval.
    pub(crate) async fn describe_script(
        &'static self,
        tool: &Tool<'static>,
    ) -> Result<Offer, Refusal> {
        let described = self
            .scripts
            .descriptions
            .borrow_mut()
            .entry(tool.role)
            .or_default()
            .clone();
        let describe = async || {
            let actor = self.enter_tool(tool.role, &Taint::default());
            let mut running = self.script_worker(tool.role).await?;
            let output = self
                .ask_tool(
                    &mut running,
                    tool,
                    *actor,
                    ToolCommand::Describe,
                    &async |_| (),
                )
                .await??;
            if output.size() > MAX_DESCRIPTION_BYTES {
                return Err(BrokerError::DescriptionTooLong(MAX_DESCRIPTION_BYTES).into());
            }
            let json = output.json.to_vec().map_err(cause)?;
            Ok(Offer {
                description: String::from_utf8_lossy(&json).into(),
                details: "{}".into(),
            })
        };
        described.get_or_try_init(describe).await.cloned()
    }
}
