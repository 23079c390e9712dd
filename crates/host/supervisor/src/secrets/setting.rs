//! A registry's token, read from the settings of a package manager.

use std::path::PathBuf;

use cofferdam_files::read_regular;
use cofferdam_plan::helper;
use cofferdam_policy::UserPath;
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::helper::{Finding, Input, Question};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_settings::{Format, tools};
use cofferdam_state::HostEnv;

use super::error::SecretError;

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub struct Setting {
    path: PathBuf,
    format: Format,
    key: String,
    host_env: HostEnv,
    layers: Layers,
}

impl Setting {
    pub fn locate(
        file: &UserPath,
        key: &str,
        host_env: &HostEnv,
        layers: Layers,
    ) -> Result<Self, SecretError> {
        let path = host_env.locate(file);
        let mut known = tools().values().flat_map(|tool| &tool.files);
        let known = known.find(|known| host_env.locate(&known.user_path()) == path);
        let format = known
            .ok_or_else(|| SecretError::UnknownSettings(path.clone()))?
            .format;
        Ok(Self {
            path,
            format,
            key: key.into(),
            host_env: host_env.clone(),
            layers,
        })
    }

    pub fn read(&self) -> Result<SecretValue, SecretError> {
        let bytes =
            read_regular(&self.path, MAX_FILE_BYTES).map_err(SecretError::at(&self.path))?;
        let input = Input::ToolToken {
            format: self.format,
            bytes: bytes.into(),
            key: self.key.clone(),
        };
        let unreadable = |cause: String| SecretError::Io {
            path: self.path.clone(),
            cause,
        };
        let token = match helper::ask(Question::Read {
            layers: self.layers,
            input,
        }) {
            Ok(Finding::ToolToken(token)) => token.map_err(|why| unreadable(why.to_string()))?,
            other => {
                return Err(unreadable(
                    other.err().unwrap_or_else(helper::wrong_answer).to_string(),
                ));
            }
        };
        let token = token.ok_or_else(|| SecretError::NoSetting {
            path: self.path.clone(),
            key: self.key.clone(),
        })?;
        // As in npm's `${NPM_TOKEN}`, and Maven's `${env.TOKEN}`.
        let Some(name) = token
            .expose()
            .strip_prefix("${")
            .and_then(|rest| rest.strip_suffix('}'))
        else {
            return Ok(token);
        };
        let name = name.trim_start_matches("env.").trim_end_matches('?');
        let value = self
            .host_env
            .variable(name)
            .and_then(|value| value.to_str());
        value
            .map(SecretValue::from)
            .ok_or_else(|| SecretError::Unset(name.into()))
    }
}
