//! Grants that the user adds while the run goes on. They come only from the supervisor.

use std::cell::Cell;
use std::convert::Infallible;

use cofferdam_ipc::{Channel, Never, channel};
use cofferdam_protocol::confinement::Sockets;
use cofferdam_protocol::event::Event;
use cofferdam_protocol::setup::{SetupError, failure};
use cofferdam_protocol::widen::{Listeners, Widening};
use cofferdam_protocol::worker::{Answer, ProgramCommand, ProgramRequest};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_local;

use crate::Broker;
use crate::error::{BrokerError, cause};
use crate::flow::Actor;
use crate::gateway::ProgramLinks;
use crate::worker::WorkerHandle;

type Init = WorkerHandle<ProgramCommand, ProgramRequest>;

/// The part of a widening that concerns the user's command.
struct ForCommand {
    sockets: Option<Sockets>,
    listeners: Listeners,
    reply_to: Answer<Result<(), SetupError>>,
}

pub struct Widenings {
    sender: UnboundedSender<ForCommand>,
    /// Until the user's command has started.
    receiver: Cell<Option<UnboundedReceiver<ForCommand>>>,
}

impl Default for Widenings {
    fn default() -> Self {
        let (sender, receiver) = unbounded_channel();
        Self {
            sender,
            receiver: Cell::new(Some(receiver)),
        }
    }
}

impl Broker {
    /// An agent's tools get it with their next call, and a command at once.
    pub(crate) async fn widen(&'static self, widening: Widening) {
        let Widening {
            grants,
            resolved_policy,
            marks,
            roots,
            sockets,
            listeners,
            replaces_rules,
            reply_to,
        } = widening;
        grants
            .into_iter()
            .for_each(|grant| self.record(Event::Widened { grant }));
        self.tracker.borrow_mut().add_marks(marks);
        self.roots.replace(roots);
        self.retire_dialer().await;
        self.replace_policy(resolved_policy).await;
        if replaces_rules {
            self.end_couriers().await;
        }
        // Either fails only when the run is ending.
        if self.runs_command {
            _ = self.widenings.sender.send(ForCommand {
                sockets,
                listeners,
                reply_to,
            });
        } else {
            _ = reply_to.offer(&Ok(()));
        }
    }

    /// Brings each widening to the user's command. `links` are for its gateway, if it has none yet.
    pub(crate) async fn widen_command(
        &'static self,
        actor: Actor,
        init: &Init,
        mut links: ProgramLinks,
        gateway: Channel<Listeners, Never>,
    ) -> Infallible {
        let mut receiver = self.widenings.receiver.take();
        while let Some(receiver) = &mut receiver
            && let Some(ForCommand {
                sockets,
                mut listeners,
                reply_to,
            }) = receiver.recv().await
        {
            self.add_labelled_trees(actor, actor.role);
            let connected = async {
                if let Some(sockets) = sockets {
                    init.send(ProgramCommand::LeaveResolver)
                        .await
                        .map_err(BrokerError::gone("command"))?;
                    let gateway = self
                        .prepare_gateway(actor.role, sockets, std::mem::take(&mut links))
                        .await?;
                    spawn_local(async move {
                        self.beside_gateway(&|| actor, &gateway, std::future::pending::<()>())
                            .await
                    });
                }
                if !listeners.published.is_empty() {
                    let (inbound, for_init) = channel().map_err(cause)?;
                    init.send(ProgramCommand::Publish(for_init))
                        .await
                        .map_err(BrokerError::gone("command"))?;
                    listeners.inbound = Some(inbound);
                }
                let has_any = listeners.cuts_connections
                    || !(listeners.inside.is_empty() && listeners.published.is_empty());
                has_any
                    .then(|| gateway.offer(&listeners))
                    .transpose()
                    .map(drop)
                    .map_err(cause)
            };
            let connected: Result<(), BrokerError> = connected.await;
            _ = reply_to.offer(&connected.map_err(|why| failure("connect the command", why)));
        }
        std::future::pending().await
    }
}
