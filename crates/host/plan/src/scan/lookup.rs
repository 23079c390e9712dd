//! Finding programs on the user's PATH, in the parts of it that are fit for the purpose.

use std::path::{Path, PathBuf};

use cofferdam_files::{is_within, resolve_existing_part};
use cofferdam_policy::Role;

use super::Scanner;

impl Scanner<'_> {
    /// The program called `name`, looked up on those parts of PATH that neither a role nor a clone can have filled.
    pub fn host_program(&self, name: &str) -> Option<PathBuf> {
        self.on_path(name, |path| !self.files.is_untrusted(path))
    }

    /// What `role` runs: its command's program, or its function's interpreter.
    pub fn program_of(&self, role: &Role) -> Option<PathBuf> {
        let command = role.program().and_then(|words| words.first());
        let interpreter = role.kind.script.as_ref().map(|script| &script.interpreter);
        self.on_path(command.or(interpreter)?, |path| self.is_fit_for(role, path))
    }

    /// The user's PATH, without what `role` cannot see or must not run.
    pub(super) fn search_path(&self, role: &Role, granted: &[&Path]) -> Vec<PathBuf> {
        let mut entries = self.host_env.search_path();
        entries.retain(|entry| {
            is_within(&resolve_existing_part(entry), granted) && self.is_fit_for(role, entry)
        });
        entries
    }

    /// A command role must not find a program that its caller wrote, or that came with the project.
    /// A function's interpreter may be the project's own, as the function is.
    fn is_fit_for(&self, role: &Role, path: &Path) -> bool {
        match (role.program(), &role.kind.script) {
            (Some(_), _) => !self.files.is_untrusted(path),
            (None, Some(_)) => !self.files.is_writable(path),
            (None, None) => true,
        }
    }

    fn on_path(&self, name: &str, is_fit: impl Fn(&Path) -> bool) -> Option<PathBuf> {
        if name.contains('/') {
            return Some(self.host_env.anchor(&name.into()));
        }
        let entries = self.host_env.search_path().into_iter();
        let mut candidates = entries.map(|entry| entry.join(name));
        candidates.find(|path| path.is_file() && is_fit(path))
    }
}
