//! One change on its way to the host: prepared under a spare name, put in place, and perhaps taken back.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use cofferdam_files::tree::{MAX_WALKED_PATH_BYTES, ShortPath};
use cofferdam_policy::units::show_size;
use rustix::fs::{Access, AtFlags, CWD, RenameFlags, accessat, renameat_with};
use rustix::io::Errno;

use crate::change::{Change, Kind};
use crate::content::{self, open};
use crate::snapshot::Status;

pub const CHANGED: &str = "it has changed since the run began";

const SET_GROUP_AND_STICKY: u32 = 0o3000;

/// The spare names of staged files that have several names, by their inodes in the stage.
pub type HardLinks = HashMap<u64, PathBuf>;

pub struct Step<'a> {
    pub change: &'a Change,
    /// The host's file when it was found fit to be replaced or removed.
    pub expected: Option<Status>,
    /// Where the new file waits, and then the old one.
    pub spare: PathBuf,
    pub refusal: Option<String>,
    done: Option<Done>,
}

#[derive(Clone, Copy)]
enum Done {
    Added,
    Exchanged,
    Removed,
    MadeDirectory,
    /// The directory is there, and its mode is yet to be set.
    FoundDirectory,
}

impl<'a> Step<'a> {
    pub fn new(change: &'a Change, spare: PathBuf) -> Self {
        // What it takes the place of will have been removed by then.
        let is_replacing_kind = change.changes_kind && change.new.is_some();
        let expected = change
            .on_host()
            .as_ref()
            .map(Status::from)
            .filter(|_| !is_replacing_kind);
        Self {
            change,
            expected,
            spare,
            refusal: None,
            done: None,
        }
    }

    pub fn is_done(&self) -> bool {
        self.done.is_some()
    }

    /// Does all that needs room on the disk, and changes nothing that the user would see.
    pub fn prepare(&self, links: &mut HardLinks) -> io::Result<()> {
        if self.change.is_too_deep {
            let limit = show_size(MAX_WALKED_PATH_BYTES as u64);
            return Err(io::Error::other(format!(
                "its path is longer than the limit of {limit}"
            )));
        }
        let Some((kind, _)) = self.change.new else {
            return Ok(());
        };
        if kind == Kind::Directory {
            return if self.expected.is_some() {
                Ok(())
            } else {
                self.prepare_directory()
            };
        }
        if self.expected.is_some_and(Status::is_directory) {
            return Err(io::Error::other("it has become a directory"));
        }
        let (staged, spare) = (
            self.change.staged()?,
            ShortPath::through_no_link(&self.spare)?,
        );
        if kind == Kind::Link {
            return symlink(staged.read_link()?, spare);
        }
        let from = open(&staged)?;
        let original = from.metadata()?;
        if let Some(first) = links.get(&original.ino()) {
            return fs::hard_link(ShortPath::through_no_link(first)?, spare);
        }
        let to = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(spare)?;
        content::copy(&from, &to)?;
        if self.change.on_host().is_some_and(|old| old.is_file()) {
            content::inherit(&open(&self.change.target()?)?, &to)?;
        }
        to.set_permissions(Permissions::from_mode(
            self.change.permissions().unwrap_or_default(),
        ))?;
        if original.nlink() > 1 {
            links.insert(original.ino(), self.spare.clone());
        }
        Ok(())
    }

    fn prepare_directory(&self) -> io::Result<()> {
        let (spare, mode) = (
            ShortPath::through_no_link(&self.spare)?,
            self.change.permissions().unwrap_or_default(),
        );
        fs::DirBuilder::new().mode(0o700).create(&spare)?;
        let directory = open(&spare)?;
        self.set_directory_mode(&directory, mode)?;
        let can_be_filled = accessat(
            CWD,
            &*spare,
            Access::WRITE_OK | Access::EXEC_OK,
            AtFlags::EACCESS,
        )
        .is_ok();
        if can_be_filled {
            Ok(())
        } else {
            self.set_directory_mode(&directory, mode | 0o700)
        }
    }

    /// Makes the change, in one step that can be taken back.
    pub fn commit(&mut self) -> io::Result<()> {
        let gone = |_| io::Error::other("its directory is gone, or has become a link");
        let (target, spare) = (
            self.change.target().map_err(gone)?,
            ShortPath::through_no_link(&self.spare)?,
        );
        // Preparing takes time, in which the user may have saved the file.
        if let Some(expected) = self.expected {
            let now = target
                .symlink_metadata()
                .map_err(|_| io::Error::other(CHANGED))?;
            if !expected.is_still((&now).into()) {
                return Err(io::Error::other(CHANGED));
            }
            if self.change.new.is_none() && now.is_dir() && target.read_dir()?.next().is_some() {
                return Err(ErrorKind::DirectoryNotEmpty.into());
            }
        }
        self.done = Some(match (self.change.new, self.expected) {
            (None, None) => return Ok(()),
            (None, Some(_)) => rename_to_free(&target, &spare).map(|()| Done::Removed)?,
            (Some((Kind::Directory, _)), Some(old)) if old.is_directory() => Done::FoundDirectory,
            (Some((Kind::Directory, _)), Some(_)) => {
                return Err(io::Error::other("it has become a file"));
            }
            (Some((Kind::Directory, _)), None) => {
                rename_to_free(&spare, &target).map(|()| Done::MadeDirectory)?
            }
            (Some(_), None) => rename_to_free(&spare, &target).map(|()| Done::Added)?,
            (Some(_), Some(_)) => exchange(&spare, &target).map(|()| Done::Exchanged)?,
        });
        // Only now is it certain which file was displaced.
        match (self.done, self.expected) {
            (Some(Done::Removed | Done::Exchanged), Some(old))
                if !old.is_still_but_renamed((&spare.symlink_metadata()?).into()) =>
            {
                Err(io::Error::other(CHANGED))
            }
            _ => Ok(()),
        }
    }

    /// Gives a directory its mode. That comes last, since the mode may forbid writing in it.
    pub fn set_mode(&self) -> io::Result<()> {
        let (Some(Done::MadeDirectory | Done::FoundDirectory), Some(mode)) =
            (self.done, self.change.permissions())
        else {
            return Ok(());
        };
        self.set_directory_mode(&open(&self.change.target()?)?, mode)
    }

    fn set_directory_mode(&self, directory: &File, permissions: u32) -> io::Result<()> {
        let sharing = match self.change.new {
            Some((_, mode)) if self.change.is_restored => mode,
            // A shared project's directories pass their group on, and must go on doing so.
            _ => directory.metadata()?.mode(),
        };
        let mode = permissions | (sharing & SET_GROUP_AND_STICKY);
        directory.set_permissions(Permissions::from_mode(mode))
    }

    pub fn take_back(&mut self) -> io::Result<()> {
        let Some(done) = self.done else { return Ok(()) };
        let (target, spare) = (
            self.change.target()?,
            ShortPath::through_no_link(&self.spare)?,
        );
        match done {
            Done::Added => rename_to_free(&target, &spare)?,
            Done::Exchanged => exchange(&spare, &target)?,
            Done::Removed => rename_to_free(&spare, &target)?,
            // It stays if it holds a change that does.
            Done::MadeDirectory if fs::remove_dir(&target).is_err() => self.set_mode()?,
            Done::MadeDirectory | Done::FoundDirectory => {}
        }
        self.done = None;
        Ok(())
    }
}

fn rename_to_free(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // Network filesystems have only the plain rename.
        Err(Errno::INVAL) if to.symlink_metadata().is_err() => fs::rename(from, to),
        Err(Errno::EXIST | Errno::INVAL) => Err(io::Error::other(CHANGED)),
        renamed => Ok(renamed?),
    }
}

fn exchange(spare: &Path, target: &Path) -> io::Result<()> {
    match renameat_with(CWD, spare, CWD, target, RenameFlags::EXCHANGE) {
        Err(Errno::INVAL) => {
            let third = spare.with_added_extension("old");
            fs::hard_link(target, &third)?;
            fs::rename(spare, target)?;
            fs::rename(third, spare)
        }
        exchanged => Ok(exchanged?),
    }
}
