//! Making git feel at home: the user's settings, signing, and tracked files that are hidden.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cofferdam_files::{read_regular, read_through_no_link};
use cofferdam_git::git_config::{Settings, setting};
use cofferdam_policy::Role;
use cofferdam_policy::ssh::Signing;
use cofferdam_protocol::confinement::{Content, Layers};
use cofferdam_protocol::helper::{Finding, Input, Question, Tracked};
use cofferdam_protocol::setup::SetupError;

use crate::helper;
use crate::scan::repository::{MAX_CONFIG_BYTES, Repository, mentions};
use crate::scan::user_git::{SIGNERS_FILE, UserGitConfig, copy_name};

const MAX_INDEX_BYTES: u64 = 96 << 20;
const MAX_PADDING: usize = 4096;
const NOTICE: &[u8] = b"# hidden by Cofferdam\n";

/// A stand-in has the size and time that the index records, but not the inode. Without this,
/// `git reset --hard` would try to replace it.
const LOOSE_CHECK: &str = "checkStat = minimal\ntrustCtime = false\n";

/// Makes git take a stand-in for the content that the index already has.
const FILTER: &str =
    "[filter \"cofferdam-hidden\"]\nclean = git cat-file blob :%f\nsmudge = cat\nrequired = true\n";

/// Stands for gpg and ssh-keygen when git is to sign with a key that the role does not have.
const NO_SIGNING: &str = r#"#!/bin/sh
case " $* " in *" -bsau "* | *" -Y sign "*)
    echo "cofferdam: your git settings sign this, and the key is outside the sandbox" >&2
    echo "  to sign with an ssh key: --policy git-sign" >&2
    echo "  to leave commits unsigned: set sign = false in the role" >&2
    exit 1
esac
exec "${0##*/no-signing-}" "$@"
"#;
const SIGNERS: [(&str, &str); 3] = [
    ("gpg.program", "gpg"),
    ("gpg.ssh.program", "ssh-keygen"),
    ("gpg.x509.program", "gpgsm"),
];

/// The files that configure git inside, by name.
pub struct GitFiles {
    own: PathBuf,
    config: Vec<u8>,
    /// The user's own patterns of files to ignore.
    ignored: Vec<u8>,
    attributes: Vec<u8>,
    others: Vec<(String, Vec<u8>)>,
}

impl GitFiles {
    /// `own` is the directory that the files will be in.
    pub fn new(user: &UserGitConfig, role: &Role, own: &Path) -> Self {
        let mut files = Self {
            own: own.into(),
            config: setting("include.path", "/etc/gitconfig"),
            ignored: Vec::new(),
            attributes: Vec::new(),
            others: Vec::new(),
        };
        // With libcurl 7.88 and a server as near as a gateway, a large push by HTTP/2 sometimes never ends.
        if role.has_network() {
            files
                .config
                .splice(..0, setting("http.version", "HTTP/1.1"));
        }
        if role.has_tool_settings() {
            files.add_users(user);
        } else {
            for key in ["user.name", "user.email"] {
                files.config.extend(
                    user.settings
                        .get(key)
                        .into_iter()
                        .flat_map(|value| setting(key, value)),
                );
            }
        }
        files.choose_signing(user, role);
        files
    }

    fn add_users(&mut self, user: &UserGitConfig) {
        let render = |copy: &Settings| {
            Vec::from_iter(copy.iter().flat_map(|(key, value)| setting(key, value)))
        };
        for (position, copy) in user.copies.iter().enumerate() {
            match position {
                0 => self.config.extend(render(copy)),
                _ => self.others.push((copy_name(position), render(copy))),
            }
        }
        (self.ignored, self.attributes) = (user.ignored.clone(), user.attributes.clone());
        if let Some(signers) = user.signers.clone() {
            let path = self.add("allowed-signers".into(), signers);
            self.config.extend(setting(SIGNERS_FILE, path));
        }
        // A file that the settings name is shown where it is, and one at git's default path is not.
        for (key, name, bytes) in [
            ("core.excludesfile", "gitignore", &user.ignored),
            ("core.attributesfile", "gitattributes", &user.attributes),
        ] {
            if !bytes.is_empty() && !user.settings.contains_key(key) {
                let path = self.add(name.into(), bytes.clone());
                self.config.splice(..0, setting(key, path));
            }
        }
    }

    fn choose_signing(&mut self, user: &UserGitConfig, role: &Role) {
        let is_off = role
            .grants
            .sign
            .as_ref()
            .is_some_and(|sign| sign.value == Signing::Off);
        let may_sign = || {
            user.copies
                .iter()
                .flatten()
                .any(|(key, _)| key.ends_with(".gpgsign") || key == "user.signingkey")
        };
        if let Some(key) = &role.grants.ssh_access.signing_key {
            let key = format!("key::{}", key.text);
            let settings = [
                ("gpg.format", "ssh"),
                ("gpg.ssh.program", "ssh-keygen"),
                ("user.signingkey", &key),
                ("commit.gpgsign", "true"),
            ];
            self.config.extend(
                settings
                    .into_iter()
                    .flat_map(|(key, value)| setting(key, value)),
            );
        } else if is_off {
            self.config.extend(
                ["commit.gpgsign", "tag.gpgsign", "push.gpgsign"]
                    .into_iter()
                    .flat_map(|key| setting(key, "false")),
            );
        } else if role.has_tool_settings() && may_sign() {
            for (key, program) in SIGNERS {
                let path = self.add(format!("no-signing-{program}"), NO_SIGNING.into());
                self.config.extend(setting(key, path));
            }
        }
    }

    /// Adds a file, and returns its path.
    fn add(&mut self, name: String, bytes: Vec<u8>) -> PathBuf {
        let path = self.own.join(&name);
        self.others.push((name, bytes));
        path
    }

    /// Each file's name and content, and whether it is a program.
    pub fn into_files(self) -> impl Iterator<Item = (String, Vec<u8>, bool)> {
        let all = self
            .others
            .into_iter()
            .chain([("gitconfig".into(), self.config)]);
        all.map(|(name, bytes)| {
            let is_program = bytes == NO_SIGNING.as_bytes();
            (name, bytes, is_program)
        })
    }

    /// Git would fail to add, commit or stash anything in a tree with a masked file. So it is told to
    /// ignore each, and one that it tracks gets a readable stand-in of the same length, with a filter
    /// that keeps git from recording it. Returns the stand-ins.
    pub fn disguise(
        &mut self,
        masked: &[PathBuf],
        layers: Layers,
    ) -> Result<BTreeMap<PathBuf, Content>, SetupError> {
        let mut by_top = BTreeMap::<&Path, Vec<(&PathBuf, bool)>>::new();
        let mut tops = BTreeMap::new();
        for path in masked {
            let directory = path.parent().unwrap_or(path);
            if let Some((top, is_filtered)) =
                *tops.entry(directory).or_insert_with(|| top_of(directory))
            {
                by_top.entry(top).or_default().push((path, is_filtered));
            }
        }
        let mut stand_ins = BTreeMap::new();
        for (top, paths) in by_top {
            let Some(repository) = Repository::at(top, layers)? else {
                continue;
            };
            let inside = |path: &'_ Path| path.strip_prefix(top).unwrap_or(path).to_owned();
            let ignored = paths
                .iter()
                .flat_map(|(path, _)| ignore_line(&inside(path)));
            let ignored = self
                .ignored
                .iter()
                .copied()
                .chain(*b"\n")
                .chain(ignored)
                .collect();
            let unfiltered: Vec<_> = paths
                .iter()
                .filter(|(_, is_filtered)| !is_filtered)
                .map(|(path, _)| *path)
                .collect();
            let mut attributes = Vec::new();
            for (path, tracked) in look_up(&repository, &unfiltered, layers)? {
                if path.is_file() {
                    attributes.extend(attribute_line(&inside(path)));
                    stand_ins.insert(path.clone(), stand_in(tracked));
                }
            }

            let number = self.others.len();
            let mut config = setting(
                "core.excludesfile",
                self.add(format!("gitignore-{number}"), ignored),
            );
            if !attributes.is_empty() {
                let attributes = [&self.attributes[..], b"\n", &attributes].concat();
                config.extend(setting(
                    "core.attributesfile",
                    self.add(format!("gitattributes-{number}"), attributes),
                ));
                config.extend(LOOSE_CHECK.bytes().chain(FILTER.bytes()));
            }
            let config = self.add(format!("gitconfig-{number}"), config);
            let pattern = escape_wildcards(&repository.git.to_string_lossy());
            self.config
                .extend(setting(&format!("includeif.gitdir:{pattern}.path"), config));
        }
        Ok(stand_ins)
    }
}

/// The top of the working tree that holds `directory`, and whether the tree has filters of its own
/// on the way. Those would win over ours, and record a stand-in.
fn top_of(directory: &Path) -> Option<(&Path, bool)> {
    let top = directory
        .ancestors()
        .find(|each| each.join(".git").exists())?;
    let on_the_way = directory
        .ancestors()
        .take_while(|each| each.starts_with(top));
    let mut files = on_the_way
        .map(|each| each.join(".gitattributes"))
        .chain([top.join(".git/info/attributes")]);
    Some((
        top,
        files.any(|path| {
            read_regular(&path, MAX_CONFIG_BYTES).is_ok_and(|bytes| mentions(&bytes, "filter"))
        }),
    ))
}

fn look_up<'a>(
    repository: &Repository,
    paths: &[&'a PathBuf],
    layers: Layers,
) -> Result<Vec<(&'a PathBuf, Tracked)>, SetupError> {
    let Ok(index) = read_through_no_link(&repository.git.join("index"), MAX_INDEX_BYTES) else {
        return Ok(Vec::new());
    };
    let relative = paths
        .iter()
        .map(|path| path.strip_prefix(&repository.top).unwrap_or(path).into())
        .collect();
    match helper::ask(Question::Read {
        layers,
        input: Input::GitIndex {
            index: index.into(),
            paths: relative,
        },
    })? {
        Finding::GitIndex(entries) => Ok(paths
            .iter()
            .zip(entries)
            .filter_map(|(path, entry)| Some((*path, entry?)))
            .collect()),
        _ => Err(helper::wrong_answer()),
    }
}

fn stand_in(
    Tracked {
        length,
        executable,
        modified,
    }: Tracked,
) -> Content {
    let padded = NOTICE
        .iter()
        .chain(std::iter::repeat(&b'\n'))
        .take(MAX_PADDING.min(length as usize));
    Content::StandIn {
        bytes: padded.copied().collect::<Vec<u8>>().into(),
        length: length.into(),
        executable,
        modified,
    }
}

fn escape_wildcards(text: &str) -> String {
    text.chars()
        .flat_map(|character| {
            "*?[\\"
                .contains(character)
                .then_some('\\')
                .into_iter()
                .chain([character])
        })
        .collect()
}

/// A C-quoted pattern that matches exactly `path`.
fn attribute_line(path: &Path) -> Vec<u8> {
    let spell = |byte: &u8| match byte {
        b'*' | b'?' | b'[' | b'\\' => format!("\\\\\\{byte:03o}"),
        b' '..=b'~' if *byte != b'"' => char::from(*byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    let pattern: String = path
        .as_os_str()
        .as_encoded_bytes()
        .iter()
        .map(spell)
        .collect();
    format!("\"/{pattern}\" filter=cofferdam-hidden\n").into()
}

/// A pattern that matches exactly `path`, but for a line break, which no pattern can name.
fn ignore_line(path: &Path) -> Vec<u8> {
    let spell = |byte: &u8| match byte {
        b'\n' | b'\r' => vec![b'?'],
        b'*' | b'?' | b'[' | b'\\' | b' ' => vec![b'\\', *byte],
        _ => vec![*byte],
    };
    b"/".iter()
        .copied()
        .chain(path.as_os_str().as_encoded_bytes().iter().flat_map(spell))
        .chain(*b"\n")
        .collect()
}
