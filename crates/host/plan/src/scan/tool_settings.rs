//! The user's settings for package managers and version managers, as a role is to have them.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cofferdam_policy::{OsPath, Source, Sourced, UserPath, star_matches};
use cofferdam_protocol::helper::{Filtered, Token};
use cofferdam_protocol::notice::{LeftOut, Warning};
use cofferdam_protocol::setup::{SetupError, describe};
use cofferdam_settings::{Format, Tool, Verdict, tools, url};

use super::{Scanner, filtered};

/// Each names a file of certificate authorities, for some client.
const AUTHORITY_VARIABLES: &[&str] = &[
    "AWS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
];

/// All that comes in, and what does not.
#[derive(Default)]
pub struct ToolSettings {
    /// The files of the user's home, by their place in it. One that the user lacks has no text.
    pub(crate) in_home: Vec<(PathBuf, Option<String>)>,
    /// The files in the directories above the working directory.
    pub(crate) above: Vec<(PathBuf, String)>,
    pub(crate) variables: Vec<(String, OsString)>,
    /// The files and directories that the settings name.
    pub(crate) paths: Vec<Sourced<PathBuf>>,
    /// Files of further certificate authorities.
    pub authorities: Vec<PathBuf>,
    /// What stays outside.
    pub left_out: Vec<LeftOut>,
    /// Each setting that names a registry: the tool, the key and the URL.
    pub(crate) registries: Vec<(&'static str, String, String)>,
    /// Each registry's token: the tool, the file, and where in that it is.
    pub(crate) tokens: Vec<(&'static str, UserPath, Token)>,
    /// Why some file is not used at all.
    pub warnings: Vec<Warning>,
}

impl ToolSettings {
    /// Notes what the file `shown_as` of `tool` leaves out and names. Only a file that no worker or
    /// repository could have written has a say in what is granted or trusted.
    pub(super) fn note(
        &mut self,
        scanner: &Scanner,
        tool: &'static str,
        shown_as: &str,
        filtered: &Filtered,
        is_trusted: bool,
    ) {
        let (mut secret, mut unknown) = (filtered.secret.clone(), filtered.unknown.clone());
        secret.dedup();
        unknown.dedup();
        if !(secret.is_empty() && unknown.is_empty()) {
            self.left_out.push(LeftOut {
                tool: tool.into(),
                file: shown_as.into(),
                secret,
                unknown,
            });
        }
        let locate = |path: &OsPath| {
            Some(path.anchored(Path::new(""), &scanner.host_env.home))
                .filter(|path| path.is_absolute())
        };
        for (key, value) in &filtered.kept {
            if let Some(path) = locate(&value.into()).filter(|_| tools()[tool].is_path(key)) {
                let source = Source::Setting(format!(
                    "{} in your {shown_as}",
                    key.trim_start_matches('$')
                ));
                if is_trusted {
                    self.paths.push(source.gives(path));
                } else if path.exists() && !scanner.files.is_untrusted(&path) {
                    let why = "a worker or the repository could have written that setting; --read grants the path".into();
                    self.warnings.push(Warning::DotfileNotShown {
                        path: path.into(),
                        named_by: source,
                        why,
                    });
                }
            }
            if is_trusted && tools()[tool].is_registry(key) {
                let value = value.to_string_lossy();
                self.registries
                    .extend(url::web_addresses(&value).map(|url| (tool, key.clone(), url.into())));
            }
        }
        self.authorities.extend(
            filtered
                .authorities
                .iter()
                .filter(|_| is_trusted)
                .filter_map(locate),
        );
    }
}

impl Scanner<'_> {
    /// Adds every tool's settings but git's to `found`.
    pub(super) fn read_tool_settings(&self, found: &mut ToolSettings) -> Result<(), SetupError> {
        for (name, tool) in tools() {
            self.read_variables(name, tool, found);
            for file in tool.files.iter().filter(|file| file.format != Format::Git) {
                let user_path = file.user_path();
                let path = self.host_env.locate(&user_path);
                let filtered =
                    self.read_settings((name, file.format), &path, &user_path.to_string(), found)?;
                let tokens = filtered
                    .iter()
                    .flat_map(|filtered| &filtered.tokens)
                    .filter(|_| !self.files.is_untrusted(&path));
                found
                    .tokens
                    .extend(tokens.map(|token| (name.as_str(), user_path.clone(), token.clone())));
                let text =
                    file.add.clone() + &filtered.map(|filtered| filtered.text).unwrap_or_default();
                let text = Some(text).filter(|text| !text.is_empty());
                found
                    .in_home
                    .extend(user_path.in_home().map(|place| (place.into(), text)));
            }
            for directory in self.host_env.directory.ancestors().skip(1) {
                // A run that was granted such a directory could have left a link there to any file.
                let paths = tool
                    .above
                    .iter()
                    .map(|(file, format)| (directory.join(file), *format));
                for (path, format) in paths
                    .filter(|(path, _)| path.symlink_metadata().is_ok_and(|file| file.is_file()))
                {
                    if !self.files.is_untrusted(&path)
                        && let Some(filtered) = self.read_settings(
                            (name, format),
                            &path,
                            &path.to_string_lossy(),
                            found,
                        )?
                    {
                        found.above.push((path, filtered.text));
                    }
                }
            }
        }
        let named = AUTHORITY_VARIABLES
            .iter()
            .filter_map(|name| self.host_env.variable(name));
        found
            .authorities
            .extend(named.map(|path| self.host_env.anchor(&path.into())));
        found.authorities.sort();
        found.authorities.dedup();
        found
            .authorities
            .retain(|path| path.is_file() && !super::network::is_system_bundle(path));
        Ok(())
    }

    /// The file at `path`, filtered, if the user has one and does not hide it.
    pub(super) fn read_settings(
        &self,
        (tool, format): (&'static str, Format),
        path: &Path,
        shown_as: &str,
        found: &mut ToolSettings,
    ) -> Result<Option<Filtered>, SetupError> {
        if !path.exists() || self.files.is_hidden_by_policy(path) {
            return Ok(None);
        }
        if format == Format::Script {
            let unknown = vec!["all of it".into()];
            found.left_out.push(LeftOut {
                tool: tool.into(),
                file: shown_as.into(),
                secret: Vec::new(),
                unknown,
            });
            return Ok(None);
        }
        let why = match self.files.read(path, filtered::MAX_BYTES) {
            // `/dev/null` is the usual way to have no settings.
            Err(error) if error.kind() == ErrorKind::NotFound || path == Path::new("/dev/null") => {
                return Ok(None);
            }
            Err(error) => describe(&error),
            Ok(bytes) => {
                match filtered::filter(self.host_env, self.layers, (tool, format), path, bytes)? {
                    Ok(filtered) => {
                        // Git's files include each other, so its reader knows better whether to trust one.
                        if format != Format::Git {
                            found.note(
                                self,
                                tool,
                                shown_as,
                                &filtered,
                                !self.files.is_untrusted(path),
                            );
                        }
                        return Ok(Some(filtered));
                    }
                    Err(why) => why.to_string(),
                }
            }
        };
        found.warnings.push(Warning::SettingsNotUsed {
            file: shown_as.into(),
            why,
        });
        Ok(None)
    }

    fn read_variables(&self, name: &'static str, tool: &Tool, found: &mut ToolSettings) {
        let mut filtered = Filtered::default();
        for (variable, value) in &self.host_env.variables {
            let Some(variable) = variable.to_str() else {
                continue;
            };
            if tool
                .variables
                .iter()
                .any(|pattern| star_matches(pattern.as_bytes(), variable.as_bytes()))
            {
                found.variables.push((variable.into(), value.clone()));
            } else if let Some((key, text)) = tool.key_of_variable(variable).zip(value.to_str()) {
                match tool.judge(&key, text) {
                    Verdict::Kept(kept) => {
                        filtered
                            .secret
                            .extend((kept != text).then(|| format!("a part of {variable}")));
                        found.variables.push((variable.into(), (&kept).into()));
                        filtered.kept.push((key, kept.into()));
                    }
                    Verdict::Authorities => filtered.authorities.push(text.into()),
                    // No variable comes in unless it is known, and the user can pass any by name.
                    Verdict::Secret | Verdict::Unknown | Verdict::Ignored => {}
                }
            }
        }
        found.note(self, name, "environment", &filtered, true);
    }
}
