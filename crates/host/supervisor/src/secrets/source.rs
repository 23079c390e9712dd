//! Reading one secret from where the policy says that it is.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use cofferdam_plan::Planner;
use cofferdam_policy::{JsonSource, Secret, SecretSource};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_state::HostEnv;
use serde_json::Value;

use super::command::HostCommand;
use super::error::SecretError;
use super::setting::Setting;

const MAX_BYTES: u64 = 16 << 10;
const MAX_JSON_BYTES: u64 = 4 << 20;

/// A larger time is in milliseconds. As seconds, this is in the year 5138.
const MAX_SECONDS: u64 = 100_000_000_000;

#[derive(Clone)]
pub enum Source {
    Fixed(Vec<u8>),
    File(PathBuf),
    Json(PathBuf, JsonSource),
    Setting(Setting),
    Command(HostCommand),
}

/// A secret as it was read.
pub struct Reading {
    pub value: SecretValue,
    pub expires: Option<SystemTime>,
}

/// Whether there is anything to read. A command is not run to find out.
pub fn is_present(secret: &Secret, host_env: &HostEnv) -> bool {
    match &secret.from {
        SecretSource::Client => false,
        SecretSource::Env(name) => host_env.variable(name).is_some(),
        SecretSource::File(_) | SecretSource::Setting { .. } => host_env
            .file_of(&secret.from)
            .is_some_and(|path| path.exists()),
        SecretSource::Json(field) => read_json(&host_env.locate(&field.file), field).is_ok(),
        SecretSource::Command(words) => words.first().is_some_and(|name| {
            host_env
                .search_path()
                .iter()
                .any(|directory| directory.join(name).is_file())
                || host_env.anchor(&name.into()).is_file()
        }),
    }
}

/// What is lacking, for a secret that is not present.
pub fn absence(secret: &Secret, host_env: &HostEnv) -> String {
    match &secret.from {
        SecretSource::Env(name) => SecretError::Unset(name.clone()).to_string(),
        SecretSource::File(path) => format!("{} does not exist", host_env.anchor(path).display()),
        SecretSource::Json(field) => read_json(&host_env.locate(&field.file), field)
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default(),
        SecretSource::Setting { file, .. } => format!("{file} does not exist"),
        SecretSource::Command(words) => format!("{} is not installed", words[0]),
        SecretSource::Client => SecretError::NotInRun.to_string(),
    }
}

impl Source {
    pub fn locate(
        secret: &Secret,
        host_env: &HostEnv,
        planner: &Planner,
    ) -> Result<Self, SecretError> {
        if let Some(path) = host_env.file_of(&secret.from) {
            refuse_reachable(&path, planner)?;
        }
        Ok(match &secret.from {
            SecretSource::Env(name) => {
                let value = host_env
                    .variable(name)
                    .ok_or_else(|| SecretError::Unset(name.clone()))?;
                Self::Fixed(value.as_encoded_bytes().into())
            }
            SecretSource::Client => return Err(SecretError::NotInRun),
            SecretSource::File(path) => Self::File(host_env.anchor(path)),
            SecretSource::Json(field) => Self::Json(host_env.locate(&field.file), field.clone()),
            SecretSource::Setting { file, key } => Self::Setting(Setting::locate(
                file,
                key,
                host_env,
                planner.circumstances().1,
            )?),
            SecretSource::Command(words) => {
                Self::Command(HostCommand::find(words, host_env, planner.files())?)
            }
        })
    }

    pub fn read(&self) -> Result<Reading, SecretError> {
        let (bytes, expires) = match self {
            Self::Fixed(bytes) => (bytes.clone(), None),
            Self::File(path) => (read_file(path, MAX_BYTES + 1)?, None),
            Self::Json(path, field) => read_json(path, field)?,
            Self::Setting(setting) => (setting.read()?.expose().into(), None),
            Self::Command(command) => (command.output(MAX_BYTES + 1)?, None),
        };
        let text = cofferdam_policy::decode_text(&bytes).map_err(|_| SecretError::NotText)?;
        match text.trim() {
            _ if bytes.len() as u64 > MAX_BYTES => Err(SecretError::TooLong),
            "" => Err(SecretError::Empty),
            value if value.starts_with('{') && serde_json::from_str::<Value>(value).is_ok() => {
                Err(SecretError::WholeObject)
            }
            value if value.chars().any(char::is_control) => Err(SecretError::SeveralLines),
            value => Ok(Reading {
                value: SecretValue::from(value),
                expires: expires.or_else(|| jwt_expiry(value)),
            }),
        }
    }
}

/// Its mask would go when the file is rotated, and a worker could read it before the mask is back.
fn refuse_reachable(path: &Path, planner: &Planner) -> Result<(), SecretError> {
    if let Some(grant) = planner.grant_that_exposes(path) {
        return Err(SecretError::Reachable {
            path: path.into(),
            grant,
        });
    }
    // A pipe from the shell, as in `<(command)`, resolves to no path.
    if path.starts_with("/dev") || path.starts_with("/proc") {
        return Ok(());
    }
    planner
        .files()
        .resolve(path)
        .map(drop)
        .map_err(SecretError::at(path))
}

fn read_file(path: &Path, most: u64) -> Result<Vec<u8>, SecretError> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(SecretError::at(path))
}

fn read_json(
    path: &Path,
    field: &JsonSource,
) -> Result<(Vec<u8>, Option<SystemTime>), SecretError> {
    let text = cofferdam_policy::decode_text(&read_file(path, MAX_JSON_BYTES)?).unwrap_or_default();
    let json: Value = serde_json::from_str(&text).map_err(|_| SecretError::NotJson(path.into()))?;
    let value = json
        .pointer(&field.pointer)
        .and_then(Value::as_str)
        .filter(|value| !value.is_empty());
    let value = value.ok_or_else(|| SecretError::NoField {
        path: path.into(),
        pointer: field.pointer.clone(),
    })?;
    Ok((
        value.into(),
        field
            .expires
            .as_ref()
            .and_then(|pointer| time(json.pointer(pointer)?)),
    ))
}

fn jwt_expiry(token: &str) -> Option<SystemTime> {
    let claims = BASE64_URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?)
        .ok()?;
    time(&serde_json::from_slice::<Value>(&claims).ok()?["exp"])
}

fn time(number: &Value) -> Option<SystemTime> {
    let count = number.as_u64()?;
    UNIX_EPOCH.checked_add(if count > MAX_SECONDS {
        Duration::from_millis(count)
    } else {
        Duration::from_secs(count)
    })
}
