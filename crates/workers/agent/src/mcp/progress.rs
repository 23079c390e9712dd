//! Telling an MCP client how a call is getting on, so that it does not give up on a long one.

use std::convert::Infallible;
use std::time::Duration;

use cofferdam_ipc::{AsyncChannel, Never};
use cofferdam_protocol::worker::Progress;
use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::{Peer, RoleServer};
use tokio::time::timeout;

/// The longest that a client goes without a word.
const INTERVAL: Duration = Duration::from_secs(5);

/// Each notification must have a higher number than the last, and a server's may be fractions.
const MIN_STEP: f64 = 1e-6;

const RUNNING: &str = "running";
const HELD: &str = "waiting for review; run `cofferdam review`";

pub struct Notifier {
    client: Peer<RoleServer>,
    from_broker: AsyncChannel<Never, Progress>,
    last: ProgressNotificationParam,
}

impl Notifier {
    pub fn new(
        client: Peer<RoleServer>,
        token: ProgressToken,
        from_broker: AsyncChannel<Never, Progress>,
    ) -> Self {
        let last = ProgressNotificationParam::new(token, -MIN_STEP).with_message(RUNNING);
        Self {
            client,
            from_broker,
            last,
        }
    }

    /// Passes on all that happens until `call` is done.
    pub async fn during<T>(mut self, call: impl Future<Output = T>) -> T {
        let done = tokio::select! {
            biased;
            never = self.follow() => match never {},
            done = call => done,
        };
        while let Some(Ok(progress)) = self.from_broker.receive_now() {
            self.notify(Some(progress)).await;
        }
        done
    }

    async fn follow(&mut self) -> Infallible {
        while let Ok(progress) = timeout(INTERVAL, self.from_broker.receive())
            .await
            .ok()
            .transpose()
        {
            self.notify(progress).await;
        }
        std::future::pending().await
    }

    async fn notify(&mut self, progress: Option<Progress>) {
        let last = &mut self.last;
        let least = (last.progress + MIN_STEP).max(last.progress.next_up());
        last.progress = least;
        match progress {
            Some(Progress::Held) => last.message = Some(HELD.into()),
            Some(Progress::Resumed) => last.message = Some(RUNNING.into()),
            Some(Progress::Reported(report)) => {
                (last.progress, last.total) = (report.done.max(least), report.total);
                last.message = report.message;
            }
            None => {}
        }
        // The client may have cancelled the call.
        _ = self.client.notify_progress(last.clone()).await;
    }
}
