//! Answering `cofferdam ps` and `cofferdam allow`.

use std::io;
use std::time::Duration;

use cofferdam_ipc::AsyncChannel;
use cofferdam_policy::FlagGrant;
use cofferdam_protocol::broker::{BrokerCommand, BrokerRequest};
use cofferdam_protocol::text::shortened;
use cofferdam_state::live::{Reply, Status};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use crate::oversee::Supervisor;

const SHOWN_DENIALS: usize = 10;
const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// Clients are served one at a time, so none may keep the others waiting.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);

impl Supervisor {
    /// Never returns.
    pub async fn take_clients(
        &self,
        listener: &UnixListener,
        broker: &AsyncChannel<BrokerCommand, BrokerRequest>,
    ) {
        loop {
            match listener.accept().await {
                // An error is the client's to report.
                Ok((client, _)) => _ = self.attend(client, broker).await,
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn attend(
        &self,
        mut client: UnixStream,
        broker: &AsyncChannel<BrokerCommand, BrokerRequest>,
    ) -> io::Result<()> {
        send(&mut client, &self.status()).await?;
        let mut line = String::new();
        timeout(
            CLIENT_TIMEOUT,
            BufReader::new((&mut client).take(MAX_REQUEST_BYTES)).read_line(&mut line),
        )
        .await??;
        let grants: Vec<FlagGrant> = serde_json::from_str(&line)?;
        let reply: Reply = self
            .widen(&grants, broker)
            .await
            .map_err(|error| error.to_string());
        send(&mut client, &reply).await
    }

    fn status(&self) -> Status {
        let denials = self.context.reporter.denials.all();
        let latest = denials[denials.len().saturating_sub(SHOWN_DENIALS)..].iter();
        Status {
            denials: latest
                .map(|denial| {
                    (
                        shortened(&denial.to_string(), 600).into(),
                        denial.live_remedy(&self.context.id),
                    )
                })
                .collect(),
            held: self.reviews.waiting(),
        }
    }
}

async fn send(client: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    timeout(
        CLIENT_TIMEOUT,
        client.write_all((serde_json::to_string(message)? + "\n").as_bytes()),
    )
    .await?
}
