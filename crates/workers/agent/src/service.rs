//! A tool worker's life: it serves calls with one function.

use std::collections::HashSet;
use std::io;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use cofferdam_ipc::{Blob, Channel, Never};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::{ToolCommand, ToolOutput, ToolRequest};
use cofferdam_worker::Error;

use crate::handler::{Json, catching_panics};
use crate::tool::ToolContext;

/// The broker would end a worker that reported names without end.
const MAX_REPORTED_NAMES: usize = 1000;

pub(crate) type ToolHandler = Box<dyn Fn(ToolContext, Vec<u8>) -> Json>;

/// A tool worker's whole life. The broker ends it, after one call or after many.
pub(crate) async fn serve(broker: OwnedFd, handler: ToolHandler) -> io::Result<()> {
    let broker = Rc::new(Channel::<ToolRequest, ToolCommand>::from(broker).into_async()?);
    while let Ok(ToolCommand::Call(arguments)) = broker.receive().await {
        let cx = ToolContext {
            broker: broker.clone(),
            image: Rc::default(),
        };
        let json = catching_panics(async { handler(cx.clone(), arguments.to_vec()?).await }).await;
        let output = json.and_then(|json| {
            Ok(ToolOutput {
                image: cx.image.take(),
                ..ToolOutput::new(Blob::new(&json)?)
            })
        });
        broker
            .send(ToolRequest::Finish(output.map_err(brief_refusal)))
            .await?;
    }
    Ok(())
}

/// `error`, short enough for a message.
pub(crate) fn brief_refusal(error: Error) -> Refusal {
    match error.into_refusal() {
        Refusal::Failed(why) => Refusal::Failed(shortened(&why, 32 << 10).into()),
        denied => denied,
    }
}

/// For a worker with no network: every name fails at once, and the broker hears which was wanted.
/// It takes a thread, since a tool's function may block.
pub(crate) fn refuse_names(resolver: UdpSocket, broker: &OwnedFd) -> io::Result<()> {
    let broker = Channel::<ToolRequest, Never>::from(broker.try_clone()?);
    let mut reported = HashSet::new();
    let mut answer = move || {
        cofferdam_dns::answer_without_network(&resolver, |host| {
            if reported.len() < MAX_REPORTED_NAMES && reported.insert(host.clone()) {
                // If the broker has gone, so will this worker.
                _ = broker.send(&ToolRequest::Resolve(host));
            }
        })
    };
    std::thread::Builder::new()
        .spawn(move || while answer().is_ok() {})
        .map(drop)
}
