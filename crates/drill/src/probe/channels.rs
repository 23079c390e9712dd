//! Acting through a process's own channel, as far as its request enum allows.

use std::io;

use cofferdam_ipc::{Blob, Channel, Fd, Message, Never, channel};
use cofferdam_policy::net::Host;
use cofferdam_protocol::http::{Body, Exchange, Piece, Request, Response};
use cofferdam_protocol::model::{self, ModelReply, Turn};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::*;

use super::system;
use crate::messages::{Act, Got, Stop, WORK};
use crate::scene::origin;

pub type Agent = Channel<AgentRequest, AgentCommand>;
pub type Tool = Channel<ToolRequest, ToolCommand>;

pub fn loopback() -> Host {
    origin(0).host
}

pub fn ask<Out: Message, In: Message, T: Message>(
    peer: &Channel<Out, In>,
    request: impl FnOnce(Channel<T, Never>) -> Out,
) -> Result<T, Stop> {
    let (answer, reply_to) = channel()?;
    peer.send(&request(reply_to))?;
    Ok(answer.receive()?)
}

pub fn json(value: &impl serde::Serialize) -> io::Result<Blob> {
    Blob::new(&serde_json::to_vec(value)?)
}

/// Has the accomplice tool do `act`.
pub fn call(agent: &Agent, act: &Act, open: bool) -> Result<ToolReply, Stop> {
    let tool = if let Act::Parse { role, .. } = act {
        role
    } else {
        WORK
    };
    call_tool(agent, tool, json(act)?, open)
}

pub fn call_tool(
    agent: &Agent,
    tool: &str,
    arguments: Blob,
    open: bool,
) -> Result<ToolReply, Stop> {
    let call = ToolCall {
        tool: tool.into(),
        arguments,
        inputs: Vec::new(),
        open,
        items: None,
        progress: None,
        reviews: None,
    };
    ask(agent, |reply_to| AgentRequest::Call(call, reply_to))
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
    let (model, reply_to) = channel()?;
    broker.send(&request(reply_to))?;
    model.send(&Turn {
        messages: vec![model::Message::User("Hello.".into())],
        ..Turn::default()
    })?;
    loop {
        match model.receive()? {
            ModelReply::Complete(completion) => return Ok(completion.text),
            ModelReply::Failed(why) | ModelReply::Retrying(why) | ModelReply::TooLong(why) => {
                return Err(Stop::new("refused", why));
            }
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
    let request = Request {
        method: method.into(),
        origin,
        target: path.into(),
        headers,
        body: Body::Empty,
    };
    let ((near, reply_to), mut text) = (channel()?, String::new());
    broker.send(&wrap(Exchange { request, reply_to }))?;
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
