//! One policy file, and the files that it extends.

use std::path::PathBuf;

use cofferdam_files::read_regular;
use cofferdam_plan::{helper, layers};
use cofferdam_policy::{MAX_BYTES, OsPath, ParseContext, Policy, PolicyError, UntrustedPolicy};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::helper::{Finding, Input, Question};
use cofferdam_protocol::setup::describe;
use cofferdam_state::HostEnv;
use cofferdam_state::trust::{Texts, Trust};

use crate::error::RunError;

const MAX_EXTENDED_FILES: usize = 16;

pub struct PolicyFile {
    /// What messages call it.
    pub name: String,
    pub path: PathBuf,
    /// What its relative paths start at, if not the working directory.
    pub base: OsPath,
    /// All that has been read so far.
    pub texts: Texts,
}

/// For a trusted policy that is no file.
pub fn context(host_env: &HostEnv) -> ParseContext {
    let variables = host_env
        .variables
        .iter()
        .filter_map(|(name, value)| Some((name.to_str()?.into(), value.to_str()?.into())));
    ParseContext {
        variables: Some(variables.collect()),
        ..ParseContext::default()
    }
}

impl PolicyFile {
    pub fn new(name: String, path: PathBuf, bytes: Vec<u8>) -> Self {
        Self {
            name,
            path,
            base: OsPath::default(),
            texts: Texts {
                own: bytes,
                ..Texts::default()
            },
        }
    }

    /// Its own, and those of the files that it extends.
    pub fn paths(&self, host_env: &HostEnv) -> Vec<PathBuf> {
        let extended = self
            .texts
            .extended
            .keys()
            .map(|name| self.locate(name, host_env));
        extended
            .chain([self.path.clone()])
            .filter(|path| path.is_file())
            .collect()
    }

    /// Whether one of its paths may have `..` in it.
    pub fn may_name_a_parent(&self) -> bool {
        let texts = self.texts.joined();
        texts
            .windows(3)
            .any(|three| matches!(three, [b'.', b'.', b'/' | b'"' | b'\'']))
    }

    fn locate(&self, name: &OsPath, host_env: &HostEnv) -> PathBuf {
        name.anchored(&self.path.with_file_name(""), &host_env.home)
    }

    /// For a file that the user has named.
    pub fn parse_trusted(&mut self, host_env: &HostEnv) -> Result<Policy, RunError> {
        self.complete(host_env, |file| Ok(file.parse_here(host_env)))
    }

    /// Nothing, if the user does not trust the whole of it. No byte that they do not trust is parsed.
    pub fn parse_if_trusted(
        &mut self,
        trust: &Trust,
        host_env: &HostEnv,
    ) -> Result<Option<Policy>, RunError> {
        let parse = |file: &Self| {
            Ok(trust
                .covers_part(&file.texts)
                .then(|| file.parse_here(host_env))
                .transpose())
        };
        Ok(self
            .complete(host_env, parse)?
            .filter(|_| trust.covers(&self.texts)))
    }

    /// Has a helper read it.
    pub fn parse_confined(
        &mut self,
        host_env: &HostEnv,
        layers: Layers,
    ) -> Result<UntrustedPolicy, RunError> {
        self.complete(host_env, |file| {
            let input = Input::Policy {
                name: file.name.clone(),
                bytes: file.texts.own.clone().into(),
                context: file.context(ParseContext::default()),
            };
            match helper::ask(Question::Read { layers, input }) {
                Ok(Finding::Policy(policy)) => Ok(*policy),
                Ok(_) => Err(helper::wrong_answer().into()),
                Err(error) => Err(layers::diagnose(layers).map_or(error.into(), RunError::from)),
            }
        })
    }

    fn context(&self, rest: ParseContext) -> ParseContext {
        ParseContext {
            base: self.base.clone(),
            files: self.texts.extended.clone(),
            ..rest
        }
    }

    fn parse_here(&self, host_env: &HostEnv) -> Result<Policy, PolicyError> {
        Policy::parse_in(
            &self.name,
            &self.texts.own,
            &self.context(context(host_env)),
        )
    }

    /// Reads each file that `parse` finds lacking, until it lacks none.
    fn complete<T>(
        &mut self,
        host_env: &HostEnv,
        parse: impl Fn(&Self) -> Result<Result<T, PolicyError>, RunError>,
    ) -> Result<T, RunError> {
        loop {
            let error = match parse(self)? {
                Ok(parsed) => return Ok(parsed),
                Err(error) => error,
            };
            // The name may come from a helper.
            let is_new = |name: &OsPath| {
                name.extension().is_some_and(|ending| ending == "toml")
                    && !self.texts.extended.contains_key(name)
            };
            let Some(name) = error.wanted.clone().filter(is_new) else {
                return Err(error.into());
            };
            if self.texts.extended.len() == MAX_EXTENDED_FILES {
                return Err(error
                    .because(format!(
                        "a policy may come to extend {MAX_EXTENDED_FILES} files at most"
                    ))
                    .into());
            }
            let path = self.locate(&name, host_env);
            let bytes = read_regular(&path, MAX_BYTES as u64).map_err(|cause| {
                error.because(format!(
                    "cannot read {}: {}",
                    path.display(),
                    describe(&cause)
                ))
            })?;
            self.texts.extended.insert(name, bytes);
        }
    }
}
