//! Following a change of network. The dialer has the resolver's files as mounts, which go on
//! showing the old ones when the host replaces them.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use cofferdam_ipc::AsyncChannel;
use cofferdam_plan::RESOLVER_FILES;
use cofferdam_protocol::broker::{BrokerCommand, BrokerRequest};

use crate::oversee::Supervisor;

const LOOK_INTERVAL: Duration = Duration::from_secs(2);

/// Which file each path leads to.
fn identities() -> [Option<(u64, u64)>; RESOLVER_FILES.len()] {
    RESOLVER_FILES.map(|path| {
        std::fs::metadata(path)
            .ok()
            .map(|file| (file.dev(), file.ino()))
    })
}

impl Supervisor {
    pub async fn follow_resolver_files(
        &self,
        broker: &AsyncChannel<BrokerCommand, BrokerRequest>,
    ) -> Infallible {
        let mut seen = identities();
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            if std::mem::replace(&mut seen, identities()) == seen {
                continue;
            }
            let _turn = self.replanning.lock().await;
            let mut plans = (*self.planning.plans()).clone();
            if plans.dialer.is_none() {
                continue;
            }
            let view = plans.add_dialer();
            // Either fails only when the run is ending.
            if self.build(vec![view], Vec::new()).await.is_ok() {
                self.planning.replace(plans);
                _ = broker.send(BrokerCommand::RetireDialer).await;
            }
        }
    }
}
