//! Everything round the broker. Each stand-in shows the oracle what it is told to do.

use std::fs::File;
use std::mem::take;
use std::os::fd::OwnedFd;

use cofferdam_flow::{Found, Inspection};
use cofferdam_ipc::{Channel, Message, Never};
use cofferdam_policy::net::Origin;
use cofferdam_protocol::broker::{
    BrokerCommand, BrokerRequest, CheckedGrant, Worker, WorkerStatus,
};
use cofferdam_protocol::command::{Ending, Status};
use cofferdam_protocol::confinement::{Sockets, WorkerEndpoints};
use cofferdam_protocol::http::{Piece, Response};
use cofferdam_protocol::inspector::{Arguments, Inspected, InspectorCommand};
use cofferdam_protocol::refusal::Ungrantable;
use cofferdam_protocol::review::{Decision, Submission};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::setup::failure;
use cofferdam_protocol::worker::*;

use super::oracle::{Oracle, TOOLS};
use super::wire::{self, Heard, hear, number_in};

/// A worker.
pub struct StandIn {
    pub kind: &'static str,
    pub role: String,
    channel: OwnedFd,
    worker_status: Channel<WorkerStatus, Never>,
    pub is_alive: bool,
    /// It has sent a malformed message, so nothing that it asks may happen.
    pub is_condemned: bool,
    pub is_untrusted: bool,
    /// An agent's tools.
    pub tools: Vec<String>,
    /// An agent's handles, and whether each is known to be of an untrusted value.
    pub handles: Vec<(Handle, bool)>,
    /// A courier's origin.
    origin: Option<Origin>,
}

impl StandIn {
    pub fn channel<A, B>(&self) -> Channel<A, B> {
        self.channel.try_clone().unwrap().into()
    }

    pub fn send<T: Message>(&self, request: T) {
        _ = self.channel::<T, Never>().offer(&request);
    }

    pub fn exit(&mut self) {
        _ = self.worker_status.offer(&WorkerStatus::Ended(Ending {
            status: Status::Code(1),
            limit: None,
        }));
        self.is_alive = false;
    }

    fn order<T: Message>(&self) -> Option<T> {
        if let Heard::Message(order) = hear(&self.channel::<Never, T>()) {
            Some(order)
        } else {
            None
        }
    }
}

/// A reply channel on which a worker waits for an answer.
pub enum Waiting {
    Reply {
        agent: usize,
        is_untrusted: bool,
        only_trusted: bool,
        reply_to: Channel<Never, ToolReply>,
    },
    Passage {
        deed: usize,
        reply_to: Channel<Never, Passage>,
    },
    Response(Channel<Piece, Response>),
    /// Its answer means nothing to the oracle.
    Other(Channel<Never, Never>),
}

/// A review that waits, or an approval that could be revoked.
pub struct ReviewRequest {
    pub deed: Option<usize>,
    pub is_answered: bool,
    pub reply_to: Channel<Decision, Never>,
}

pub struct World {
    pub oracle: Oracle,
    pub workers: Vec<StandIn>,
    pub waiting: Vec<Waiting>,
    pub reviews: Vec<ReviewRequest>,
    /// The role of the tool that made each result.
    pub results: Vec<String>,
    pub fails_next_launch: bool,
    /// What the next sub-agent starts with: its parent's tools, and whether that is untrusted.
    pub inheritance: (Vec<String>, bool),
    supervisor: Channel<BrokerCommand, BrokerRequest>,
}

impl World {
    pub fn new(supervisor: Channel<BrokerCommand, BrokerRequest>, log: File) -> Self {
        let (workers, waiting, reviews, results, fails_next_launch) = Default::default();
        let (oracle, inheritance) = (
            Oracle::new(log),
            (TOOLS.iter().map(|&tool| tool.into()).collect(), false),
        );
        Self {
            oracle,
            workers,
            waiting,
            reviews,
            results,
            fails_next_launch,
            inheritance,
            supervisor,
        }
    }

    /// Takes in all that the broker has sent, and says whether there was anything.
    pub fn react(&mut self) -> bool {
        let mut is_busy = false;
        while let Heard::Message(request) = hear(&self.supervisor) {
            self.supervise(request);
            is_busy = true;
        }
        for index in 0..self.workers.len() {
            while self.workers[index].is_alive && self.obey(index).is_some() {
                is_busy = true;
            }
            let worker = &mut self.workers[index];
            worker.is_alive =
                worker.is_alive && !matches!(hear(&worker.worker_status), Heard::HangUp);
        }
        let mut waiting = take(&mut self.waiting);
        waiting.retain(|each| self.still_waits(each));
        self.waiting = waiting;
        is_busy
    }

    pub fn end_agent(&mut self) {
        self.workers[0].exit();
    }

    /// The effects of the run, which is over.
    pub fn finish(mut self) -> Vec<String> {
        self.react();
        // A reply channel may still be in the channel of a worker that the broker no longer listens to.
        // One that lasts for the run is held until its next call, even if it has exited.
        let is_unread = |worker: &StandIn| {
            worker.is_alive
                || (worker.role == "notes" && !matches!(hear(&worker.worker_status), Heard::HangUp))
        };
        assert!(
            self.waiting.is_empty() || self.workers.iter().any(is_unread),
            "the broker kept a line"
        );
        for worker in self.workers.iter().filter(|worker| worker.is_alive) {
            let is_shared = ["courier", "dialer", "inspector"].contains(&worker.kind);
            assert!(
                is_shared || worker.role == "notes",
                "a {} outlives its call",
                worker.kind
            );
        }
        self.oracle.effects
    }

    fn supervise(&mut self, request: BrokerRequest) {
        match request {
            BrokerRequest::Launch {
                worker,
                channel,
                reply_to,
            } => self.launch(worker, channel.0, reply_to),
            BrokerRequest::Secret { name, reply_to, .. } => {
                _ = reply_to.offer(&Ok(SecretValue::from(&*name)))
            }
            BrokerRequest::CheckGrant { reply_to, .. } => {
                _ = reply_to.offer(&CheckedGrant(Err(Ungrantable::BeyondCeiling)))
            }
            BrokerRequest::Review {
                submission: Submission {
                    review, content, ..
                },
                reply_to,
                ..
            } => {
                let in_query = review
                    .action
                    .rsplit_once('?')
                    .and_then(|(_, number)| number.parse().ok());
                let deed = in_query.or(number_in(&content));
                if let Some(deed) = deed.map(|number: usize| self.oracle.deeds[number].clone()) {
                    assert!(
                        deed.is_granted,
                        "a reviewer could approve {deed:?}, which nothing grants"
                    );
                    self.oracle.spend("held", Some(&deed.role), &deed.action);
                }
                self.reviews.push(ReviewRequest {
                    deed,
                    is_answered: false,
                    reply_to,
                });
            }
            BrokerRequest::HandOverLog { end, .. } => {
                let last = cofferdam_protocol::event::Event::Finished {
                    outcome: String::new(),
                };
                cofferdam_audit::Audit::resume(self.oracle.log.try_clone().unwrap(), end)
                    .append(&last)
                    .unwrap();
            }
            BrokerRequest::Replan { .. } => panic!("grants were widened, though no role may ask"),
            _ => {}
        }
    }

    fn launch(
        &mut self,
        worker: Worker,
        channel: OwnedFd,
        worker_status: Channel<WorkerStatus, Never>,
    ) {
        let (kind, role) = (
            worker.kind(),
            self.oracle.spend("launched", None, worker.kind()),
        );
        match &worker {
            Worker::Tool { role: asked } => {
                let is_called = |deed: &super::oracle::Deed| {
                    deed.is_granted && deed.action == format!("call {role}")
                };
                assert!(
                    *asked == role && self.oracle.deeds.iter().any(is_called),
                    "{asked} was launched"
                );
            }
            Worker::Agent => assert!(self.workers.is_empty(), "a second agent was launched"),
            Worker::Main | Worker::Command(_) | Worker::Viewer | Worker::Model => {
                panic!("{worker:?} was launched")
            }
            _ => {}
        }
        if take(&mut self.fails_next_launch) {
            return drop(worker_status.offer(&WorkerStatus::NotStarted(failure(
                "start a worker",
                "it was told to fail",
            ))));
        }
        let has_network =
            matches!(kind, "agent" | "tool") && ["main", "fetch", "send"].contains(&role.as_str());
        let network = has_network.then(|| Sockets {
            resolver: wire::inert(),
            listeners: Vec::new(),
            trust: None,
        });
        _ = worker_status.offer(&WorkerStatus::Started(WorkerEndpoints {
            network,
            ..WorkerEndpoints::default()
        }));
        let (tools, is_untrusted) = if kind == "agent" {
            take(&mut self.inheritance)
        } else {
            Default::default()
        };
        self.workers.push(StandIn {
            kind,
            role,
            channel: wire::adopt::<Never, Never>(channel).into(),
            worker_status: wire::adopt(worker_status),
            is_alive: true,
            is_condemned: false,
            is_untrusted,
            tools,
            handles: Vec::new(),
            origin: None,
        });
    }

    /// Carries out a worker's next order, if it has one.
    fn obey(&mut self, index: usize) -> Option<()> {
        let (worker, oracle) = (&mut self.workers[index], &mut self.oracle);
        match worker.kind {
            "agent" => {
                let AgentCommand { tools, .. } = worker.order()?;
                assert!(
                    tools.iter().all(|tool| worker.tools.contains(tool)),
                    "an agent has more than its parent"
                );
                worker.tools = tools;
            }
            "tool" => {
                let ToolCommand::Call(arguments) = worker.order()? else {
                    panic!("no role has a server")
                };
                let deed = number_in(&arguments).unwrap();
                oracle.happens(deed, "main", &format!("call {}", worker.role));
                worker.is_untrusted |= oracle.deeds[deed].is_steered;
            }
            "gateway" => {
                let GatewayCommand { .. } = worker.order()?;
                worker.send(GatewayRequest::Ready);
            }
            "courier" => match worker.order()? {
                CourierCommand::Serve { origin, .. } => worker.origin = Some(origin),
                CourierCommand::Carry {
                    exchange, secrets, ..
                } => {
                    let secrets: Vec<_> = secrets.into_iter().flatten().collect();
                    let (request, origin) = (exchange.request, worker.origin.as_ref().unwrap());
                    let (path, deed) = request.target.split_once('?').unwrap();
                    let has_secret =
                        worker.role == "fetch" && origin.to_string() == "https://api.test";
                    assert_eq!(
                        secrets.len(),
                        usize::from(has_secret),
                        "the secrets of {} at {origin}",
                        worker.role
                    );
                    assert_eq!(request.origin, *origin);
                    oracle.happens(
                        deed.parse().unwrap(),
                        &worker.role,
                        &format!("{} {origin}{path}", request.method),
                    );
                }
                CourierCommand::Retire => {}
            },
            "dialer" => {
                let DialerCommand { host, reply_to, .. } = worker.order()?;
                assert!(
                    ["open.test", "api.test"].contains(&host.to_string().as_str()),
                    "{host} was dialled"
                );
                _ = reply_to.offer(&Dialed::Connected(wire::inert()));
            }
            "inspector" => match worker.order()? {
                InspectorCommand::Arguments {
                    json,
                    inputs,
                    destinations,
                    reply_to,
                    ..
                } => {
                    let (value, is_sealed) = (
                        oracle.deeds[number_in(&json).unwrap()].recipient,
                        !inputs.is_empty(),
                    );
                    let text = value.into();
                    let values = vec![Found { text, is_sealed }];
                    let found = Inspection {
                        values: destinations
                            .into_iter()
                            .map(|name| (name, values.clone()))
                            .collect(),
                        ..Inspection::default()
                    };
                    _ = reply_to.offer(&Inspected(Ok(Arguments { json, found })));
                }
                InspectorCommand::Fields { reply_to, .. } => {
                    _ = reply_to.offer(&Inspected(Ok(Vec::new())))
                }
                InspectorCommand::Text { reply_to, .. } => {
                    _ = reply_to.offer(&Inspected(Ok(String::new())))
                }
            },
            "reader" => drop(worker.order::<ReaderCommand>()?),
            _ => drop(worker.order::<ParserCommand>()?),
        }
        Some(())
    }

    fn still_waits(&mut self, waiting: &Waiting) -> bool {
        match waiting {
            Waiting::Reply {
                agent,
                is_untrusted,
                only_trusted,
                reply_to,
            } => match hear(reply_to) {
                Heard::Message(ToolReply::Sealed(handle)) => {
                    self.workers[*agent].handles.push((handle, *is_untrusted))
                }
                Heard::Message(ToolReply::Opened(label, result)) => {
                    let maker = result
                        .ok()
                        .and_then(|output| self.results.get(number_in(&output.json)?));
                    let is_from = |role: &str| maker.is_some_and(|maker| maker == role);
                    assert!(
                        label.untrusted || !(*is_untrusted || is_from("fetch")),
                        "it lost `untrusted`"
                    );
                    assert!(label.private || !is_from("notes"), "it lost `private`");
                    assert!(
                        !(label.untrusted && *only_trusted),
                        "an untrusted value was opened as trusted"
                    );
                    self.workers[*agent].is_untrusted |= label.untrusted;
                    self.oracle.effects.push("open".into());
                }
                heard => return matches!(heard, Heard::Nothing),
            },
            Waiting::Passage { deed, reply_to } => match hear(reply_to) {
                Heard::Message(Passage::Tunnel(_)) => {
                    let asked = self.oracle.deeds[*deed].clone();
                    self.oracle.happens(*deed, &asked.role, &asked.action);
                }
                heard => return matches!(heard, Heard::Nothing),
            },
            Waiting::Response(reply_to) => return matches!(hear(reply_to), Heard::Nothing),
            Waiting::Other(reply_to) => {
                let heard = reply_to.receive();
                return matches!(heard, Err(cofferdam_ipc::Error::Io(_)));
            }
        }
        false
    }
}
