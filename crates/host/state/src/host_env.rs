//! The user, their directories and their environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cofferdam_files::private_directory;
use cofferdam_policy::{KeySource, OsPath, Policy, SecretSource, UserPath};
use cofferdam_protocol::setup::{SetupError, Step};

/// Where a run happens. All paths are absolute and free of links.
#[derive(Clone, Debug)]
pub struct HostEnv {
    /// The working directory.
    pub directory: PathBuf,
    /// The user's real home, which need not exist.
    pub home: PathBuf,
    /// Audit logs, trusted hashes and private homes.
    pub state: PathBuf,
    /// The user's own, if the program has named another.
    pub usual_state: Option<PathBuf>,
    /// Compiled parsers.
    pub cache: PathBuf,
    /// The supervisor's environment.
    pub variables: BTreeMap<OsString, OsString>,
}

impl HostEnv {
    /// Looks round, and creates Cofferdam's directories.
    pub fn discover() -> Result<Self, SetupError> {
        Self::discover_with_state(None)
    }

    /// The same, with `state` in place of `$XDG_STATE_HOME`.
    pub fn discover_with_state(state: Option<&Path>) -> Result<Self, SetupError> {
        let directory = std::env::current_dir().step("find the working directory")?;
        let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
        let usual = state.and_then(|state| {
            variables.insert("XDG_STATE_HOME".into(), directory.join(state).into())
        });
        let usual_state =
            usual.and_then(|usual| Path::new(&usual).join("cofferdam").canonicalize().ok());
        Ok(Self {
            usual_state,
            ..Self::new(directory, variables)?
        })
    }

    /// As if the run were started in `directory` with these `variables`.
    pub fn new(
        directory: PathBuf,
        variables: BTreeMap<OsString, OsString>,
    ) -> Result<Self, SetupError> {
        let path = |name: &str| {
            variables
                .get(OsStr::new(name))
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let home = path("HOME")
            .or_else(std::env::home_dir)
            .filter(|home| home.parent().is_some());
        let home = home.map_or("/home/nobody".into(), |home| {
            home.canonicalize().unwrap_or(home)
        });
        let own = |variable: &str, usual: &str, purpose: &str| {
            let preferred = path(variable).unwrap_or(home.join(usual)).join("cofferdam");
            let spare = path("TMPDIR")
                .unwrap_or("/tmp".into())
                .join(format!("cofferdam-{purpose}-{}", nix::unistd::geteuid()));
            // Service accounts have no home to write to.
            let created = private_directory(&preferred)
                .or_else(|error| private_directory(&spare).map_err(|_| error));
            created.step(format_args!(
                "use {} (set {variable} to move it)",
                preferred.display()
            ))
        };
        Ok(Self {
            directory: directory
                .canonicalize()
                .step("find the working directory")?,
            state: own("XDG_STATE_HOME", ".local/state", "state")?,
            usual_state: None,
            cache: own("XDG_CACHE_HOME", ".cache", "cache")?,
            home,
            variables,
        })
    }

    /// The value of a variable, unless it is empty.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables
            .get(OsStr::new(name))
            .map(OsString::as_os_str)
            .filter(|value| !value.is_empty())
    }

    /// A policy's path, made absolute.
    pub fn anchor(&self, path: &OsPath) -> PathBuf {
        path.anchored(&self.directory, &self.home)
    }

    /// Where one of the user's own files is, which a variable may have moved.
    pub fn locate(&self, path: &UserPath) -> PathBuf {
        self.anchor(&path.on_host(|name| self.variable(name).map(OsString::from)))
    }

    /// The file that a secret is read from, if it is read from one.
    pub fn file_of(&self, source: &SecretSource) -> Option<PathBuf> {
        match source {
            SecretSource::File(path) => Some(self.anchor(path)),
            SecretSource::Json(field) => Some(self.locate(&field.file)),
            SecretSource::Setting { file, .. } => Some(self.locate(file)),
            SecretSource::Env(_) | SecretSource::Command(_) | SecretSource::Client => None,
        }
    }

    /// Each file that one of the policy's secrets or API keys is read from.
    pub fn secret_files(&self, policy: &Policy) -> Vec<PathBuf> {
        let secrets = policy
            .secrets
            .values()
            .filter_map(|secret| self.file_of(&secret.from));
        let keys = policy
            .serve
            .keys
            .values()
            .filter_map(|key| match &key.from {
                KeySource::File(path) => Some(self.anchor(path)),
                KeySource::Env(_) => None,
            });
        secrets.chain(keys).collect()
    }

    /// The user's personal policy, and after it where that usually is.
    pub fn personal_policies(&self) -> [PathBuf; 2] {
        let usual = self.home.join(".config");
        let chosen = self
            .variable("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        [chosen.unwrap_or(usual.clone()), usual].map(|config| config.join("cofferdam/policy.toml"))
    }

    /// The entries of `PATH`. Relative ones are left out, since they name the workspace.
    pub fn search_path(&self) -> Vec<PathBuf> {
        let path = self
            .variable("PATH")
            .unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref());
        let mut entries = Vec::new();
        for entry in std::env::split_paths(path).filter(|entry| entry.is_absolute()) {
            if !entries.contains(&entry) {
                entries.push(entry);
            }
        }
        entries
    }

    /// Cofferdam's directories, with the usual ones even when variables point elsewhere.
    pub fn own_directories(&self) -> Vec<PathBuf> {
        let usual = [".local/state/cofferdam", ".cache/cofferdam"]
            .map(|path| self.home.join(path).canonicalize());
        let mut all: Vec<PathBuf> = usual
            .into_iter()
            .flatten()
            .chain(
                self.personal_policies()
                    .iter()
                    .filter_map(|file| file.parent()?.canonicalize().ok()),
            )
            .chain([self.state.clone(), self.cache.clone()])
            .chain(self.usual_state.clone())
            .collect();
        all.sort();
        all.dedup();
        all
    }
}
