//! What process 1 of a worker that runs programs may ask.

use std::cell::Cell;
use std::time::Duration;

use cofferdam_ipc::{AsyncChannel, channel};
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::command::{
    CallerReply, CallerRequest, Control, Ending, Invocation, Status,
};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::worker::{ProgramCommand, ProgramRequest};
use tokio::time::timeout;

use crate::decision::Allowed;
use crate::error::{BrokerError, Disconnect, cause};
use crate::flow::Actor;
use crate::gateway::ProgramLinks;
use crate::{Broker, answer};

/// How long a program that is out of time has to tidy up after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

pub const SIGINT: i32 = 2;
pub const SIGTERM: i32 = 15;
const SIGCONT: i32 = 18;

pub type Caller = AsyncChannel<CallerReply, CallerRequest>;

impl Broker {
    /// Runs the user's own command, which needs no decision.
    pub(crate) async fn run_main(
        &'static self,
        actor: Actor,
        caller: &Caller,
    ) -> Result<Ending, BrokerError> {
        self.run_program(actor, Worker::Main, caller, None).await
    }

    pub(crate) async fn run_command_role(
        &'static self,
        actor: Actor,
        invocation: Allowed<Invocation>,
        stub: &Caller,
        early: Option<Control>,
    ) -> Result<Ending, BrokerError> {
        self.run_program(
            actor,
            Worker::Command(invocation.into_action()),
            stub,
            early,
        )
        .await
    }

    /// Runs a program as `actor`, for as long as `caller` stays. `early` is what it has said already.
    async fn run_program(
        &'static self,
        actor: Actor,
        worker: Worker,
        caller: &Caller,
        early: Option<Control>,
    ) -> Result<Ending, BrokerError> {
        let role = actor.role;
        let granted = &self.policy().roles[role];
        let is_main = matches!(worker, Worker::Main);
        let (mut init, endpoints) = self
            .launch::<ProgramCommand, ProgramRequest>(worker, role)
            .await?;
        let publishing = (!granted.grants.publish.is_empty())
            .then(channel)
            .transpose()
            .map_err(cause)?;
        let (inbound, publish) = publishing.unzip();
        let (to_gateway, later) = channel().map_err(cause)?;
        let mut links = ProgramLinks {
            inbound,
            later: is_main.then_some(later),
        };
        let links_now = endpoints
            .network
            .as_ref()
            .map(|_| std::mem::take(&mut links));
        let services = self
            .services(role, endpoints, links_now.unwrap_or_default())
            .await?;
        init.limit_time(granted.limits.time);

        let controls = async {
            if let Some(inbound) = publish {
                init.send(ProgramCommand::Publish(inbound)).await?;
            }
            if let Some(control) = early {
                init.send(ProgramCommand::Control(control)).await?;
            }
            while let Ok(CallerRequest::Control(control)) = caller.receive().await {
                init.send(ProgramCommand::Control(control)).await?;
            }
            Ok(())
        };
        let was_interrupted = Cell::new(false);
        let requests = init.serve(async |request| {
            match request {
                ProgramRequest::Stopped { wants_terminal } => {
                    _ = caller.offer(&CallerReply::Stopped { wants_terminal })
                }
                ProgramRequest::WantsLine(is_wanted) => {
                    _ = caller.offer(&CallerReply::WantsLine(is_wanted))
                }
                ProgramRequest::Interrupted => was_interrupted.set(true),
                ProgramRequest::Resolve(host) => _ = self.decide_name(role, &host),
                ProgramRequest::Missed(path, access) if is_main => {
                    self.tell(BrokerRequest::Missed(path, access))
                }
                ProgramRequest::NotTraced if is_main => self.warn(Warning::NotTraced),
                ProgramRequest::Denials(reply_to) if is_main => {
                    _ = reply_to.offer(&self.untold.take())
                }
                ProgramRequest::Withheld(clue, reply_to) if is_main => {
                    answer(reply_to, self.withheld(clue)).await
                }
                ProgramRequest::Missed(..)
                | ProgramRequest::NotTraced
                | ProgramRequest::Denials(_)
                | ProgramRequest::Withheld(..) => {}
                ProgramRequest::Reached(limit) => self.record(Event::Reached {
                    role: role.into(),
                    limit,
                }),
                ProgramRequest::Failed(why) => return Some(why),
            }
            None
        });
        let running = async {
            let gone = tokio::select! {
                biased;
                served = requests => Some(served.map_or_else(Ok, |why| Err(BrokerError::VirtualMachine(why)))?),
                gone = controls => gone.err(),
                never = self.widen_command(actor, &init, links, to_gateway), if is_main => match never {},
            };
            // A monitor passes on its program's death as an exit code.
            if let Some(Disconnect::Ended(
                ending @ Ending {
                    status: Status::Signal(_),
                    limit: None,
                },
            )) = gone
                && granted.is_in_vm()
            {
                return Err(BrokerError::VirtualMachine(format!("its monitor {ending}")));
            }
            if let Some(Disconnect::Overdue(_)) = gone {
                let asked_to_end = async {
                    for signal in [SIGTERM, SIGCONT] {
                        _ = init
                            .send(ProgramCommand::Control(Control::Signal(signal)))
                            .await;
                    }
                    init.ended().await
                };
                _ = timeout(GRACE, asked_to_end).await;
            }
            let mut ending = gone.ok_or(BrokerError::CallerGone)?.ending();
            let interrupted = Status::Signal(SIGINT as u8);
            if was_interrupted.get() && ending.status.code() == interrupted.code() {
                ending.status = interrupted;
            }
            Ok(ending)
        };
        services.during(&|| actor, running).await
    }
}
