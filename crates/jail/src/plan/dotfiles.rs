//! The user's own instructions and skills, shown read-only in a role's private HOME.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cofferdam_policy::{Access, FileRules, Source};
use cofferdam_protocol::jail::Content;

use super::grants::Granted;
use super::layout::Layout;
use super::{Planner, entry};
use crate::tree::ShortPath;
use crate::{Setup, Step, describe};

/// One entry of a role's `dotfiles`.
pub struct Dotfile {
    /// Where it is shown, relative to HOME.
    place: PathBuf,
    /// The file or directory itself, and then what its entries link to. Empty if the user has none.
    pub granted: Vec<Granted>,
}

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

impl Planner<'_> {
    pub(super) fn find_dotfiles(&mut self, role: &str) -> Vec<Dotfile> {
        let mut found: Vec<Dotfile> = Vec::new();
        for named in &self.policy.roles[role].dotfiles {
            let Some(place) = named.in_home().filter(|place| found.iter().all(|other| other.place != *place))
            else {
                continue;
            };
            let path = self.surroundings.locate(named);
            let mut granted = Vec::from_iter(self.grant_dotfile(&path, &named.source));
            // Installers of skills, and managers of dotfiles, fill such a directory with links.
            let entries =
                granted.iter().flat_map(|top| top.grant.path.read_dir().into_iter().flatten().flatten());
            let links: Vec<PathBuf> =
                entries.map(|entry| entry.path()).filter(|path| path.is_symlink()).collect();
            granted.extend(links.iter().filter_map(|link| self.grant_dotfile(link, &named.source)));
            found.push(Dotfile { place: place.into(), granted });
        }
        found
    }

    fn grant_dotfile(&mut self, path: &Path, source: &Source) -> Option<Granted> {
        let why = match self.files.resolve(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return None;
            }
            Err(error) => describe(&error),
            Ok(real) if self.files.is_hidden(&real) => "it is hidden".into(),
            Ok(real) if self.surroundings.home.starts_with(&real) => "it leads to your whole home".into(),
            Ok(real) if !(real.is_file() || real.is_dir()) => "it is not a file or a directory".into(),
            Ok(real) => return Some(Granted::new(real, Access::Read, source.clone())),
        };
        self.warnings.push(format!("{} is not shown inside ({source}): {why}", path.display()));
        None
    }
}

impl PrivateHome<'_> {
    /// Whether a grant shows the host's own directory there, so that nothing can be added to it.
    pub fn is_hosts(&self, place: &Path) -> bool {
        self.inside.join(place).parent().is_some_and(|parent| self.rules.grant_over(parent).is_some())
    }

    /// Each is granted at its real path. If that is not its place in HOME, a link leads there.
    pub fn show_dotfiles(&self, dotfiles: &[Dotfile], layout: &mut Layout) -> Setup<()> {
        for Dotfile { place, granted } in dotfiles.iter().filter(|dotfile| !self.is_hosts(&dotfile.place)) {
            let inside = self.inside.join(place);
            match granted.first().map(|top| &*top.grant.path) {
                None => self.remove_mount_point(place),
                Some(real) if real != inside => {
                    self.make_room(place, Wanted::LinkTo(real))?;
                    layout.extend([entry(inside, Content::Link(real.into()))]);
                }
                Some(real) => {
                    self.make_room(place, if real.is_dir() { Wanted::Directory } else { Wanted::File })?
                }
            }
        }
        Ok(())
    }

    /// An earlier run left an empty file there to mount over, which is not valid as settings.
    fn remove_mount_point(&self, place: &Path) {
        let Some(Ok(path)) = self.kept.as_ref().map(|kept| ShortPath::through_no_link(&kept.join(place)))
        else {
            return;
        };
        if path.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() == 0) {
            // If it stays, it is only an empty file.
            _ = fs::remove_file(path);
        }
    }

    /// Makes the directories above `place` in a kept HOME, and clears away whatever an earlier run
    /// left there that is of another kind.
    pub fn make_room(&self, place: &Path, wanted: Wanted) -> Setup<()> {
        let Some(kept) = &self.kept else { return Ok(()) };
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
        prepare().step(format_args!("make room for ~/{} in {}", place.display(), kept.display()))
    }
}

/// What has content is only renamed, since it may be the user's work from an earlier run.
fn clear_unless(path: &Path, wanted: Wanted) -> io::Result<()> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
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
        fs::rename(path, path.with_added_extension(crate::unique_name()))
    }
}
