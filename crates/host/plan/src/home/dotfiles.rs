//! The user's own instructions and skills, shown read-only in a role's private HOME.

use std::path::{Path, PathBuf};
use std::{fs, io};

use cofferdam_files::tree::ShortPath;
use cofferdam_policy::FileRules;
use cofferdam_protocol::confinement::{Content, Entry};
use cofferdam_protocol::setup::{SetupError, Step};

use crate::entry;
use crate::scan::dotfiles::Dotfile;

/// A role's HOME, while it is being planned.
pub struct PrivateHome<'a> {
    pub inside: &'a Path,
    /// Where it is on the host, if all of it is kept.
    pub kept: Option<PathBuf>,
    pub rules: &'a FileRules,
}

/// What a run needs at a path of a kept HOME.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    Directory,
    File,
    LinkTo(&'a Path),
}

impl PrivateHome<'_> {
    /// Whether a grant shows the host's own directory there, so that nothing can be added to it.
    pub fn is_hosts(&self, place: &Path) -> bool {
        self.inside
            .join(place)
            .parent()
            .is_some_and(|parent| self.rules.grant_over(parent).is_some())
    }

    /// Each is granted at its real path. If that is not its place in HOME, a link leads there.
    pub fn show_dotfiles(
        &self,
        dotfiles: &[Dotfile],
        entries: &mut Vec<Entry>,
    ) -> Result<(), SetupError> {
        for Dotfile { place, granted } in dotfiles
            .iter()
            .filter(|dotfile| !self.is_hosts(&dotfile.place))
        {
            let inside = self.inside.join(place);
            match granted.first().map(|top| &*top.grant.path) {
                None => self.remove_mount_point(place),
                Some(real) if real != inside => {
                    self.make_room(place, Wanted::LinkTo(real))?;
                    entries.push(entry(inside, Content::Link(real.into())));
                }
                Some(real) => self.make_room(
                    place,
                    if real.is_dir() {
                        Wanted::Directory
                    } else {
                        Wanted::File
                    },
                )?,
            }
        }
        Ok(())
    }

    /// An earlier run left an empty file there to mount over, which is not valid as settings.
    pub fn remove_mount_point(&self, place: &Path) {
        let Some(Ok(path)) = self
            .kept
            .as_ref()
            .map(|kept| ShortPath::through_no_link(&kept.join(place)))
        else {
            return;
        };
        if path
            .symlink_metadata()
            .is_ok_and(|file| file.is_file() && file.len() == 0)
        {
            // If it stays, it is only an empty file.
            _ = fs::remove_file(path);
        }
    }

    /// Makes the directories above `place` in a kept HOME, and clears away whatever an earlier run
    /// left there that is of another kind.
    pub fn make_room(&self, place: &Path, wanted: Wanted) -> Result<(), SetupError> {
        let Some(kept) = &self.kept else {
            return Ok(());
        };
        let prepare = || {
            let mut path = kept.clone();
            for name in place.parent().unwrap_or(Path::new("")) {
                path.push(name);
                let directory = ShortPath::through_no_link(&path)?;
                clear_unless(&directory, Wanted::Directory)?;
                fs::DirBuilder::new().recursive(true).create(directory)?;
            }
            clear_unless(&ShortPath::through_no_link(&kept.join(place))?, wanted)
        };
        prepare().step(format_args!(
            "make room for ~/{} in {}",
            place.display(),
            kept.display()
        ))
    }
}

/// What has content is only renamed, since it may be the user's work from an earlier run.
fn clear_unless(path: &Path, wanted: Wanted) -> io::Result<()> {
    let Ok(found) = path.symlink_metadata() else {
        return Ok(());
    };
    let is_wanted = match wanted {
        Wanted::Directory => found.is_dir(),
        Wanted::File => found.is_file(),
        Wanted::LinkTo(target) => path.read_link().is_ok_and(|found| found == target),
    };
    if is_wanted || fs::remove_dir(path).is_ok() {
        Ok(())
    } else if found.is_symlink() || (found.is_file() && found.len() == 0) {
        fs::remove_file(path)
    } else {
        fs::rename(
            path,
            path.with_added_extension(cofferdam_files::unique_name()),
        )
    }
}
