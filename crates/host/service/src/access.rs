//! Deciding who may connect to a sandbox's port.

use std::os::unix::net::UnixStream;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use cofferdam_ipc::Fd;
use cofferdam_protocol::daemon::{DaemonCommand, ENVD_PORT, INTERPRETER_PORT};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::service::{Answered, Fault, Proof, Reply, ServiceError, Signed, Size};
use cofferdam_protocol::setup::Step;
use cofferdam_state::runs::now;
use sha2::{Digest, Sha256};

use crate::Server;
use crate::keys::is_same;
use crate::sandbox::Sandbox;

/// Whether the holder of `token` has made `signed`.
fn is_signed_with(signed: &Signed, token: &SecretValue) -> bool {
    let Signed {
        path,
        writes,
        user,
        expires,
        signature,
    } = signed;
    let operation = if *writes { "write" } else { "read" };
    let expiry = expires.map(|time| format!(":{time}")).unwrap_or_default();
    let digest = Sha256::digest(format!(
        "{path}:{operation}:{user}:{}{expiry}",
        token.expose()
    ));
    is_same(
        &format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(digest)),
        signature.expose(),
    )
}

fn not_found() -> ServiceError {
    Fault::NotRunning.because("The sandbox was not found")
}

impl Server {
    pub async fn open_port(&'static self, id: Option<&str>, port: u16, proof: Proof) -> Answered {
        let sandbox = self.find_target(id, &proof)?;
        self.check_proof(&sandbox, port, &proof)?;
        sandbox.rate.count("the sandbox")?;
        if sandbox.is_paused() && sandbox.record.borrow().settings.resumes_itself {
            let _turn = sandbox.turn.lock().await;
            let timeout = sandbox.record.borrow().timeout;
            if self.has(&sandbox) && sandbox.is_paused() {
                self.connect(&sandbox, Some(timeout), true, Size::default())
                    .await?;
            }
        }
        let paused = |_| {
            Fault::NotRunning
                .because("The sandbox was not found among the running ones, since it is paused")
        };
        let running = sandbox.require_running().map_err(paused)?;
        let (near, far) = UnixStream::pair().step("connect to the sandbox")?;
        running
            .tell_daemon(DaemonCommand::Accept {
                port,
                socket: Fd(far.into()),
            })
            .await?;
        let mask = sandbox.record.borrow().settings.host_mask.clone();
        let host = mask.map(|mask| mask.replace("${PORT}", &port.to_string()));
        Ok(Reply::Connection {
            socket: Fd(near.into()),
            sandbox: sandbox.id.clone(),
            host,
        })
    }

    /// With the SDKs' usual variables, a signed URL does not name its sandbox.
    fn find_target(&self, id: Option<&str>, proof: &Proof) -> Result<Rc<Sandbox>, ServiceError> {
        let sandboxes = self.sandboxes.borrow();
        let found = match (id, &proof.signed) {
            (Some(id), _) => sandboxes.get(id).ok_or_else(not_found)?,
            (None, signed) => {
                let has_signed = |sandbox: &&Rc<Sandbox>| {
                    signed.as_ref().is_some_and(|signed| {
                        is_signed_with(signed, &sandbox.record.borrow().access_token)
                    })
                };
                sandboxes
                    .values()
                    .find(has_signed)
                    .ok_or_else(|| Fault::Unauthorized.because("invalid signature"))?
            }
        };
        // Withdrawing a key also withdraws the tokens that it was given.
        let is_offered = !found.is_build && self.keys.named(&found.owner).is_some();
        is_offered.then(|| found.clone()).ok_or_else(not_found)
    }

    fn check_proof(&self, sandbox: &Sandbox, port: u16, proof: &Proof) -> Result<(), ServiceError> {
        let record = sandbox.record.borrow();
        let has = |known: &SecretValue, presented: &Option<SecretValue>| {
            presented
                .as_ref()
                .is_some_and(|presented| is_same(known.expose(), presented.expose()))
        };
        let has_traffic_token = has(&record.traffic_token, &proof.traffic_token);
        let is_public = self.has_public_ports && record.settings.is_public != Some(false);
        match (port, &proof.signed) {
            _ if has(&record.access_token, &proof.access_token) => Ok(()),
            (ENVD_PORT, Some(signed)) if !is_signed_with(signed, &record.access_token) => {
                Err(Fault::Unauthorized.because("invalid signature"))
            }
            (
                ENVD_PORT,
                Some(Signed {
                    expires: Some(time),
                    ..
                }),
            ) if *time < (now() / 1000) as i64 => {
                Err(Fault::Unauthorized.because("signature is already expired"))
            }
            (ENVD_PORT, Some(_)) => Ok(()),
            (INTERPRETER_PORT, _) if has_traffic_token => Ok(()),
            (ENVD_PORT | INTERPRETER_PORT, _) => {
                Err(Fault::Unauthorized.because("the sandbox's access token is missing or wrong"))
            }
            _ if has_traffic_token || is_public => Ok(()),
            _ => Err(Fault::Forbidden.because(
                "the sandbox's ports are private; send its token as E2B-Traffic-Access-Token",
            )),
        }
    }
}
