//! Having a confined copier read what a sandbox wrote.

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_protocol::copier::{Copied, CopierCommand, Merge};
use cofferdam_protocol::image::Root;
use cofferdam_protocol::setup::{SetupError, Step, failure};

use crate::Server;
use crate::running::collect;

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(1800);

impl Server {
    /// How many bytes the sandbox `id` has written, or more than `most`. With `merge`, they are also copied.
    pub async fn read_files(
        &self,
        id: &str,
        merge: Option<Merge>,
        most: u64,
    ) -> Result<u64, SetupError> {
        const STEP: &str = "read the sandbox's files";
        let upper = self.directory_of(id).join(Root::UPPER).into();
        let (mut child, copier) = ProcessKind::Copier
            .start::<CopierCommand, Copied>()
            .step(STEP)?;
        let asking = async {
            let copier = copier.into_async()?;
            copier
                .send(CopierCommand {
                    upper,
                    merge,
                    most,
                    substitute: None,
                })
                .await?;
            Ok::<_, std::io::Error>(tokio::time::timeout(TIMEOUT, copier.receive()).await??)
        };
        let answer = asking.await;
        // It fails only if the copier has ended.
        _ = child.kill();
        collect(child).await;
        answer.step(STEP)?.0.map_err(|why| failure(STEP, why))
    }
}
