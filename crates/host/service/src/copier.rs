//! Having a confined copier read or write a tree that a sandbox has made.

use std::path::Path;

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_protocol::copier::{Copied, CopierCommand, CopierReply, CopierTask};
use cofferdam_protocol::image::Root;
use cofferdam_protocol::setup::{SetupError, Step, failure};

use crate::Server;
use crate::running::collect;

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(1800);

/// It succeeds also if the copier has stopped early, having counted more than `most` bytes.
pub async fn run(
    step: &str,
    tree: &Path,
    task: CopierTask,
    most: u64,
) -> Result<Copied, SetupError> {
    let (mut child, copier) = ProcessKind::Copier
        .start::<CopierCommand, CopierReply>()
        .step(step)?;
    let asking = async {
        let copier = copier.into_async()?;
        copier
            .send(CopierCommand {
                tree: tree.into(),
                task,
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
    answer.step(step)?.0.map_err(|why| failure(step, why))
}

impl Server {
    /// How many bytes the sandbox `id` has written, or more than `most`.
    pub async fn read_files(
        &self,
        id: &str,
        task: CopierTask,
        most: u64,
    ) -> Result<u64, SetupError> {
        let upper = self.directory_of(id).join(Root::UPPER);
        Ok(run("read the sandbox's files", &upper, task, most)
            .await?
            .bytes)
    }
}
