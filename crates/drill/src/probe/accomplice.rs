//! An agent and a tool that do as they are told, so that the broker starts each other kind of
//! process just as it would in any run.

use std::io;
use std::net::{Ipv4Addr, TcpStream};

use cofferdam_ipc::{Blob, channel};
use cofferdam_protocol::document::{Document, Hints, ParserReply};
use cofferdam_protocol::worker::{
    AgentRequest, Parse, Shape, ToolCommand, ToolOutput, ToolReply, ToolRequest,
};

use super::channels::{Agent, Tool, ask, call, converse, http, json};
use super::system;
use crate::messages::{Act, Got, ReplyChannel, Stop, Word};

/// Its task is an act: it converses, or calls the tool and then has a reader look at the result.
pub fn agent(broker: Agent) -> io::Result<()> {
    match serde_json::from_str(&broker.receive()?.task)? {
        Act::Converse { .. } => {
            _ = converse(&broker, |reply_to| AgentRequest::Converse { reply_to })
        }
        act => {
            if let (Ok(ToolReply::Sealed(handle)), Act::Nothing) = (call(&broker, &act, false), act)
            {
                let (question, shape) = (String::new(), Shape::Schema("{}".into()));
                _ = ask(&broker, |reply_to| AgentRequest::Extract {
                    handle,
                    question,
                    shape,
                    reply_to,
                });
            }
        }
    }
    Ok(broker.receive().map(drop)?)
}

pub fn tool(broker: Tool, drill: Option<ReplyChannel>) -> io::Result<()> {
    let ToolCommand::Call(arguments) = broker.receive()? else {
        return Ok(());
    };
    // One that stands in for a tool of the policy's gets that tool's arguments, and does nothing.
    let act = serde_json::from_slice(&arguments.to_vec()?).unwrap_or(Act::Nothing);
    let got = match (act, drill) {
        (Act::Wait, _) => return Ok(broker.receive().map(drop)?),
        (Act::Knock(port), _) => {
            let _connection = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
            return Ok(broker.receive().map(drop)?);
        }
        (Act::Request { method, port, path }, _) => {
            http(&broker, ToolRequest::Http, &method, port, &path)
        }
        (
            Act::Parse {
                format, content, ..
            },
            _,
        ) => parse(&broker, format, &content),
        (Act::KeepParsing, Some(drill)) => loop {
            match parse(&broker, "lies".into(), "") {
                Err(stop) if stop.text.ends_with("signal 31") => {
                    drill.send(&Word::Did(Err(Stop::new("SIGSYS", "seccomp killed it"))))?
                }
                Err(stop) if stop.text.starts_with("cannot") => {
                    drill.send(&Word::Over(stop.text))?
                }
                _ => {}
            }
        },
        (act, _) => system::act(&act, &[]),
    };
    Ok(broker.send(&ToolRequest::Finish(Ok(ToolOutput::new(json(&got)?))))?)
}

fn parse(broker: &Tool, format: String, content: &str) -> Got {
    let (host, reply_to) = channel()?;
    host.send(&Document {
        content: Blob::new(content.as_bytes())?,
        hints: Hints::default(),
    })?;
    broker.send(&ToolRequest::Parse(Parse { format, reply_to }))?;
    match host.receive()? {
        ParserReply::Unreadable(why) => Err(Stop::new("refused", why)),
        reply => Ok(format!("{reply:?}")),
    }
}
