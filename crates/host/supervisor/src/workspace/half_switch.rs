//! Noticing a switch of branches that left some files behind.
//!
//! When git cannot replace a file it says so, but still moves the branch and the index, and may exit 0.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use cofferdam_files::read_through_no_link;
use cofferdam_files::tree::ShortPath;
use cofferdam_plan::helper;
use cofferdam_policy::{Access, FileRules, FileVerdict, MAIN, shell_word};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::helper::{Finding, Input, Question, Tracked};
use cofferdam_protocol::notice::{Note, Warning};
use cofferdam_stage::Stage;
use nix::libc::{O_NOCTTY, O_NOFOLLOW, O_NONBLOCK};

use super::Workspace;

/// Two must fit in one message.
const MAX_INDEX_BYTES: u64 = 48 << 20;

/// The index of the repository around the working directory, as it was when the run began. Git
/// replaces the file and never writes to it, so holding it open keeps that version.
pub struct EarlierIndex {
    top: PathBuf,
    path: PathBuf,
    file: File,
}

impl EarlierIndex {
    pub fn hold(top: &Path, git: &Path) -> Option<Self> {
        let path = git.join("index");
        let file = File::options()
            .read(true)
            .custom_flags(O_NOFOLLOW | O_NONBLOCK | O_NOCTTY)
            .open(ShortPath::through_no_link(&path).ok()?)
            .ok()?;
        Some(Self {
            top: top.into(),
            path,
            file,
        })
    }

    pub fn is_replaced(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    /// Names the files whose entries have changed, but which `main` could not write under `rules`.
    pub fn check(
        &self,
        rules: &FileRules,
        workspace: &Workspace,
        stage: Option<&Stage>,
        layers: Layers,
    ) -> Option<Warning> {
        if !matches!(
            rules.decide(&self.path, Access::Write, false),
            FileVerdict::Allowed(_)
        ) {
            return None;
        }
        let is_stale = |(name, entry): &(PathBuf, _)| !is_as_indexed(&self.top.join(name), *entry);
        let stale = self.changes(stage, layers)?.into_iter().filter(is_stale);
        let (files, cures): (Vec<_>, Vec<_>) = stale
            .filter_map(|(name, _)| {
                Some((
                    name.display().to_string(),
                    self.cure(&name, rules, workspace)?,
                ))
            })
            .unzip();
        Some(Warning::HalfSwitched {
            files,
            cure: cures.into_iter().next()?,
        })
    }

    /// For a merge, a rebase or a stash, which stop at the file `name` and leave the index as it was.
    pub fn stopped_at(
        &self,
        name: &Path,
        rules: &FileRules,
        workspace: &Workspace,
    ) -> Option<Note> {
        Some(Note::GitStoppedHalfway {
            path: name.into(),
            cure: self.cure(name, rules, workspace)?,
        })
    }

    /// What would let `main` write the file `name`, unless it can.
    fn cure(&self, name: &Path, rules: &FileRules, workspace: &Workspace) -> Option<String> {
        let path = self.top.join(name);
        Some(match rules.decide(&path, Access::Write, false) {
            FileVerdict::Allowed(_) => return None,
            FileVerdict::Protected(_) if workspace.is_editable(&path) => return None,
            FileVerdict::NotGranted | FileVerdict::ReadOnly(_) => format!(
                "start at the top of the repository, or add --write {}",
                shell_word(&self.top.to_string_lossy())
            ),
            verdict => verdict
                .denial(MAIN, &path, Access::Write)?
                .remedy()
                .unwrap_or_else(|| "do that outside the sandbox".into()),
        })
    }

    fn changes(
        &self,
        stage: Option<&Stage>,
        layers: Layers,
    ) -> Option<Vec<(PathBuf, Option<Tracked>)>> {
        let later = stage.map_or(Some(self.path.clone()), |stage| {
            stage.staged_version(&self.path)
        })?;
        let earlier = self
            .file
            .metadata()
            .ok()
            .filter(|file| file.is_file() && file.len() <= MAX_INDEX_BYTES)?;
        later
            .symlink_metadata()
            .ok()
            .filter(|now| (now.dev(), now.ino()) != (earlier.dev(), earlier.ino()))?;
        let mut before = Vec::new();
        (&self.file)
            .take(MAX_INDEX_BYTES)
            .read_to_end(&mut before)
            .ok()?;
        let input = Input::GitIndexChanges {
            before: before.into(),
            after: read_through_no_link(&later, MAX_INDEX_BYTES).ok()?.into(),
        };
        let Ok(Finding::GitIndexChanges(changes)) = helper::ask(Question::Read { layers, input })
        else {
            return None;
        };
        Some(
            changes
                .into_iter()
                .map(|(name, entry)| (name.to_path_buf(), entry))
                .collect(),
        )
    }
}

/// Git records a file's length and time when it writes or adds it, and zeros when that fails.
fn is_as_indexed(path: &Path, entry: Option<Tracked>) -> bool {
    let file = path.symlink_metadata().ok().filter(|file| !file.is_dir());
    file.map(|file| (file.len() as u32, file.mtime() as u32))
        == entry.map(|entry| (entry.length, entry.modified))
}
