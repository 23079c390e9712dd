//! The API keys. Each stands for one tenant.

use std::cell::Cell;
use std::ffi::OsStr;

use cofferdam_policy::{ApiKey, KeySource, Serve, decode_text};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::service::{Fault, ServiceError};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_state::HostEnv;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::Mutex;

use crate::quota::{InHand, RateLimit};
use crate::store::{Store, random_hex};
use crate::{Options, cluster};

const VARIABLE: &str = "COFFERDAM_API_KEY";
/// The tenant whose key is in that variable, or was made by the server.
const DEFAULT: &str = "default";
const MIN_BYTES_BEYOND_LOOPBACK: usize = 20;
const MAX_BYTES: u64 = 4096;

pub struct Key {
    pub name: String,
    pub settings: ApiKey,
    value: SecretValue,
    pub rate: RateLimit,
    /// How many sandboxes it has that have processes.
    pub running: Cell<u32>,
    pub in_hand: InHand,
    /// Held while one of its templates is made ready for another node, and while one is copied here.
    pub sending: Mutex<()>,
    pub receiving: Mutex<()>,
}

pub struct Keys(Vec<Key>);

/// Compares in a time that depends on neither the content nor the length of `known`.
pub fn is_same(known: &str, presented: &str) -> bool {
    Sha256::digest(known)
        .as_slice()
        .ct_eq(Sha256::digest(presented).as_slice())
        .into()
}

fn read(source: &KeySource, host_env: &HostEnv, step: &str) -> Result<String, SetupError> {
    let bytes = match source {
        KeySource::Env(name) => {
            let unset = || failure(step, format_args!("the variable {name} is not set"));
            host_env
                .variable(name)
                .ok_or_else(unset)?
                .as_encoded_bytes()
                .to_vec()
        }
        KeySource::File(path) => {
            let real = host_env.anchor(path).canonicalize();
            let bytes =
                real.and_then(|path| cofferdam_files::read_through_no_link(&path, MAX_BYTES));
            bytes.step(format_args!("{step} from {path}"))?
        }
    };
    let text = decode_text(&bytes).map_err(|why| failure(step, why))?;
    Ok(text.trim().into())
}

impl Keys {
    /// Also returns the key that the server has made, if the operator has given none.
    pub fn read(
        serve: &Serve,
        host_env: &HostEnv,
        store: &Store,
        options: &Options,
    ) -> Result<(Self, Option<String>), SetupError> {
        let mut listed = Vec::from_iter(
            serve
                .keys
                .iter()
                .map(|(name, key)| (name.as_str(), key.value.clone())),
        );
        let is_made = listed.is_empty() && host_env.variable(VARIABLE).is_none();
        if is_made && options.node.is_some() {
            return Err(failure(
                "join the cluster",
                format_args!(
                    "every node needs the same API keys, so give one in {VARIABLE} or in the policy"
                ),
            ));
        }
        // Older SDKs accept only this shape.
        let made = is_made
            .then(|| store.text("key", || format!("e2b_{}", random_hex::<20>())))
            .transpose()?;
        let is_listed = |(name, key): &(&str, ApiKey)| {
            *name == DEFAULT || key.from == KeySource::Env(VARIABLE.into())
        };
        if is_made || (host_env.variable(VARIABLE).is_some() && !listed.iter().any(is_listed)) {
            let from = KeySource::Env(VARIABLE.into());
            listed.push((
                DEFAULT,
                ApiKey {
                    from,
                    sandboxes: None,
                    stored: None,
                    rate: None,
                    metrics: true,
                },
            ));
        }
        let mut keys = Self(Vec::new());
        for (name, settings) in listed {
            let step = format!("read the API key {name:?}");
            let value = made
                .clone()
                .map_or_else(|| read(&settings.from, host_env, &step), Ok)?;
            if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(failure(step, "a key is one word of ASCII"));
            } else if value.len() < MIN_BYTES_BEYOND_LOOPBACK && !options.listen.ip().is_loopback()
            {
                return Err(failure(
                    step,
                    format_args!(
                        "beyond loopback, a key needs {MIN_BYTES_BEYOND_LOOPBACK} characters or more"
                    ),
                ));
            } else if let Ok(other) = keys.holder(&value) {
                return Err(failure(
                    step,
                    format_args!("it is the same as {:?}", other.name),
                ));
            }
            let rate = RateLimit::per_second(settings.rate);
            keys.0.push(Key {
                name: name.into(),
                settings,
                value: value.as_str().into(),
                rate,
                running: Cell::new(0),
                in_hand: InHand::default(),
                sending: Mutex::default(),
                receiving: Mutex::default(),
            });
        }
        Ok((keys, made))
    }

    /// Whether a variable holds a key, and so must not reach a sandbox's supervisor.
    pub fn is_read_from(&self, variable: &OsStr) -> bool {
        let is_it =
            |key: &Key| matches!(&key.settings.from, KeySource::Env(name) if **name == *variable);
        variable == VARIABLE || variable == cluster::KEY_VARIABLE || self.0.iter().any(is_it)
    }

    pub fn holder(&self, presented: &str) -> Result<&Key, ServiceError> {
        // Every one is compared, so the time does not say which came close.
        let matching = self
            .0
            .iter()
            .filter(|key| is_same(key.value.expose(), presented));
        let found = Vec::from_iter(matching).pop();
        found.ok_or_else(|| Fault::Unauthorized.because("the API key is missing or wrong"))
    }

    pub fn named(&self, name: &str) -> Option<&Key> {
        self.0.iter().find(|key| key.name == name)
    }

    pub fn all(&self) -> &[Key] {
        &self.0
    }
}
