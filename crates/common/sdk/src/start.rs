//! The first request on a connection.

use std::io::BufRead;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Failure, VERSION, lines};

/// The parameters of `start`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Start {
    /// The version of the protocol that the client speaks.
    pub version: u32,
    pub service: Service,
    /// Policy files and presets, which add up.
    #[serde(default)]
    pub policies: Vec<String>,
    /// Further roles, each with the keys that it would have in a policy.
    #[serde(default)]
    pub roles: Map<String, Value>,
    /// A file to add the audit log to, in place of one in the state directory.
    pub audit: Option<String>,
    /// A directory that takes the place of `$XDG_STATE_HOME`.
    pub state: Option<String>,
    /// After this many seconds, a held action that has had no answer is denied.
    pub review_timeout: Option<f64>,
    #[serde(default)]
    pub allow_degraded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Service {
    Broker,
    Sandbox,
    Policy,
}

/// The result of `start`, for a broker or a sandbox.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Started {
    pub version: u32,
    /// The client is confined, so its own policies and roles were not used, and it answers no review.
    pub confined: bool,
}

/// The result of `start`, for the service `policy`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct WrittenPolicy {
    /// One policy that extends `policies` and has `roles`.
    pub text: String,
}

impl Start {
    /// A client sends nothing more until this has had its reply.
    pub fn read(input: &mut impl BufRead) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct First {
            method: String,
            params: Value,
        }

        let line = lines::read_line(input)?.unwrap_or_default();
        let First { method, params } = serde_json::from_slice(&line).map_err(|error| {
            Failure::invalid(format!("the first request cannot be read: {error}"))
        })?;
        if method != "start" {
            return Err(Failure::invalid("the first request must be `start`"));
        }
        if params["version"] != VERSION {
            return Err(Failure::invalid(format!(
                "the SDK speaks version {} of the protocol, and this executable speaks version {VERSION}; \
                 upgrade the older of the two",
                params["version"]
            )));
        }
        Self::deserialize(params)
            .map_err(|error| Failure::invalid(format!("cannot start: {error}")))
    }
}
