//! Staged changes to git's configs. They are kept key by key, so that whatever else the user sets
//! meanwhile is no conflict.
//!
//! For each config, a directory in `git-settings` holds a link `file` to it, and the values of the
//! changed keys in `before` and `after`, in git's own syntax.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use cofferdam_files::tree::{ShortPath, remove_tree};
use cofferdam_files::{
    paths_in, private_directory, read_regular, read_through_no_link, short_name, write_whole,
};
use cofferdam_git::edit::{self, Edit};
use cofferdam_git::git_config::{Settings, parse_within_limit, setting};
use cofferdam_git::risk::{self, Risk};

use crate::{Stage, State};

/// The longest config that can be changed from inside.
pub const MAX_CONFIG_BYTES: u64 = 4 << 20;

/// Well below that, so that no worker can make a config too long to be read.
const MAX_GROWN_BYTES: usize = 1 << 20;

/// The staged changes to one config.
pub struct GitSettings {
    /// The host's file.
    pub config: PathBuf,
    /// Each change that the host does not have yet.
    pub edits: Vec<(Edit, State)>,
}

impl Stage {
    fn settings_directory(&self, config: &Path) -> PathBuf {
        self.path.join("git-settings").join(short_name(config))
    }

    /// What has not been applied yet.
    pub fn git_settings(&self) -> Vec<GitSettings> {
        let mut configs: Vec<_> = paths_in(self.path.join("git-settings"))
            .filter_map(|directory| directory.join("file").read_link().ok())
            .collect();
        configs.sort();
        let all = configs
            .into_iter()
            .map(|config| self.git_settings_for(&config));
        all.filter(|settings| !settings.edits.is_empty()).collect()
    }

    /// The same, for one config.
    pub fn git_settings_for(&self, config: &Path) -> GitSettings {
        let read =
            |path: &Path| parse_within_limit(&read_regular(path, 4 * MAX_CONFIG_BYTES).ok()?);
        let directory = self.settings_directory(config);
        let stored = read(&directory.join("before")).zip(read(&directory.join("after")));
        let edits = stored
            .map(|(before, after)| edit::between(&before, &after))
            .unwrap_or_default();
        let on_host = read(config);
        let on_host = on_host.as_ref().map(edit::by_key);
        let with_state = |edit: Edit| {
            let state = match on_host
                .as_ref()
                .map(|values| values.get(&*edit.key).map_or(&[][..], Vec::as_slice))
            {
                Some(now) if now == edit.new => return None,
                Some(now) if now == edit.old => State::Ready,
                _ => State::Conflict,
            };
            Some((edit, state))
        };
        GitSettings {
            config: config.into(),
            edits: edits.into_iter().filter_map(with_state).collect(),
        }
    }

    /// Makes `edits` the staged changes to `config`.
    pub fn set_git_settings(&self, config: &Path, edits: &[Edit]) -> io::Result<()> {
        let directory = self.settings_directory(config);
        if edits.is_empty() {
            remove_tree(&directory);
            return Ok(());
        }
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for Edit { key, old, new } in edits {
            before.extend(old.iter().flat_map(|value| setting(key, value)));
            after.extend(new.iter().flat_map(|value| setting(key, value)));
        }
        private_directory(&directory)?;
        write_whole(&directory.join("before"), |file| file.write_all(&before))?;
        write_whole(&directory.join("after"), |file| file.write_all(&after))?;
        match symlink(config, directory.join("file")) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        }
    }
}

impl GitSettings {
    /// Whether the host has changed one of the same keys.
    pub fn is_in_conflict(&self) -> bool {
        self.edits
            .iter()
            .any(|(_, state)| *state == State::Conflict)
    }

    /// Makes every change, or none, since a remote's settings make no sense without its URL.
    pub fn apply(&self, overwrite: bool) -> io::Result<()> {
        if let Some((edit, _)) = self
            .edits
            .iter()
            .find(|(_, state)| *state == State::Conflict && !overwrite)
        {
            return Err(io::Error::other(format!(
                "{} has changed since the run began",
                edit.key
            )));
        }
        let edits: Vec<Edit> = self.edits.iter().map(|(edit, _)| edit.clone()).collect();
        let (bytes, current) = read_config(&self.config)?;
        // A remote that was there during the run may have gone, and git would take its name for a directory.
        let risks = risk::of_edits(&current, &current, &edits);
        if let Some((edit, _)) = edits
            .iter()
            .zip(risks)
            .find(|(_, risk)| *risk == Risk::Refused)
        {
            return Err(io::Error::other(format!(
                "{} could now have git run a command",
                edit.key
            )));
        }
        rewrite_config(&self.config, &bytes, &with_edits(&bytes, &edits)?)
    }
}

/// The content of the host's `config`, and its settings.
pub fn read_config(config: &Path) -> io::Result<(Vec<u8>, Settings)> {
    let bytes = read_through_no_link(config, MAX_CONFIG_BYTES)?;
    let settings =
        parse_within_limit(&bytes).ok_or_else(|| io::Error::other("it has too many settings"))?;
    Ok((bytes, settings))
}

/// The content of a config, once `edits` are made in it.
pub fn with_edits(config: &[u8], edits: &[Edit]) -> io::Result<Vec<u8>> {
    edit::apply(config, edits)
        .ok_or_else(|| io::Error::other("the settings cannot be written as they were read"))
}

/// Replaces the content of `config` under git's own lock, if that is still `old`.
///
/// It writes in place. A rename would take the mask off the file in every run that is going on.
pub fn rewrite_config(config: &Path, old: &[u8], new: &[u8]) -> io::Result<()> {
    if new.len() > old.len().max(MAX_GROWN_BYTES) {
        return Err(io::Error::other(
            "it would be longer than the limit of 1 MiB",
        ));
    }
    let lock = ShortPath::through_no_link(&config.with_added_extension("lock"))?;
    File::create_new(&lock).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => io::Error::other("git has locked it"),
        _ => error,
    })?;
    let write = || {
        if read_through_no_link(config, MAX_CONFIG_BYTES)? != old {
            return Err(io::Error::other("it has just changed"));
        }
        let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
        let file = File::options()
            .write(true)
            .custom_flags(flags)
            .open(ShortPath::through_no_link(config)?)?;
        // After each step it is a whole config, so neither a full disk nor a kill leaves half of one.
        let mut padded = new.to_vec();
        padded.resize(new.len().max(old.len()), b'\n');
        file.write_all_at(&vec![b'\n'; padded.len() - old.len()], old.len() as u64)?;
        file.write_all_at(&padded, 0)?;
        file.set_len(new.len() as u64)
    };
    let written = write();
    written.and(fs::remove_file(&lock))
}
