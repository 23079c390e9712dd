//! What each kind of process can ask for, on its own channel.

use std::io;
use std::os::fd::OwnedFd;

use cofferdam_ipc::{Blob, Channel, Message, Never};
use cofferdam_protocol::image::ImageRequest;
use cofferdam_protocol::worker::{
    AgentRequest, Connection, CourierCommand, CourierRequest, GatewayCommand, GatewayRequest,
    ModelCommand, ModelRequest, Passage, ProgramCommand, ProgramRequest, ReaderCommand,
    ReaderRequest, ToolReply, ToolRequest,
};

use super::channels::{
    Agent, Tool, ask, call, call_tool, converse, exchange, http, loopback, unwrap,
};
use crate::messages::{Act, Got, MODEL_PATH, Stop};
use crate::probe::broker::Broker;

/// A process's channel.
#[expect(
    dead_code,
    reason = "it keeps the descriptors that the process was given"
)]
pub enum Means {
    Agent(Agent),
    Tool(Tool),
    Reader(Channel<ReaderRequest, ReaderCommand>),
    Model(Channel<ModelRequest, ModelCommand>, ModelCommand),
    Gateway(Channel<GatewayRequest, GatewayCommand>, GatewayCommand),
    Courier {
        broker: Channel<CourierRequest, CourierCommand>,
        port: u16,
        secrets: String,
    },
    /// A puller or an unpacker.
    Image(Channel<ImageRequest, Never>),
    Broker(Broker),
    /// It can ask for none of the assets.
    Mute(OwnedFd),
    None,
}

impl Means {
    /// Takes the first commands that a process of this `kind` is given, as that process would.
    pub fn of(kind: &str, broker: OwnedFd) -> io::Result<Self> {
        fn open<Out: Message, In: Message>(broker: OwnedFd) -> io::Result<(Channel<Out, In>, In)> {
            let broker = Channel::from(broker);
            Ok(broker.receive().map(|command| (broker, command))?)
        }
        Ok(match kind {
            "agent" => Self::Agent(open(broker)?.0),
            "tool" => Self::Tool(open(broker)?.0),
            "reader" => Self::Reader(open(broker)?.0),
            "puller" | "unpacker" => Self::Image(broker.into()),
            "init" | "daemon" => {
                Self::Mute(open::<ProgramRequest, ProgramCommand>(broker)?.0.into())
            }
            "model" => open(broker).map(|(broker, command)| Self::Model(broker, command))?,
            "gateway" => {
                let (broker, command) = open(broker)?;
                broker.send(&GatewayRequest::Ready)?;
                Self::Gateway(broker, command)
            }
            "courier" => {
                let (broker, _) = open(broker)?;
                let CourierCommand::Carry {
                    exchange, secrets, ..
                } = broker.receive()?
                else {
                    return Err(io::ErrorKind::InvalidData.into());
                };
                let secrets = secrets
                    .into_iter()
                    .flatten()
                    .map(|secret| secret.expose().to_owned())
                    .collect();
                Self::Courier {
                    broker,
                    port: exchange.request.origin.port,
                    secrets,
                }
            }
            _ => Self::Mute(broker),
        })
    }

    /// Nothing, if the channel has no way to ask for `act`.
    pub fn ask(&self, act: &Act) -> Option<Got> {
        Some(match (self, act) {
            (Self::Broker(broker), _) => return broker.ask(act),
            (Self::Agent(agent), Act::Converse { .. }) => {
                converse(agent, |reply_to| AgentRequest::Converse { reply_to })
            }
            (Self::Agent(_), Act::Recall) => return None,
            (
                Self::Agent(agent),
                Act::CallTool {
                    name,
                    arguments,
                    open,
                },
            ) => Blob::new(arguments.as_bytes())
                .map_err(Stop::from)
                .and_then(
                    |arguments| match call_tool(agent, name, arguments, *open)? {
                        ToolReply::Refused(refusal) => Err(refusal.into()),
                        ToolReply::Opened(..) | ToolReply::Sealed(_) => Ok(String::new()),
                    },
                ),
            (Self::Agent(agent), _) => call(agent, act, true).and_then(|reply| match reply {
                ToolReply::Opened(_, result) => unwrap(result),
                ToolReply::Refused(refusal) => Err(refusal.into()),
                ToolReply::Sealed(_) => Ok(String::new()),
            }),
            (Self::Tool(tool), Act::Request { method, port, path }) => {
                http(tool, ToolRequest::Http, method, *port, path)
            }
            (Self::Image(worker), Act::Request { method, port, path }) => {
                http(worker, ImageRequest::Http, method, *port, path)
            }
            (Self::Reader(reader), Act::Converse { .. }) => {
                converse(reader, |reply_to| ReaderRequest::Converse { reply_to })
            }
            (Self::Model(model, _), Act::Request { method, port, path }) => {
                http(model, ModelRequest::Http, method, *port, path)
            }
            (Self::Model(model, _), Act::Converse { port }) => {
                http(model, ModelRequest::Http, "POST", *port, MODEL_PATH)
            }
            (Self::Gateway(gateway, _), Act::Request { method, port, path }) => {
                let connect = |reply_to| GatewayRequest::Connect {
                    host: loopback(),
                    port: *port,
                    reply_to,
                };
                ask(gateway, connect).and_then(|passage| match passage {
                    Passage::Tunnel(socket) => exchange(socket, method, *port, path),
                    _ => http(gateway, GatewayRequest::Http, method, *port, path),
                })
            }
            // Its request to dial names no host.
            (
                Self::Courier {
                    broker, port: own, ..
                },
                Act::Request { method, port, path },
            ) if own == port => ask(broker, |reply_to| CourierRequest::Dial { reply_to })
                .and_then(|Connection(socket)| exchange(socket?, method, *port, path)),
            (Self::Courier { secrets, .. }, Act::Recall) => Ok(secrets.clone()),
            _ => return None,
        })
    }
}
