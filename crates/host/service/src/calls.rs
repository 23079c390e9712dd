//! Deciding each call. Whatever the front says, a key reaches only its own sandboxes and templates.

use std::fs::File;
use std::rc::Rc;

use cofferdam_ipc::Fd;
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::service::{
    Answered, Call, Fault, Reply, SandboxCall, ServiceError, TemplateCall,
};
use cofferdam_protocol::setup::Step;
use serde_json::json;

use crate::Server;
use crate::keys::Key;
use crate::sandbox::Sandbox;

impl Server {
    pub async fn answer(&'static self, key: &SecretValue, call: Call) -> Answered {
        let (key, name) = (self.keys.holder(key.expose())?, call.name());
        key.rate.count("the key")?;
        let _in_hand = key.in_hand.count()?;
        let answer = match call {
            Call::Check => Ok(Reply::Done),
            Call::Create(create) => self
                .create(key, create)
                .await
                .map(|sandbox| self.reply_with(&sandbox)),
            Call::List => {
                let sandboxes = self.sandboxes.borrow();
                let own = sandboxes.values().filter(|sandbox| sandbox.is_seen_by(key));
                Ok(Reply::Sandboxes(
                    own.map(|sandbox| self.describe(sandbox)).collect(),
                ))
            }
            Call::Sandbox(id, call) => self.answer_about_sandbox(key, &id, call).await,
            Call::Templates => Ok(Reply::Templates(self.all_templates(key))),
            Call::NewBuild(build) => self.new_build(key, build).map(Reply::Template),
            Call::Template(name, call) => self.answer_about_template(key, &name, call).await,
            Call::Versions(name) => Ok(Reply::Templates(self.versions(key, name.as_deref()))),
            Call::Copy(manifest, front) => self
                .copy_template(key, *manifest, front)
                .await
                .map(|()| Reply::Done),
            Call::Metrics if key.settings.metrics => Ok(Reply::Text(self.metrics())),
            Call::Metrics => {
                Err(Fault::Forbidden.because("this key may not read the server's metrics"))
            }
        };
        if let Err(ServiceError {
            fault: Fault::Failed | Fault::Full,
            message,
        }) = &answer
        {
            self.log.warn(
                "refused",
                json!({ "call": name, "key": key.name, "text": message }),
            );
        }
        answer
    }

    fn reply_with(&self, sandbox: &Sandbox) -> Reply {
        Reply::Sandbox(Box::new(self.describe(sandbox)))
    }

    /// Another key's is not found, just as one that does not exist.
    fn own_sandbox(&self, key: &Key, id: &str) -> Result<Rc<Sandbox>, ServiceError> {
        let found = self
            .sandboxes
            .borrow()
            .get(id)
            .filter(|sandbox| sandbox.is_seen_by(key))
            .cloned();
        found.ok_or_else(|| Fault::NotFound.because(format!("sandbox {id} was not found")))
    }

    async fn answer_about_sandbox(
        &'static self,
        key: &'static Key,
        id: &str,
        call: SandboxCall,
    ) -> Answered {
        let sandbox = self.own_sandbox(key, id)?;
        let done = |()| Reply::Done;
        // These change nothing, and so need not wait for a pause or a snapshot.
        match call {
            SandboxCall::Describe => return Ok(self.reply_with(&sandbox)),
            SandboxCall::Measure => return Ok(Reply::Samples(self.measure(&sandbox).await)),
            SandboxCall::Audit => {
                let log =
                    File::open(&sandbox.record.borrow().audit.0).step("open the audit log")?;
                return Ok(Reply::File(Fd(log.into())));
            }
            _ => {}
        }
        let _turn = sandbox.turn.lock().await;
        self.own_sandbox(key, id)?;
        match call {
            SandboxCall::Connect {
                timeout,
                keeps_processes,
                size,
            } => {
                let was_paused = sandbox.is_paused();
                self.connect(&sandbox, timeout, keeps_processes, size)
                    .await?;
                let info = Box::new(self.describe(&sandbox));
                Ok(if was_paused {
                    Reply::Resumed(info)
                } else {
                    Reply::Sandbox(info)
                })
            }
            SandboxCall::SetTimeout(seconds) => self.set_timeout(&sandbox, seconds).map(done),
            SandboxCall::SetRetention(seconds) => self.set_retention(&sandbox, seconds).map(done),
            SandboxCall::SetNetwork(egress) => self.set_network(&sandbox, egress).await.map(done),
            SandboxCall::Pause { .. } if sandbox.is_paused() => {
                Err(Fault::Conflict.because(format!("sandbox {id} is already paused")))
            }
            SandboxCall::Pause { keeps_processes } => {
                self.require_storage(key)?;
                self.pause(&sandbox, keeps_processes, None).await.map(done)
            }
            SandboxCall::Snapshot { name } => self
                .snapshot(key, &sandbox, name)
                .await
                .map(Reply::Template),
            SandboxCall::Fork { count, timeout } => self
                .fork(key, &sandbox, count, timeout)
                .await
                .map(Reply::Forks),
            SandboxCall::Kill => self.kill(&sandbox, "its client killed it").await.map(done),
            SandboxCall::Describe | SandboxCall::Measure | SandboxCall::Audit => Ok(Reply::Done),
        }
    }

    async fn answer_about_template(
        &'static self,
        key: &'static Key,
        name: &str,
        call: TemplateCall,
    ) -> Answered {
        match call {
            TemplateCall::Describe => self.describe_template(key, name).map(Reply::Template),
            TemplateCall::UploadPlace(hash) => self.offer_upload(key, name, &hash).map(Reply::Text),
            TemplateCall::StartBuild(build, recipe) => self
                .start_build(key, name, build, recipe)
                .map(|()| Reply::Done),
            TemplateCall::BuildStatus(build, from) => {
                self.templates.own(key, name)?.borrow().status(&build, from)
            }
            TemplateCall::Tag(tags) => self.tag(key, name, tags).map(Reply::Text),
            TemplateCall::Untag(tags) => self.untag(key, name, &tags).map(|()| Reply::Done),
            TemplateCall::Remove => self.remove_template(key, name).map(|()| Reply::Done),
            TemplateCall::Manifest => self
                .manifest(key, name)
                .await
                .map(Box::new)
                .map(Reply::Manifest),
            TemplateCall::Tree(digest) => self.send_tree(key, name, &digest).map(Reply::File),
        }
    }
}
