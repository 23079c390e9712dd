//! Secrets: where each is found, where it may be sent, and which of several a role gets.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::net::{NetRule, Origin};
use crate::{OsPath, SettingsFile, Sourced, UserPath, Variable};

/// A credential that couriers add to requests. This is where to find it, never its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    /// Where the value comes from.
    pub from: SecretSource,
    /// The only origins that it is sent to.
    pub origins: Vec<Origin>,
    /// How it is sent.
    pub injection: Injection,
    /// A variable to set to a dummy, for clients that insist on having a key.
    pub placeholder: Option<Variable>,
    /// How long a value is used before it is read again.
    pub refresh: Option<Duration>,
    /// What replaces a value that has expired or was refused. Each is tried in turn.
    pub renew: Vec<Renewal>,
    /// If it is absent, and so is each alternative, the run goes on without it.
    pub is_optional: bool,
    /// The secret to use in its place if it is absent.
    pub otherwise: Option<Sourced<String>>,
    /// Only `run` uses it, and never an agent of Cofferdam's own.
    pub is_run_only: bool,
    /// If there are any, the only requests that carry it. A role that has the secret may make them.
    pub net: Vec<Sourced<NetRule>>,
    /// Added to a role that has the secret.
    pub env: Vec<Sourced<Variable>>,
    /// Likewise.
    pub settings: Vec<Sourced<SettingsFile>>,
}

/// Where the supervisor finds a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub enum SecretSource {
    Env(String),
    File(OsPath),
    Json(JsonSource),
    /// One key in the settings of a package manager.
    Setting {
        file: UserPath,
        key: String,
    },
    Command(Vec<String>),
    /// A sandbox's client has given the value.
    Client,
}

/// One field of a JSON file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JsonSource {
    /// The file.
    pub file: UserPath,
    /// A JSON pointer to the value.
    pub pointer: String,
    /// A JSON pointer to the time at which it expires. A JWT says so itself.
    pub expires: Option<String>,
}

/// A program that writes a new value to a secret's file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Renewal {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Lines for its standard input.
    pub input: Vec<String>,
}

/// The header that carries a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub enum Injection {
    /// `template` holds `{}` where the secret goes.
    Header { name: String, template: String },
    /// HTTP Basic authentication, with the secret as this user's password.
    Basic { user: String },
}

impl Injection {
    /// `Authorization: Bearer {}`.
    pub fn bearer() -> Self {
        Self::Header {
            name: "authorization".into(),
            template: "Bearer {}".into(),
        }
    }
}

impl Secret {
    /// One that is required, and goes with every request to `origins`.
    pub fn new(from: SecretSource, origins: Vec<Origin>, injection: Injection) -> Self {
        Self {
            from,
            origins,
            injection,
            placeholder: None,
            refresh: None,
            renew: Vec::new(),
            is_optional: false,
            otherwise: None,
            is_run_only: false,
            net: Vec::new(),
            env: Vec::new(),
            settings: Vec::new(),
        }
    }
}
