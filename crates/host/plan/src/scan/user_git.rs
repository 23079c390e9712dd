//! The user's own git settings, as the host's git would read them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_files::read_regular;
use cofferdam_git::git_config;
use cofferdam_policy::{Glob, OsPath};
use cofferdam_protocol::notice::Warning;
use cofferdam_state::HostEnv;

use crate::scan::host_files::HostFiles;
use crate::scan::repository::{MAX_CONFIG_BYTES, Repository};

const MAX_INCLUDE_DEPTH: usize = 10;
const EXCLUDES_FILE: &str = "core.excludesfile";

#[derive(Default)]
pub struct UserGitConfig {
    /// By keys such as `user.name`.
    pub settings: BTreeMap<String, OsString>,
    /// The files that the config includes, or would in another repository.
    pub included: Vec<PathBuf>,
    /// The user's patterns of files to ignore.
    pub ignored: Vec<u8>,
    pub warnings: Vec<Warning>,
}

struct Reader<'a> {
    host_env: &'a HostEnv,
    repository: Option<&'a Repository>,
    files: &'a HostFiles,
    config: UserGitConfig,
}

impl UserGitConfig {
    pub fn read(host_env: &HostEnv, repository: Option<&Repository>, files: &HostFiles) -> Self {
        let home = &host_env.home;
        let xdg = host_env
            .variable("XDG_CONFIG_HOME")
            .map_or(home.join(".config"), PathBuf::from)
            .join("git");
        let usual = vec![xdg.join("config"), home.join(".gitconfig")];
        let mut reader = Reader {
            host_env,
            repository,
            files,
            config: Self::default(),
        };
        for path in host_env
            .variable("GIT_CONFIG_GLOBAL")
            .map_or(usual, |only| vec![only.into()])
        {
            reader.read(&host_env.anchor(&path.into()), 0, true);
        }

        let mut config = reader.config;
        let named = config.settings.get(EXCLUDES_FILE);
        let ignore = host_env.anchor(&named.map_or(xdg.join("ignore").into(), OsPath::from));
        match files.read_unless_hidden(&ignore, MAX_CONFIG_BYTES) {
            Ok(patterns) => config.ignored = patterns,
            // Git passes over a missing one too, and /dev/null is the usual way to have none.
            Err(_) if !ignore.is_file() => {}
            Err(error) => config.warnings.push(Warning::IgnoreFileNotUsed {
                path: ignore.into(),
                why: cofferdam_protocol::setup::describe(&error),
            }),
        }
        config
    }

    /// The user's `core.hooksPath`.
    pub fn hooks(&self) -> Option<OsPath> {
        self.settings.get("core.hookspath").map(OsPath::from)
    }

    /// The same, if it is one directory for every repository.
    pub fn absolute_hooks(&self, home: &Path) -> Option<PathBuf> {
        self.hooks()
            .map(|hooks| hooks.anchored(Path::new(""), home))
            .filter(|hooks| hooks.is_absolute())
    }
}

impl Reader<'_> {
    fn read(&mut self, path: &Path, depth: usize, is_includer_trusted: bool) {
        let Ok(bytes) = read_regular(path, MAX_CONFIG_BYTES) else {
            return;
        };
        let is_trusted = is_includer_trusted && !self.files.is_untrusted(path);
        let directory = path.parent().unwrap_or(path);
        for (key, value) in git_config::parse(&bytes) {
            if key == "include.path" || (key.starts_with("includeif.") && key.ends_with(".path")) {
                let included = OsPath::from(value).anchored(directory, &self.host_env.home);
                if depth < MAX_INCLUDE_DEPTH
                    && (key == "include.path" || self.applies(&key, directory))
                {
                    self.read(&included, depth + 1, is_trusted);
                }
                self.config.included.push(included);
            } else if is_trusted || key != EXCLUDES_FILE {
                // Whoever chooses that file has it copied in.
                self.config.settings.insert(key, value);
            }
        }
    }

    /// Whether the condition in an `includeIf` key holds for this repository.
    fn applies(&self, key: &str, directory: &Path) -> bool {
        let condition = key
            .strip_suffix(".path")
            .and_then(|key| key.strip_prefix("includeif.gitdir")?.split_once(':'));
        let Some(((_, pattern), repository)) = condition.zip(self.repository) else {
            return false;
        };
        let anywhere = if pattern.starts_with(['/', '~', '.']) {
            ""
        } else {
            "**/"
        };
        let beneath = if pattern.ends_with('/') { "**" } else { "" };
        format!("{anywhere}{pattern}{beneath}")
            .parse::<Glob>()
            .is_ok_and(|glob| {
                glob.anchored(|base| base.anchored(directory, &self.host_env.home))
                    .matches(&repository.git)
            })
    }
}
