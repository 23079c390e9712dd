//! What the tools inside expect in HOME and above the project: the user's settings, and the other worktrees.

use std::path::{Path, PathBuf};

use cofferdam_protocol::confinement::{Content, Entry};
use cofferdam_protocol::setup::SetupError;

use super::dotfiles::{PrivateHome, Wanted};
use crate::entry;
use crate::scan::tool_settings::ToolSettings;

/// Git prunes a worktree whose `.git` is missing, and a link to nothing is enough to stop it.
const NOT_GRANTED: &str = "this worktree is outside the sandbox";

impl PrivateHome<'_> {
    /// A copy of each file, unless a grant shows the file itself.
    pub fn show_tool_settings(
        &self,
        settings: &ToolSettings,
        entries: &mut Vec<Entry>,
    ) -> Result<(), SetupError> {
        let in_home = settings
            .in_home
            .iter()
            .map(|(place, text)| (self.inside.join(place), text.as_ref()));
        let above = settings
            .above
            .iter()
            .map(|(path, text)| (path.clone(), Some(text)));
        for (path, text) in in_home
            .chain(above)
            .filter(|(path, _)| self.rules.grant_over(path).is_none())
        {
            let place = path
                .strip_prefix(self.inside)
                .ok()
                .filter(|_| self.kept.is_some());
            let bytes = text.map(|text| text.as_bytes().to_vec().into());
            match (place, bytes) {
                (Some(place), None) => self.remove_mount_point(place),
                (None, None) => {}
                // A worker could change a real file there, and so turn off the user's guards for later runs.
                (Some(place), Some(bytes)) => {
                    self.make_room(place, Wanted::File)?;
                    entries.push(entry(path, Content::Generated(bytes)));
                }
                (None, Some(bytes)) => entries.push(entry(
                    path,
                    Content::File {
                        bytes,
                        executable: false,
                    },
                )),
            }
        }
        Ok(())
    }

    /// Makes git take each of these worktrees for present.
    pub fn mark_worktrees(
        &self,
        trees: &[PathBuf],
        entries: &mut Vec<Entry>,
    ) -> Result<(), SetupError> {
        for dot_git in trees.iter().map(|tree| tree.join(".git")) {
            if let Ok(place) = dot_git.strip_prefix(self.inside) {
                self.make_room(place, Wanted::LinkTo(Path::new(NOT_GRANTED)))?;
            }
            entries.push(entry(dot_git, Content::Link(NOT_GRANTED.into())));
        }
        Ok(())
    }
}
