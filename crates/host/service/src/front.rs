//! Starting the HTTP front, and taking its requests.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::Child;

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_ipc::{AsyncChannel, Blob, Fd};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::service::{FrontCommand, FrontConfig, FrontRequest};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use tokio::task::spawn_local;

use crate::cluster::Node;
use crate::{Options, Server};

const STEP: &str = "start the HTTP front";

/// Dropping it kills it.
pub struct Front {
    process: Child,
    channel: AsyncChannel<FrontCommand, FrontRequest>,
}

impl Drop for Front {
    fn drop(&mut self) {
        // Either fails only if it has ended.
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// What a client on this machine is to use.
pub fn url(mut address: SocketAddr, options: &Options) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
    }
    match (&options.tls, &options.domain) {
        (Some(_), Some(domain)) => format!("https://api.{domain}"),
        (Some(_), None) => format!("https://localhost:{}", address.port()),
        (None, _) => format!("http://{address}"),
    }
}

impl Front {
    pub async fn start(
        listener: &TcpListener,
        node: Option<&Node>,
        options: &Options,
    ) -> Result<Self, SetupError> {
        let read = |path: &Path| {
            File::open(path)
                .and_then(Blob::read_from)
                .step(format_args!("read {}", path.display()))
        };
        let tls = options
            .tls
            .as_ref()
            .map(|(chain, key)| Ok::<_, SetupError>((read(chain)?, read(key)?)));
        let port = listener.local_addr().step(STEP)?.port();
        let config = FrontConfig {
            layers: Layers::ALL,
            listener: Fd(listener.try_clone().step(STEP)?.into()),
            domain: options
                .domain
                .clone()
                .unwrap_or(format!("localhost:{port}")),
            tls: tls.transpose()?,
            node: node.map(Node::config).transpose().step(STEP)?,
            substitute: None,
        };
        let (process, channel) = ProcessKind::Api.start().step(STEP)?;
        let front = Self {
            process,
            channel: channel.into_async().step(STEP)?,
        };
        front
            .channel
            .send(FrontCommand::Start(Box::new(config)))
            .await
            .step(STEP)?;
        match front.channel.receive().await.step(STEP)? {
            FrontRequest::Started(started) => started.map(|()| front),
            _ => Err(failure(STEP, "it spoke out of turn")),
        }
    }

    pub fn drain(&self) {
        // If it does not hear, it is killed when its time is up.
        _ = self.channel.offer(&FrontCommand::Drain);
    }
}

impl Server {
    /// All that the front may ask. Returns why it will ask no more.
    pub async fn serve_front(&'static self, front: &Front) -> String {
        loop {
            let request = match front.channel.receive().await {
                Ok(request) => request,
                // Its reply channel has closed, which the front reports to its client.
                Err(error) if error.is_out_of_descriptors() => continue,
                Err(error) => return error.to_string(),
            };
            if let FrontRequest::Started(_) = request {
                return "it spoke out of turn".into();
            }
            // Each runs to its end, even if its client goes, so that nothing is left half done.
            spawn_local(async move {
                let (kind, answer, reply_to) = match request {
                    FrontRequest::Started(_) => return,
                    FrontRequest::Node(request, reply_to) => {
                        ("node", self.answer_as_node(request).await, reply_to)
                    }
                    FrontRequest::Call {
                        key,
                        call,
                        reply_to,
                    } => (call.name(), self.answer(&key, *call).await, reply_to),
                    FrontRequest::Connect {
                        sandbox,
                        port,
                        proof,
                        may_resume,
                        reply_to,
                    } => (
                        "data",
                        self.open_port(sandbox.as_deref(), port, proof, may_resume)
                            .await,
                        reply_to,
                    ),
                    FrontRequest::Upload {
                        token,
                        length,
                        reply_to,
                    } => ("upload", self.open_upload(&token, length), reply_to),
                };
                self.counts
                    .count_request(kind, answer.as_ref().err().map(|error| error.fault));
                // It fails only if the client has gone.
                _ = reply_to.offer(&answer);
            });
        }
    }
}
