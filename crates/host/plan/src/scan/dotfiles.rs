//! Finding the user's own instructions and skills, which a role's `dotfiles` name.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cofferdam_files::{paths_in, resolve};
use cofferdam_policy::{Access, Source};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::describe;

use crate::scan::Scanner;
use crate::scan::grants::Granted;

/// One entry of a role's `dotfiles`.
pub struct Dotfile {
    /// Where it is shown, relative to HOME.
    pub place: PathBuf,
    /// The file or directory itself, and then what its entries link to. Empty if the user has none.
    pub granted: Vec<Granted>,
}

impl Scanner<'_> {
    pub(crate) fn find_dotfiles(&mut self, role: &str) -> Vec<Dotfile> {
        let mut found: Vec<Dotfile> = Vec::new();
        for named in &self.policy.roles[role].grants.dotfiles {
            let Some(place) = named
                .in_home()
                .filter(|place| found.iter().all(|other| other.place != *place))
            else {
                continue;
            };
            let path = self.host_env.locate(named);
            let mut granted = Vec::from_iter(self.grant_dotfile(&path, &named.source));
            // Installers of skills, and managers of dotfiles, fill such a directory with links.
            let entries = granted.iter().flat_map(|top| paths_in(&*top.grant.path));
            let links: Vec<PathBuf> = entries.filter(|path| path.is_symlink()).collect();
            for link in links {
                // A run in the directory that holds these links could have added one that leads anywhere.
                if is_instructions(&link) {
                    granted.extend(self.grant_dotfile(&link, &named.source));
                } else if link.exists() {
                    self.warnings.push(Warning::DotfileNotShown {
                        path: link.into(),
                        named_by: named.source.clone(),
                        why:
                            "it links to neither a skill nor a Markdown file; --read grants what it links to"
                                .into(),
                    });
                }
            }
            found.push(Dotfile {
                place: place.into(),
                granted,
            });
        }
        found
    }

    /// Grants of what the user's settings for other tools name, such as a directory of hooks.
    pub(crate) fn find_named_by_settings(&mut self) -> Vec<Granted> {
        let mut granted = Vec::new();
        for named in self.settings.paths.clone() {
            // Git passes over a hook that is a link to nothing, and says nothing.
            let links = paths_in(&named.value).filter(|path| path.is_symlink() && path.is_file());
            for path in [named.value.clone()].into_iter().chain(links) {
                // The project's own files are shown by its grants, or not at all.
                if self.files.is_untrusted(&path) || path == Path::new("/dev/null") {
                    continue;
                }
                let links = resolve(&path)
                    .map(|resolved| resolved.links)
                    .unwrap_or_default();
                granted.extend(
                    self.grant_dotfile(&path, &named.source)
                        .map(|found| Granted { links, ..found }),
                );
            }
        }
        granted
    }

    fn grant_dotfile(&mut self, path: &Path, source: &Source) -> Option<Granted> {
        let why = match self.files.resolve(path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return None;
            }
            Err(error) => describe(&error),
            Ok(real) if self.files.is_hidden(&real) => "it is hidden".into(),
            Ok(real) if self.host_env.home.starts_with(&real) => {
                "it leads to your whole home".into()
            }
            Ok(real) if !(real.is_file() || real.is_dir()) => {
                "it is not a file or a directory".into()
            }
            Ok(real) => return Some(Granted::new(real, Access::Read, source.clone())),
        };
        self.warnings.push(Warning::DotfileNotShown {
            path: path.into(),
            named_by: source.clone(),
            why,
        });
        None
    }
}

fn is_instructions(link: &Path) -> bool {
    let is_markdown =
        |target: &Path| target.is_file() && target.extension().is_some_and(|ending| ending == "md");
    link.canonicalize()
        .is_ok_and(|target| is_markdown(&target) || target.join("SKILL.md").is_file())
}
