//! Giving the model client its role, its endpoint and its key.

use crate::{MODEL, Model, Policy, Role, Secret, SecretSource, Source, ValueError};

impl Policy {
    /// For a program that talks to the model by itself: notes where that is.
    pub fn let_program_reach_model(&mut self) {
        let rules = self.model.iter().flat_map(Model::rules);
        let rules = rules.map(|rule| Source::built_in("[model]").gives(rule));
        self.flow.model.extend(rules);
    }

    /// Adds the role [`MODEL`], which may post to the model's endpoint and do nothing else.
    /// `is_set` says whether the user has a variable.
    pub fn grant_model(&mut self, is_set: impl Fn(&str) -> bool) -> Result<(), ValueError> {
        let Some(model) = &self.model else {
            return Ok(());
        };
        let (source, origin) = (Source::built_in("the model's endpoint"), &model.origin);
        let mut role = Role::default();
        role.grants.net = model
            .rules()
            .map(|rule| source.clone().gives(rule))
            .collect();
        for (key, injection) in model.keys().into_iter().filter(|(key, _)| is_set(key)) {
            if self.network.is_exposed(origin) {
                return Err(format!(
                    "{key} would travel to {origin} in the clear; use https, or unset it"
                )
                .into());
            }
            // No secret of a policy's can have either name.
            let name = if role.grants.secrets.is_empty() {
                MODEL.into()
            } else {
                format!("{MODEL} token")
            };
            let secret = Secret::new(
                SecretSource::Env(key.into()),
                vec![origin.clone()],
                injection,
            );
            self.secrets
                .insert(name.clone(), source.clone().gives(secret));
            role.grants.secrets.push(source.clone().gives(name));
        }
        let is_local = !origin.secure || self.network.pinned(&origin.host).is_some();
        if role.grants.secrets.is_empty() && !is_local {
            return Err(format!("{} is not set, and {} needs it", model.key, model.name).into());
        }
        self.roles.insert(MODEL.into(), role);
        Ok(())
    }
}
