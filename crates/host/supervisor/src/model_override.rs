//! A model that flags or code choose, over the policy's.

use cofferdam_policy::{Api, Model, ValueError};

/// What this leaves out comes from the policy's `[model]`, and then from the defaults.
#[derive(Clone)]
#[expect(missing_docs)]
pub struct ModelOverride {
    pub name: Option<String>,
    pub api: Option<Api>,
    pub base_url: Option<String>,
    pub max_turns: Option<u32>,
    pub max_tokens: Option<u32>,
    pub context_tokens: Option<u32>,
}

impl ModelOverride {
    pub(crate) fn over(&self, written: Option<Model>) -> Result<Model, ValueError> {
        let api = self.api;
        let name = self
            .name
            .clone()
            .or(written.as_ref().map(|model| model.name.clone()));
        let name = name.ok_or("name a model, with --model NAME or under [model] in the policy")?;
        let fresh = |api| {
            Model::new(&name, api, self.base_url.as_deref())
                .map_err(|why| format!("the model's base URL: {why}"))
        };
        let model = match written {
            Some(written)
                if self.base_url.is_none() && api.is_none_or(|api| api == written.api) =>
            {
                Model { name, ..written }
            }
            // The policy's key is for the policy's endpoint.
            Some(written) => {
                let api = api.or(self.name.is_none().then_some(written.api));
                Model {
                    max_tokens: written.max_tokens,
                    max_turns: written.max_turns,
                    context_tokens: written.context_tokens,
                    ..fresh(api)?
                }
            }
            None => fresh(api)?,
        };
        Ok(Model {
            max_tokens: self.max_tokens.or(model.max_tokens),
            max_turns: self.max_turns.unwrap_or(model.max_turns),
            context_tokens: self.context_tokens.or(model.context_tokens),
            ..model
        })
    }
}
