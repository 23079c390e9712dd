//! Choosing the model in code.

use cofferdam_supervisor::ModelOverride;
/// The wire format of a model's endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Api {
    /// The chat completions API, which many servers offer. Its key is in `OPENAI_API_KEY`.
    OpenAi,
    /// The Messages API. Its key is in `ANTHROPIC_API_KEY`.
    Anthropic,
    /// OpenAI's Responses API. [`Api::OpenAi`] turns to it by itself when a model needs it.
    Responses,
}

/// The model for [`converse`](crate::converse) and for readers. What it leaves out comes from the
/// policy's `[model]`, and then from the defaults.
///
/// ```
/// let mut model = cofferdam::Model::named("local");
/// model.base_url = Some("http://127.0.0.1:8080/v1".into());
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Model {
    /// What the endpoint calls it.
    pub name: Option<String>,
    /// By default Anthropic's for a name that starts with `claude`, and otherwise OpenAI's.
    pub api: Option<Api>,
    /// Where the API is. By default, where `ANTHROPIC_BASE_URL` or `OPENAI_BASE_URL` says, or else at its provider.
    pub base_url: Option<String>,
    /// How often it may be asked for one request. By default 50.
    pub max_turns: Option<u32>,
    /// How long each of its replies may be.
    pub max_tokens: Option<u32>,
    /// The size of its context, to which a conversation is trimmed. By default 200,000 for Anthropic's API, and otherwise 128,000.
    pub context_tokens: Option<u32>,
}

impl Model {
    /// The model `name`.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..Self::default()
        }
    }

    pub(crate) fn into_override(self) -> ModelOverride {
        let Self {
            name,
            api,
            base_url,
            max_turns,
            max_tokens,
            context_tokens,
        } = self;
        let api = api.map(|api| match api {
            Api::OpenAi => cofferdam_policy::Api::OpenAi,
            Api::Responses => cofferdam_policy::Api::Responses,
            Api::Anthropic => cofferdam_policy::Api::Anthropic,
        });
        ModelOverride {
            name,
            api,
            base_url,
            max_turns,
            max_tokens,
            context_tokens,
        }
    }
}
