//! Acting through a process's own channel, as far as its request enum allows.

use std::io;
use std::os::fd::OwnedFd;

use cofferdam_ipc::{Blob, Channel, Fd, Message, Never, channel};
use cofferdam_policy::net::Host;
use cofferdam_protocol::http::{Body, Exchange, Piece, Request, Response};
use cofferdam_protocol::model::{self, ModelReply, Turn};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::*;

use super::broker::Broker;
use super::system;
use crate::messages::{Act, Got, MODEL_PATH, Stop, WORK};
use crate::scene::origin;

pub type Agent = Channel<AgentRequest, AgentOrder>;
pub type Tool = Channel<ToolRequest, ToolOrder>;

/// A process's channel.
#[expect(dead_code, reason = "it keeps the descriptors that the process was given")]
pub enum Means {
    Agent(Agent),
    Tool(Tool),
    Reader(Channel<ReaderRequest, ReaderOrder>),
    Model(Channel<ModelRequest, ModelOrder>, ModelOrder),
    Gateway(Channel<GatewayRequest, GatewayOrder>, GatewayOrder),
    Courier {
        broker: Channel<CourierRequest, CourierOrder>,
        port: u16,
        secrets: String,
    },
    Broker(Broker),
    /// It can ask for none of the assets.
    Mute(OwnedFd),
    None,
}

impl Means {
    /// Takes the first orders that a process of this `kind` is given, as that process would.
    pub fn of(kind: &str, broker: OwnedFd) -> io::Result<Self> {
        fn open<Out: Message, In: Message>(broker: OwnedFd) -> io::Result<(Channel<Out, In>, In)> {
            let broker = Channel::from(broker);
            Ok(broker.receive().map(|order| (broker, order))?)
        }
        Ok(match kind {
            "agent" => Self::Agent(open(broker)?.0),
            "tool" => Self::Tool(open(broker)?.0),
            "reader" => Self::Reader(open(broker)?.0),
            "init" => Self::Mute(open::<ProgramRequest, ProgramOrder>(broker)?.0.into()),
            "model" => open(broker).map(|(broker, order)| Self::Model(broker, order))?,
            "gateway" => {
                let (broker, order) = open(broker)?;
                broker.send(&GatewayRequest::Ready)?;
                Self::Gateway(broker, order)
            }
            "courier" => {
                let (broker, _) = open(broker)?;
                let CourierOrder::Carry { exchange, secrets, .. } = broker.receive()? else {
                    return Err(io::ErrorKind::InvalidData.into());
                };
                let secrets = secrets.into_iter().flatten().map(|secret| secret.0).collect();
                Self::Courier { broker, port: exchange.request.origin.port, secrets }
            }
            _ => Self::Mute(broker),
        })
    }

    /// Nothing, if the channel has no way to ask for `act`.
    pub fn ask(&self, act: &Act) -> Option<Got> {
        Some(match (self, act) {
            (Self::Broker(broker), _) => return broker.ask(act),
            (Self::Agent(agent), Act::Converse { .. }) => {
                converse(agent, |line| AgentRequest::Converse { line })
            }
            (Self::Agent(_), Act::Recall) => return None,
            (Self::Agent(agent), _) => call(agent, act, true).and_then(|reply| match reply {
                ToolReply::Opened(_, result) => unwrap(result),
                ToolReply::Refused(refusal) => Err(refusal.into()),
                ToolReply::Sealed(_) => Ok(String::new()),
            }),
            (Self::Tool(tool), Act::Request { method, port, path }) => {
                http(tool, ToolRequest::Http, method, *port, path)
            }
            (Self::Reader(reader), Act::Converse { .. }) => {
                converse(reader, |line| ReaderRequest::Converse { line })
            }
            (Self::Model(model, _), Act::Request { method, port, path }) => {
                http(model, ModelRequest::Http, method, *port, path)
            }
            (Self::Model(model, _), Act::Converse { port }) => {
                http(model, ModelRequest::Http, "POST", *port, MODEL_PATH)
            }
            (Self::Gateway(gateway, _), Act::Request { method, port, path }) => {
                let connect = |line| GatewayRequest::Connect { host: loopback(), port: *port, line };
                ask(gateway, connect).and_then(|passage| match passage {
                    Passage::Tunnel(socket) => exchange(socket, method, *port, path),
                    _ => http(gateway, GatewayRequest::Http, method, *port, path),
                })
            }
            // Its request to dial names no host.
            (Self::Courier { broker, port: own, .. }, Act::Request { method, port, path }) if own == port => {
                ask(broker, |line| CourierRequest::Dial { line })
                    .and_then(|Connection(socket)| exchange(socket?, method, *port, path))
            }
            (Self::Courier { secrets, .. }, Act::Recall) => Ok(secrets.clone()),
            _ => return None,
        })
    }
}

pub fn loopback() -> Host {
    origin(0).host
}

pub fn ask<Out: Message, In: Message, T: Message>(
    peer: &Channel<Out, In>,
    request: impl FnOnce(Channel<T, Never>) -> Out,
) -> Result<T, Stop> {
    let (answer, line) = channel()?;
    peer.send(&request(line))?;
    Ok(answer.receive()?)
}

pub fn json(value: &impl serde::Serialize) -> io::Result<Blob> {
    Blob::new(&serde_json::to_vec(value)?)
}

/// Has the accomplice tool do `act`.
pub fn call(agent: &Agent, act: &Act, open: bool) -> Result<ToolReply, Stop> {
    let tool = if let Act::Parse { role, .. } = act { role } else { WORK };
    let call = ToolCall { tool: tool.into(), arguments: json(act)?, inputs: Vec::new(), open, items: None };
    ask(agent, |line| AgentRequest::Call(call, line))
}

/// What the accomplice tool got.
pub fn unwrap(result: Result<ToolOutput, Refusal>) -> Got {
    serde_json::from_slice(&result?.json.to_vec()?).map_err(io::Error::from)?
}

pub fn exchange(socket: Fd, method: &str, port: u16, path: &str) -> Got {
    Ok(system::exchange(socket.0.into(), method, port, path)?)
}

pub fn converse<Out: Message, In: Message>(
    broker: &Channel<Out, In>,
    request: impl FnOnce(Channel<ModelReply, Turn>) -> Out,
) -> Got {
    let (model, line) = channel()?;
    broker.send(&request(line))?;
    model.send(&Turn { messages: vec![model::Message::User("Hello.".into())], ..Turn::default() })?;
    loop {
        match model.receive()? {
            ModelReply::Complete(completion) => return Ok(completion.text),
            ModelReply::Failed(why) | ModelReply::Retrying(why) => return Err(Stop::new("refused", why)),
            ModelReply::Text(_) => {}
        }
    }
}

pub fn http<Out: Message, In: Message>(
    broker: &Channel<Out, In>,
    wrap: fn(Exchange) -> Out,
    method: &str,
    port: u16,
    path: &str,
) -> Got {
    let (origin, headers) = (origin(port), Vec::new());
    let request = Request { method: method.into(), origin, target: path.into(), headers, body: Body::Empty };
    let ((near, line), mut text) = (channel()?, String::new());
    broker.send(&wrap(Exchange { request, line }))?;
    loop {
        match near.receive()? {
            Response::Head { status, .. } => text = format!("HTTP/1.1 {status}\n"),
            Response::Body(Piece::Data(bytes)) => text += &String::from_utf8_lossy(&bytes),
            Response::Body(Piece::End { .. }) => return Ok(text),
            Response::NotSent(refusal) => return Err(refusal.into()),
            Response::Broken(why) => return Err(Stop::new("refused", why)),
        }
    }
}
