//! Which of a policy's secrets a run uses.

use crate::net::Origin;
use crate::{Policy, Role, Secret};

impl Policy {
    /// The secrets that `role` uses at `origin`.
    pub fn secrets_at<'a>(&'a self, role: &'a Role, origin: &Origin) -> Vec<(&'a str, &'a Secret)> {
        let all = self.secrets_of(role);
        all.filter(|(_, secret)| secret.origins.iter().any(|bound| bound.is_same(origin)))
            .collect()
    }

    /// Every secret that `role` uses.
    pub fn secrets_of<'a>(&'a self, role: &'a Role) -> impl Iterator<Item = (&'a str, &'a Secret)> {
        role.grants
            .secrets
            .iter()
            .filter_map(|name| Some((name.as_str(), &self.secrets.get(&name.value)?.value)))
    }

    /// The secret `name`, and then each that may stand in for it.
    pub fn alternatives<'a>(
        &'a self,
        name: &str,
    ) -> impl Iterator<Item = (&'a str, &'a Secret)> + use<'a> {
        let find = |name: &str| {
            self.secrets
                .get_key_value(name)
                .map(|(name, secret)| (name.as_str(), &secret.value))
        };
        let chain = std::iter::successors(find(name), move |(_, secret)| {
            find(secret.otherwise.as_ref()?)
        });
        // The chain may be a circle.
        chain.take(self.secrets.len())
    }

    /// Gives each role the first alternative that `is_present`, with all that comes with it. A
    /// required secret that has none stays, so that reading it stops the run.
    pub fn choose_secrets(&mut self, is_run: bool, is_present: impl Fn(&Secret) -> bool) {
        let mut roles = std::mem::take(&mut self.roles);
        for role in roles.values_mut() {
            for listed in std::mem::take(&mut role.grants.secrets) {
                let Some(first) = self.secrets.get(&listed.value) else {
                    // Validation names it.
                    role.grants.secrets.push(listed);
                    continue;
                };
                let mut usable = self
                    .alternatives(&listed)
                    .filter(|(_, secret)| is_run || !secret.is_run_only)
                    .peekable();
                let required = usable.peek().copied().filter(|_| !first.is_optional);
                if let Some((name, secret)) =
                    usable.find(|(_, secret)| is_present(secret)).or(required)
                {
                    role.grants.net.extend(secret.net.iter().cloned());
                    role.grants.env.extend(secret.env.iter().cloned());
                    role.grants.settings.extend(secret.settings.iter().cloned());
                    role.grants.secrets.push(listed.source.gives(name.into()));
                }
            }
        }
        self.roles = roles;
    }
}
