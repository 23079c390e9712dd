//! After a failed command: what the policy probably withheld.
//!
//! The kernel does not say what it refused, but programs do. A helper picks symptoms out of their
//! last words, and each is reported only if the policy really would cause it.

use std::path::Path;

use cofferdam_confine::limits::{self, Limiter};
use cofferdam_files::resolve_existing_part;
use cofferdam_plan::helper;
use cofferdam_policy::{Access, Denial, FileVerdict, Limit, MAIN};
use cofferdam_protocol::helper::{Finding, Input, Question, Symptom};
use cofferdam_protocol::notice::Note;

use crate::context::Context;
use crate::plans::Plans;

const MOST_HINTS: usize = 3;

pub struct Hints<'a> {
    pub context: &'a Context,
    pub plans: &'a Plans,
    pub limiter: &'a Limiter,
}

impl Hints<'_> {
    /// `complaints` is the last of what the user's command wrote to standard error.
    pub fn find(&self, complaints: Vec<u8>, has_failed: bool) -> Vec<Note> {
        let mentions = |phrase: &[u8]| complaints.windows(phrase.len()).any(|each| each == phrase);
        // Git reports a file that it could not replace, and then exits as if it had.
        if complaints.is_empty()
            || !(has_failed || mentions(b"unable to unlink") || mentions(b"could not write config"))
        {
            return Vec::new();
        }
        let question =
            Question::Read { layers: self.context.layers, input: Input::Complaints(complaints.into()) };
        let Ok(Finding::Symptoms(symptoms)) = helper::ask(question) else { return Vec::new() };
        let mut hints: Vec<Note> = Vec::new();
        for hint in symptoms.into_iter().filter_map(|symptom| self.hint(MAIN, symptom)) {
            if !hints.contains(&hint) && hints.len() < MOST_HINTS {
                hints.push(hint);
            }
        }
        hints
    }

    fn hint(&self, name: &str, symptom: Symptom) -> Option<Note> {
        let role = &self.context.policy.roles[name];
        let limits = role.limits.or(limits::defaults());
        let reached = |limit: Limit| Note::ProbablyReached { role: name.into(), limit };
        match symptom {
            Symptom::Path(path, access) => self.withheld(name, &path, access).map(Note::ProbablyDenied),
            Symptom::Network if !role.has_network() => Some(Note::NoNetwork { role: name.into() }),
            Symptom::Network => Some(Note::OtherHostOrPort { role: name.into() }),
            Symptom::Namespaces if !role.is_nested() => Some(Note::OwnSandbox { role: name.into() }),
            Symptom::Memory if self.limiter.is_silent(role.limits) => {
                limits.memory.map(Limit::Memory).map(reached)
            }
            Symptom::Processes if self.limiter.is_silent(role.limits) => {
                limits.processes.map(Limit::Processes).map(reached)
            }
            _ => None,
        }
    }

    fn withheld(&self, role: &str, path: &Path, access: Access) -> Option<Denial> {
        let path = resolve_existing_part(&self.context.surroundings.anchor(&path.into()));
        let is_private = ["/proc", "/sys", "/dev"].iter().any(|own| path.starts_with(own));
        // What the host lacks too was not withheld.
        let would_work =
            path.exists() || (access == Access::Write && path.parent().is_some_and(Path::is_dir));
        match self.plans.roles.get(role)?.rules.decide(&path, access, path.is_dir()) {
            _ if is_private || !would_work => None,
            FileVerdict::NotGranted if path.parent().is_none() => None,
            verdict => verdict.denial(role, &path, access),
        }
    }
}
