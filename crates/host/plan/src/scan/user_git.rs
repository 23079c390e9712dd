//! The user's own git settings. Each file that they include becomes a filtered copy that is included
//! on the same condition, so git inside resolves them as it would outside.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_git::git_config::{self, Settings, split_key};
use cofferdam_policy::{Glob, OsPath};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, describe};
use cofferdam_settings::{Format, tools};

use crate::scan::Scanner;
use crate::scan::repository::{MAX_CONFIG_BYTES, mentions};
use crate::scan::tool_settings::ToolSettings;

/// As in git.
const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_FILES: usize = 256;
const EXCLUDES_FILE: &str = "core.excludesfile";
const ATTRIBUTES_FILE: &str = "core.attributesfile";
pub const SIGNERS_FILE: &str = "gpg.ssh.allowedsignersfile";
const HOOKS_PATH: &str = "core.hookspath";

#[derive(Default)]
pub struct UserGitConfig {
    /// The copies, of which the first stands for all. An include's value is a name from [`copy_name`].
    pub copies: Vec<Settings>,
    /// By keys such as `user.name`, what holds in the repository around the working directory. Only
    /// conditions on its path are followed here.
    pub settings: BTreeMap<String, OsString>,
    /// The files that the config includes, or would in another repository.
    pub included: Vec<PathBuf>,
    /// Each `core.hooksPath`, on whatever condition.
    pub hooks: Vec<OsPath>,
    /// Each start of a URL that the user has git replace, and what with.
    pub rewrites: Vec<(String, String)>,
    /// The public keys that signatures are checked against.
    pub signers: Option<Vec<u8>>,
    /// The user's patterns of files to ignore.
    pub ignored: Vec<u8>,
    /// The user's attributes, which choose filters among other things.
    pub attributes: Vec<u8>,
}

/// The name of the copy at this position.
pub fn copy_name(position: usize) -> String {
    format!("gitconfig-user-{position}")
}

/// How a file came to be read.
#[derive(Clone, Copy)]
struct Inclusion {
    depth: usize,
    /// No worker or repository could have written a file on the way to it.
    is_trusted: bool,
    /// Its conditions hold in the repository around the working directory.
    applies: bool,
}

struct Reader<'a> {
    scanner: &'a Scanner<'a>,
    found: &'a mut ToolSettings,
    config: UserGitConfig,
}

impl UserGitConfig {
    /// What the settings leave out and name is added to `found`.
    pub fn read(scanner: &Scanner, found: &mut ToolSettings) -> Result<Self, SetupError> {
        let host_env = scanner.host_env;
        let usual: Vec<PathBuf> = tools()["git"]
            .files
            .iter()
            .map(|file| host_env.locate(&file.user_path()))
            .collect();
        let xdg = usual[0].with_file_name("");
        let mut reader = Reader {
            scanner,
            found,
            config: Self {
                copies: vec![Settings::new()],
                ..Self::default()
            },
        };
        for path in host_env
            .variable("GIT_CONFIG_GLOBAL")
            .map_or(usual, |only| vec![host_env.anchor(&only.into())])
        {
            let copy = reader.read(
                &path,
                Inclusion {
                    depth: 0,
                    is_trusted: true,
                    applies: true,
                },
            )?;
            reader.config.copies[0].extend(copy.map(|name| ("include.path".into(), name.into())));
        }
        reader.config.ignored = reader.read_named(EXCLUDES_FILE, xdg.join("ignore"));
        reader.config.attributes = reader.read_named(ATTRIBUTES_FILE, xdg.join("attributes"));
        reader.config.signers = reader.read_signers();
        Ok(reader.config)
    }

    /// Those of the hooks that are one directory for every repository.
    pub fn absolute_hooks(&self, home: &Path) -> impl Iterator<Item = PathBuf> {
        self.hooks
            .iter()
            .map(|hooks| hooks.anchored(Path::new(""), home))
            .filter(|hooks| hooks.is_absolute())
    }
}

impl Reader<'_> {
    /// Returns the name of the file's copy, if it has one.
    fn read(&mut self, path: &Path, inclusion: Inclusion) -> Result<Option<String>, SetupError> {
        let (host_env, position) = (self.scanner.host_env, self.config.copies.len());
        let shown_as = path
            .strip_prefix(&host_env.home)
            .map_or(path.into(), |rest| Path::new("~").join(rest))
            .display()
            .to_string();
        if inclusion.depth > MAX_INCLUDE_DEPTH || position > MAX_FILES {
            let why =
                format!("git's settings may include {MAX_FILES} files, {MAX_INCLUDE_DEPTH} deep");
            self.found.warnings.push(Warning::SettingsNotUsed {
                file: shown_as,
                why,
            });
            return Ok(None);
        }
        let Some(filtered) =
            self.scanner
                .read_settings(("git", Format::Git), path, &shown_as, self.found)?
        else {
            return Ok(None);
        };
        let is_untrusted = self.scanner.files.is_untrusted(path);
        let is_trusted = inclusion.is_trusted && !is_untrusted;
        // Whoever wrote the including file chose this one, and must not learn what else is in it.
        let is_name_only = !inclusion.is_trusted && !is_untrusted;
        self.found
            .note(self.scanner, "git", &shown_as, &filtered, is_trusted);
        self.config.copies.push(Settings::new());

        let directory = path.parent().unwrap_or(path);
        for (key, mut value) in filtered.kept {
            if git_config::is_include(&key) {
                let (key, holds) = self.condition(&key, directory);
                let included = OsPath::from(value).anchored(directory, &host_env.home);
                let inner = Inclusion {
                    depth: inclusion.depth + 1,
                    is_trusted,
                    applies: inclusion.applies && holds,
                };
                let copy = self.read(&included, inner)?;
                self.config.copies[position].extend(copy.map(|name| (key, name.into())));
                self.config.included.push(included);
                continue;
            }
            self.config
                .hooks
                .extend((key == HOOKS_PATH).then(|| (&value).into()));
            if let ("url", Some(base), "insteadof" | "pushinsteadof") = split_key(&key)
                && is_trusted
            {
                self.config
                    .rewrites
                    .push((value.to_string_lossy().into(), base.into()));
            }
            // Whoever chooses these has a file copied in, or a key used.
            let is_a_grant = [
                EXCLUDES_FILE,
                ATTRIBUTES_FILE,
                SIGNERS_FILE,
                "user.signingkey",
            ]
            .contains(&&*key);
            if inclusion.applies && (is_trusted || !is_a_grant) {
                self.config.settings.insert(key.clone(), value.clone());
            }
            // HOME may be elsewhere inside.
            if tools()["git"].is_path(&key) && Path::new(&value).starts_with("~") {
                value = host_env.anchor(&value.into()).into();
            }
            if !is_name_only || ["user.name", "user.email"].contains(&&*key) {
                self.config.copies[position].push((key, value));
            }
        }
        Ok(Some(copy_name(position)))
    }

    /// The key of an include as it must read in a copy, and whether its condition holds here.
    fn condition(&self, key: &str, directory: &Path) -> (String, bool) {
        let (_, condition, _) = split_key(key);
        let Some((kind @ ("gitdir" | "gitdir/i"), pattern)) =
            condition.and_then(|text| text.split_once(':'))
        else {
            return (key.into(), condition.is_none());
        };
        let pattern = match pattern.split_once('/') {
            Some(("~", rest)) => format!("{}/{rest}", self.scanner.host_env.home.display()),
            Some((".", rest)) => format!("{}/{rest}", directory.display()),
            _ => pattern.into(),
        };
        let anywhere = if pattern.starts_with('/') { "" } else { "**/" };
        let beneath = if pattern.ends_with('/') { "**" } else { "" };
        let fold = |text: String| {
            if kind == "gitdir" {
                text
            } else {
                text.to_ascii_lowercase()
            }
        };
        let glob = fold(format!("{anywhere}{pattern}{beneath}"))
            .parse::<Glob>()
            .ok();
        let holds = glob
            .zip(self.scanner.repository.as_ref())
            .is_some_and(|(glob, repository)| {
                glob.matches(fold(repository.git.display().to_string()).as_ref())
            });
        (format!("includeif.{kind}:{pattern}.path"), holds)
    }

    /// It is usually in `~/.ssh`, which is hidden.
    fn read_signers(&self) -> Option<Vec<u8>> {
        let (files, path) = (
            &self.scanner.files,
            self.scanner
                .host_env
                .anchor(&self.config.settings.get(SIGNERS_FILE)?.into()),
        );
        let is_users = !files.is_untrusted(&path) && !files.is_hidden_by_policy(&path);
        is_users
            .then(|| files.read(&path, MAX_CONFIG_BYTES).ok())?
            .filter(|bytes| !mentions(bytes, "PRIVATE KEY"))
    }

    /// The content of the file that `key` names, or else of `usual`.
    fn read_named(&mut self, key: &str, usual: PathBuf) -> Vec<u8> {
        let path = self
            .config
            .settings
            .get(key)
            .map_or(usual, |named| self.scanner.host_env.anchor(&named.into()));
        // Git passes over a missing one too, and /dev/null is the usual way to have none.
        if !path.is_file() {
            return Vec::new();
        }
        self.scanner
            .files
            .read_unless_hidden(&path, MAX_CONFIG_BYTES)
            .unwrap_or_else(|error| {
                self.found.warnings.push(Warning::GitFileNotUsed {
                    path: path.into(),
                    why: describe(&error),
                });
                Vec::new()
            })
    }
}
