//! Which branches a role may push over HTTPS.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::glob::star_matches;
use crate::net::path::RequestPath;
use crate::net::{NetRule, Origin};
use crate::{Denial, Policy, Role, Source, ValueError};

/// One entry of a role's `push`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PushRule {
    /// For the repository with and without `.git`, the request that lists its refs and the one that changes them.
    requests: Vec<(NetRule, NetRule)>,
    /// Patterns of whole names, such as `refs/heads/agent/*`.
    refs: Vec<String>,
    may_delete: bool,
}

/// What a push does to one ref.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct RefUpdate {
    pub name: String,
    pub is_deletion: bool,
}

impl PushRule {
    /// A pattern in `branches` that starts with `refs/` names any kind of ref.
    pub fn new(
        repository: &str,
        branches: Vec<String>,
        may_delete: bool,
    ) -> Result<Self, ValueError> {
        if Origin::split_url(repository)?
            .1
            .trim_matches('/')
            .is_empty()
        {
            return Err("name a repository, as in \"https://github.com/acme/app\"".into());
        }
        let base = repository.trim_end_matches('/').trim_end_matches(".git");
        let requests = ["", ".git"].map(|ending| {
            Ok((
                format!("GET {base}{ending}/info/refs").parse()?,
                format!("POST {base}{ending}/git-receive-pack").parse()?,
            ))
        });
        let whole = |branch: String| {
            if branch.starts_with("refs/") {
                branch
            } else {
                format!("refs/heads/{branch}")
            }
        };
        Ok(Self {
            requests: requests.into_iter().collect::<Result<_, ValueError>>()?,
            refs: branches.into_iter().map(whole).collect(),
            may_delete,
        })
    }

    /// The network rules that pushing needs.
    pub fn net_rules(&self) -> impl Iterator<Item = &NetRule> {
        self.requests
            .iter()
            .flat_map(|(listing, pushing)| [listing, pushing])
    }

    fn allows(&self, RefUpdate { name, is_deletion }: &RefUpdate) -> bool {
        (self.may_delete || !is_deletion)
            && !name.contains("..")
            && self
                .refs
                .iter()
                .any(|pattern| star_matches(pattern.as_bytes(), name.as_bytes()))
    }
}

impl fmt::Display for PushRule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{}{}",
            self.refs.join(", "),
            if self.may_delete {
                ", with deleting"
            } else {
                ""
            }
        )
    }
}

impl Role {
    /// Whether the request could be a push to an origin where this role's pushes are limited. The
    /// limit is for the whole origin, since a server has many names for one repository.
    pub fn limits_push(&self, origin: &Origin, target: &str) -> bool {
        let mut rules = self.grants.push.iter().flat_map(|rule| rule.net_rules());
        rules.any(|rule| rule.covers(&origin.host, origin.port))
            && RequestPath::parse(target)
                .ok()
                .is_none_or(|path| path.might_fit("/**/*git-receive-pack*/**"))
    }
}

impl Policy {
    /// Whether the role `name` may make `update` by a request for which [`Role::limits_push`] holds.
    /// Returns what the audit log calls that, and the line that allows it.
    pub fn decide_push(
        &self,
        name: &str,
        origin: &Origin,
        target: &str,
        update: &RefUpdate,
    ) -> Result<(String, &Source), Denial> {
        let verb = if update.is_deletion { "delete" } else { "push" };
        let repository = target.split("/git-receive-pack").next().unwrap_or(target);
        let action = format!("{verb} {} at {origin}{repository}", update.name);
        let role = self.role_or_denial(name, || action.clone())?;
        let is_here = |rule: &PushRule| {
            rule.requests
                .iter()
                .any(|(_, pushing)| pushing.admits("POST", origin, target))
        };
        let here: Vec<_> = role
            .grants
            .push
            .iter()
            .filter(|rule| is_here(rule))
            .collect();
        if let Some(rule) = here.iter().find(|rule| rule.allows(update)) {
            return Ok((action, &rule.source));
        }
        let reason = match here.first() {
            None => "no `push` rule names that repository".into(),
            Some(rule) if update.is_deletion && !rule.may_delete => {
                format!("{} does not have delete = true", rule.source)
            }
            Some(rule) => format!("{} allows only {}", rule.source, rule.refs.join(", ")),
        };
        Err(role.deny(name, action).because(reason))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_push_by_any_spelling_is_limited_and_only_the_named_branches_pass() {
        let text = "version = 1\nroles.main.push = { to = 'https://a.test/o/r.git', branches = 'agent/*' }";
        let policy = Policy::parse("", text.as_bytes()).unwrap();
        let (origin, _) = Origin::split_url("https://a.test").unwrap();
        let is_limited = |target| policy.roles["main"].limits_push(&origin, target);
        for target in [
            "/o/r/git-receive-pack",
            "/O/R.git/GIT-receive-pack/",
            "/x/git%2Dreceive-pack;a?b",
            "/o/r/x/../git-receive-pack",
        ] {
            assert!(is_limited(target), "{target}");
        }
        assert!(
            !is_limited("/o/r/git-upload-pack")
                && !is_limited("/o/r/info/refs?service=git-receive-pack")
        );
        let passes = |repository: &str, name: &str, is_deletion| {
            let update = RefUpdate {
                name: name.into(),
                is_deletion,
            };
            policy
                .decide_push(
                    "main",
                    &origin,
                    &format!("{repository}/git-receive-pack"),
                    &update,
                )
                .is_ok()
        };
        assert!(
            passes("/o/r", "refs/heads/agent/a/b", false)
                && passes("/o/r.git", "refs/heads/agent/a", false)
        );
        assert!(
            !passes("/o/r", "refs/heads/agent/a", true)
                && !passes("/o/other", "refs/heads/agent/a", false)
        );
        for name in [
            "refs/heads/main",
            "refs/tags/agent/a",
            "refs/heads/agent/../main",
        ] {
            assert!(!passes("/o/r", name, false), "{name}");
        }
    }
}
