//! After a failed command: what the policy probably withheld.
//!
//! The kernel does not say what it refused, but programs do. A helper picks symptoms out of their
//! last words, and each is reported only if the policy really would cause it.

use std::path::Path;

use cofferdam_confine::limits::{self, Limiter};
use cofferdam_files::resolve_existing_part;
use cofferdam_plan::helper;
use cofferdam_policy::{Access, Denial, FileVerdict, Limit, MAIN};
use cofferdam_protocol::helper::{FailureHint, Finding, Input, Question};
use cofferdam_protocol::notice::Note;

use crate::context::Context;
use crate::plans::Plans;

const MAX_HINTS: usize = 3;

pub struct Hints<'a> {
    pub context: &'a Context,
    pub plans: &'a Plans,
    pub limiter: &'a Limiter,
}

impl Hints<'_> {
    /// `stderr_tail` is the last of what the user's command wrote to standard error.
    pub fn find(&self, stderr_tail: Vec<u8>, has_failed: bool) -> Vec<Note> {
        let mentions = |phrase: &[u8]| stderr_tail.windows(phrase.len()).any(|each| each == phrase);
        // Git reports a file that it could not replace, and then exits as if it had.
        if stderr_tail.is_empty()
            || !(has_failed || mentions(b"unable to unlink") || mentions(b"could not write config"))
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
            if !hints.contains(&hint) && hints.len() < MAX_HINTS {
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
            FailureHint::Network if !role.has_network() => {
                Some(Note::NoNetwork { role: name.into() })
            }
            FailureHint::Network => Some(Note::OtherHostOrPort { role: name.into() }),
            FailureHint::Namespaces if !role.is_nested() => {
                Some(Note::OwnSandbox { role: name.into() })
            }
            FailureHint::Memory if self.limiter.is_silent(role.limits) => {
                limits.memory.map(Limit::Memory).map(reached)
            }
            FailureHint::Processes if self.limiter.is_silent(role.limits) => {
                limits.processes.map(Limit::Processes).map(reached)
            }
            _ => None,
        }
    }

    fn withheld(&self, role: &str, path: &Path, access: Access) -> Option<Denial> {
        let path = resolve_existing_part(&self.context.host_env.anchor(&path.into()));
        let is_private = ["/proc", "/sys", "/dev"]
            .iter()
            .any(|own| path.starts_with(own));
        // What the host lacks too was not withheld.
        let would_work =
            path.exists() || (access == Access::Write && path.parent().is_some_and(Path::is_dir));
        match self
            .plans
            .roles
            .get(role)?
            .rules
            .decide(&path, access, path.is_dir())
        {
            _ if is_private || !would_work => None,
            FileVerdict::NotGranted if path.parent().is_none() => None,
            verdict => verdict.denial(role, &path, access),
        }
    }
}
