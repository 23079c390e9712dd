//! The user's ssh-agent, which only the supervisor talks to.

mod access;
mod agent;

use cofferdam_protocol::ssh::{SignRequest, Signature};

pub use self::access::resolve;
use self::agent::Agent;
use crate::context::Context;

/// Has the agent sign for `role`, if the supervisor's own policy agrees with the broker's.
pub async fn sign(context: &Context, role: &str, request: &SignRequest) -> Signature {
    let signing = async {
        request
            .decide(&context.policy, role)
            .map_err(|denial| denial.to_string())?;
        let (agent, request) = (Agent::of(&context.host_env)?, request.clone());
        // The agent may wait for the user to touch a key, or to confirm.
        tokio::task::spawn_blocking(move || agent.sign(&request))
            .await
            .map_err(|error| error.to_string())?
    };
    Signature(signing.await)
}
