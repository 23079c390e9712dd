//! Deciding who may connect to a sandbox's port.

use std::os::unix::net::UnixStream;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use cofferdam_ipc::Fd;
use cofferdam_protocol::daemon::{DaemonCommand, ENVD_PORT, INTERPRETER_PORT, Scope};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::service::{Answered, Fault, Proof, Reply, ServiceError, Signed, Size};
use cofferdam_protocol::setup::Step;
use cofferdam_state::runs::now;
use sha2::{Digest, Sha256};

use crate::Server;
use crate::keys::is_same;
use crate::sandbox::Sandbox;

/// A signed URL, with the part that the client chose hashed once for all the tokens that are tried.
struct Signature<'a> {
    signed: &'a Signed,
    start: Sha256,
}

impl<'a> Signature<'a> {
    fn new(signed: &'a Signed) -> Self {
        let Signed { path, user, .. } = signed;
        let operation = if signed.writes { "write" } else { "read" };
        let start = Sha256::new_with_prefix(format!("{path}:{operation}:{user}:"));
        Self { signed, start }
    }

    fn is_by_holder_of(&self, token: &SecretValue) -> bool {
        let expiry = self.signed.expires.map(|time| format!(":{time}"));
        let whole = self.start.clone().chain_update(token.expose());
        let digest = whole.chain_update(expiry.unwrap_or_default()).finalize();
        let expected = format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(digest));
        let presented = self.signed.signature.expose();
        // Its length is no secret, and a long one would be slow to compare.
        presented.len() == expected.len() && is_same(&expected, presented)
    }
}

fn not_found() -> ServiceError {
    Fault::NotRunning.because("The sandbox was not found")
}

fn invalid_signature() -> ServiceError {
    Fault::Unauthorized.because("invalid signature")
}

impl Server {
    pub async fn open_port(
        &'static self,
        id: Option<&str>,
        port: u16,
        proof: Proof,
        may_resume: bool,
    ) -> Answered {
        let sandbox = self.find_target(id, &proof)?;
        // Withdrawing a key also withdraws the tokens that it was given.
        let key = self.keys.named(&sandbox.owner).ok_or_else(not_found)?;
        let scope = self.check_proof(&sandbox, port, &proof)?;
        sandbox.rate.count("the sandbox")?;
        let _in_hand = key.in_hand.count()?;
        if may_resume && sandbox.is_paused() && sandbox.record.borrow().settings.resumes_itself {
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
                scope,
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

    fn find_target(&self, id: Option<&str>, proof: &Proof) -> Result<Rc<Sandbox>, ServiceError> {
        let found = match (id, &proof.signed) {
            (Some(id), _) => self.sandboxes.borrow().get(id).cloned(),
            (None, Some(signed)) => Some(self.find_signer(signed)?),
            (None, None) => return Err(invalid_signature()),
        };
        found.filter(|found| !found.is_build).ok_or_else(not_found)
    }

    /// With the SDKs' usual variables, a signed URL does not name its sandbox.
    pub fn find_signer(&self, signed: &Signed) -> Result<Rc<Sandbox>, ServiceError> {
        let (sandboxes, signature) = (self.sandboxes.borrow(), Signature::new(signed));
        let has_signed = |sandbox: &&Rc<Sandbox>| {
            signature.is_by_holder_of(&sandbox.record.borrow().access_token)
        };
        sandboxes
            .values()
            .find(has_signed)
            .cloned()
            .ok_or_else(invalid_signature)
    }

    /// What `proof` is good for.
    fn check_proof(
        &self,
        sandbox: &Sandbox,
        port: u16,
        proof: &Proof,
    ) -> Result<Scope, ServiceError> {
        let record = sandbox.record.borrow();
        let has = |known: &SecretValue, presented: &Option<SecretValue>| {
            presented
                .as_ref()
                .is_some_and(|presented| is_same(known.expose(), presented.expose()))
        };
        let has_traffic_token = has(&record.traffic_token, &proof.traffic_token);
        let is_public = self.has_public_ports && record.settings.is_public != Some(false);
        match (port, &proof.signed) {
            _ if has(&record.access_token, &proof.access_token) => Ok(Scope::All),
            (ENVD_PORT, Some(signed))
                if !Signature::new(signed).is_by_holder_of(&record.access_token) =>
            {
                Err(invalid_signature())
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
            (ENVD_PORT, Some(signed)) => Ok(Scope::File {
                path: signed.path.clone(),
                user: signed.user.clone(),
                writes: signed.writes,
            }),
            (INTERPRETER_PORT, _) if has_traffic_token => Ok(Scope::Contexts),
            (ENVD_PORT | INTERPRETER_PORT, _) => {
                Err(Fault::Unauthorized.because("the sandbox's access token is missing or wrong"))
            }
            _ if has_traffic_token || is_public => Ok(Scope::All),
            _ => Err(Fault::Forbidden.because(
                "the sandbox's ports are private; send its token as E2B-Traffic-Access-Token",
            )),
        }
    }
}
