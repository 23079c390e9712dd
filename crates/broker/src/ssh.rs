//! What an ssh filter may ask: a signature, for git or for logging in.

use cofferdam_ipc::{Fd, Never};
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::ssh::{FilterCommand, FilterRequest, SignRequest, Signature};

use crate::error::{BrokerError, cause};
use crate::worker::WorkerHandle;
use crate::{Broker, answer};

impl Broker {
    /// Starts a filter for `role` on `listener`, and serves it for as long as it lives.
    pub(crate) async fn serve_ssh_filter(&'static self, role: &str, listener: &Fd) {
        let serving = async {
            let filter: WorkerHandle<FilterCommand, FilterRequest> =
                self.launch(Worker::SshFilter, role).await?.0;
            let listener = Fd(listener.0.try_clone().map_err(cause)?);
            let access = self.policy().roles[role].grants.ssh_access.clone();
            filter
                .send(FilterCommand { listener, access })
                .await
                .map_err(BrokerError::gone("ssh filter"))?;
            // One at a time, so that a worker cannot fill the user's screen with the agent's prompts.
            loop {
                match filter
                    .next()
                    .await
                    .map_err(BrokerError::gone("ssh filter"))?
                {
                    FilterRequest::Sign { request, reply_to } => {
                        answer(reply_to, self.sign(role, request)).await
                    }
                    FilterRequest::Refused(why) => {
                        _ = self.deny(
                            self.policy().roles[role]
                                .deny(role, "use your ssh-agent")
                                .because(why.to_string()),
                        )
                    }
                }
            }
        };
        let Err::<Never, BrokerError>(error) = serving.await;
        self.warn(Warning::NotSigned {
            why: error.to_string(),
        });
    }

    async fn sign(&'static self, role: &str, request: SignRequest) -> Signature {
        let allowed = match request.decide(self.policy(), role) {
            Ok((description, rule)) => self.allow(role, description, rule, request),
            Err(denial) => return Signature(Err(self.deny(denial).to_string())),
        };
        let asked = self
            .ask(|reply_to| BrokerRequest::Sign {
                role: role.into(),
                request: allowed.into_action(),
                reply_to,
            })
            .await;
        let signed = asked
            .map_err(|error| error.to_string())
            .and_then(|Signature(signed)| signed);
        Signature(signed.inspect_err(|why| self.warn(Warning::NotSigned { why: why.clone() })))
    }
}
