//! After a failed command: what the policy probably withheld.
//!
//! The kernel does not say what it refused, but programs do. A helper picks refusals out of their
//! last words, and each is reported only if the policy really would cause it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_confine::limits::{self, Limiter};
use cofferdam_files::resolve_existing_part;
use cofferdam_plan::helper;
use cofferdam_policy::{Access, Denial, FileVerdict, Limit, MAIN};
use cofferdam_protocol::command::{Clue, Status};
use cofferdam_protocol::helper::{FailureHint, Finding, Input, Question};
use cofferdam_protocol::notice::{LeftOut, Note};
use cofferdam_settings::tools;
use nix::libc::SIGSYS;
use nix::unistd::AccessFlags;

use crate::context::Context;
use crate::planning::Planning;

const MAX_HINTS: usize = 3;

pub struct Hints<'a> {
    pub context: &'a Context,
    pub planning: &'a Planning,
    pub limiter: &'a Limiter,
}

impl Hints<'_> {
    /// `stderr_tail` is the last of what the user's `command` wrote to standard error.
    pub fn find(&self, command: &[OsString], stderr_tail: Vec<u8>, code: u8) -> Vec<Note> {
        let left_out = self.left_out(command, &stderr_tail, code);
        let mut hints = self.causes(stderr_tail, code);
        hints.extend(left_out.into_iter().map(Note::LeftOut));
        hints
    }

    /// The files that the policy has withheld from `main`, going by `clue`.
    pub fn denials(&self, clue: Clue) -> Vec<Denial> {
        match clue {
            Clue::Path(path, access) => Vec::from_iter(self.withheld(MAIN, &path, access)),
            Clue::Stderr(tail) => {
                let denied = |hint| match hint {
                    Note::ProbablyDenied(denial) => Some(denial),
                    _ => None,
                };
                self.causes(tail, 1)
                    .into_iter()
                    .filter_map(denied)
                    .collect()
            }
        }
    }

    /// The user's settings that the tools which seem to have run did without. Credentials are missed
    /// only by a command that has failed, and that could have sent them somewhere.
    fn left_out(&self, command: &[OsString], stderr_tail: &[u8], code: u8) -> Vec<LeftOut> {
        let role = &self.context.policy.roles[MAIN];
        let mut left_out = self.planning.left_out();
        if left_out.is_empty() || !role.has_tool_settings() {
            return Vec::new();
        }
        let texts = command
            .iter()
            .map(|word| word.as_encoded_bytes())
            .chain([stderr_tail]);
        let words: HashSet<&[u8]> = texts
            .flat_map(|text| text.split(|byte| !byte.is_ascii_alphanumeric()))
            .collect();
        let has_run = |tool: &str| {
            tools()[tool]
                .programs
                .iter()
                .any(|program| words.contains(program.as_bytes()))
                || (tool == "git" && self.planning.has_index_changed())
        };
        for file in left_out
            .iter_mut()
            .filter(|_| code == 0 || !role.has_network() || !role.grants.secrets.is_empty())
        {
            file.secret.clear();
        }
        left_out.retain(|file| {
            !(file.secret.is_empty() && file.unknown.is_empty()) && has_run(&file.tool)
        });
        left_out
    }

    fn causes(&self, stderr_tail: Vec<u8>, code: u8) -> Vec<Note> {
        if code == Status::Signal(SIGSYS as u8).code() {
            return vec![Note::KilledForSystemCall];
        }
        let mentions = |phrase: &[u8]| stderr_tail.windows(phrase.len()).any(|each| each == phrase);
        // Git reports a file that it could not replace, and then exits as if it had.
        if stderr_tail.is_empty()
            || !(code != 0 || mentions(b"unable to unlink") || mentions(b"could not write config"))
        {
            return Vec::new();
        }
        let question = Question::Read {
            layers: self.context.layers,
            input: Input::StderrTail(stderr_tail.into()),
        };
        let Ok(Finding::FailureHints(failure_hints)) = helper::ask(question) else {
            return Vec::new();
        };
        let mut hints: Vec<Note> = Vec::new();
        for hint in failure_hints
            .into_iter()
            .filter_map(|failure_hint| self.hint(MAIN, failure_hint))
        {
            let is_about_git = |hint: &Note| matches!(hint, Note::GitStoppedHalfway { .. });
            let is_repeat =
                hints.contains(&hint) || (is_about_git(&hint) && hints.iter().any(is_about_git));
            if !is_repeat && hints.len() < MAX_HINTS {
                hints.push(hint);
            }
        }
        hints
    }

    fn hint(&self, name: &str, failure_hint: FailureHint) -> Option<Note> {
        let role = &self.context.policy.roles[name];
        let limits = role.limits.or(limits::defaults());
        let reached = |limit: Limit| Note::ProbablyReached {
            role: name.into(),
            limit,
        };
        match failure_hint {
            FailureHint::Path(path, access) => {
                self.withheld(name, &path, access).map(Note::ProbablyDenied)
            }
            FailureHint::Busy(path) => match self.withheld(name, &path, Access::Write) {
                // A file that is granted by itself is a mount point too.
                Some(denial) if path.is_dir() || !self.is_hidden(name, &path) => {
                    Some(Note::ProbablyDenied(denial))
                }
                Some(_) => Some(Note::NotRemovable(path)),
                None => self
                    .planning
                    .workspace
                    .is_editable(&self.locate(&path))
                    .then_some(Note::NotRemovable(path)),
            },
            FailureHint::GitFile(path) => self.planning.git_stopped_at(&path),
            FailureHint::CrossDevice => self
                .planning
                .workspace
                .has_overlays()
                .then_some(Note::NoRename),
            FailureHint::Network if !role.has_network() => {
                Some(Note::NoNetwork { role: name.into() })
            }
            FailureHint::Network => Some(Note::OtherHostOrPort { role: name.into() }),
            FailureHint::Namespaces if !role.is_nested() => {
                Some(Note::OwnSandbox { role: name.into() })
            }
            FailureHint::SystemCall => Some(Note::KilledForSystemCall),
            FailureHint::Processes if self.limiter.is_silent(role.limits) => {
                limits.processes.map(Limit::Processes).map(reached)
            }
            _ => None,
        }
    }

    fn locate(&self, path: &Path) -> PathBuf {
        resolve_existing_part(&self.context.host_env.anchor(&path.into()))
    }

    fn verdict(&self, role: &str, path: &Path, access: Access) -> Option<FileVerdict> {
        Some(
            self.planning
                .plans()
                .roles
                .get(role)?
                .rules
                .decide(path, access, path.is_dir()),
        )
    }

    fn is_hidden(&self, role: &str, path: &Path) -> bool {
        matches!(
            self.verdict(role, &self.locate(path), Access::Read),
            Some(FileVerdict::Hidden(_) | FileVerdict::Secret(_))
        )
    }

    fn withheld(&self, role: &str, path: &Path, access: Access) -> Option<Denial> {
        let path = self.locate(path);
        let is_private = ["/proc", "/sys", "/dev"]
            .iter()
            .any(|own| path.starts_with(own));
        // Only what exists can be granted, and what the host lacks too was not withheld.
        let existing = if path.exists() {
            Some(&*path)
        } else {
            path.parent()
                .filter(|parent| access == Access::Write && parent.is_dir())
        }?;
        // No grant lets the user do what they cannot do outside.
        let mode = if access == Access::Write {
            AccessFlags::W_OK
        } else {
            AccessFlags::R_OK
        };
        let is_editable = access == Access::Write
            && self.planning.workspace.is_editable(&path)
            && !self.is_hidden(role, &path);
        if is_private
            || is_editable
            || existing.parent().is_none()
            || nix::unistd::access(existing, mode).is_err()
        {
            return None;
        }
        self.verdict(role, &path, access)?
            .denial(role, existing, access)
    }
}
