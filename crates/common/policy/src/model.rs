//! The model that an agent talks to, and the role that may reach it.

use serde::{Deserialize, Serialize};

use crate::net::{NetRule, Origin};
use crate::{Injection, ValueError};

const CHAT: &str = "/chat/completions";
const RESPONSES: &str = "/responses";
const MESSAGES: &str = "/messages";

const ANTHROPIC_KEY: &str = "ANTHROPIC_API_KEY";
/// Anthropic's SDKs send this one as a bearer token, which gateways ask for.
const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

/// The wire format of a model's endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Api {
    /// The chat completions API, which many servers offer.
    OpenAi,
    /// OpenAI's Responses API, which its current models need in order to call tools.
    Responses,
    /// The Messages API.
    Anthropic,
}

/// The model that an agent talks to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Model {
    pub name: String,
    pub api: Api,
    pub origin: Origin,
    /// The path that turns are posted to.
    pub path: String,
    /// Nobody named a base URL, so it is at its provider.
    pub is_at_provider: bool,
    /// The variable that holds the key.
    pub key: String,
    pub max_tokens: Option<u32>,
    /// How often the model may be asked for one request.
    pub max_turns: u32,
    pub context_tokens: Option<u32>,
}

impl Api {
    /// The provider's URL, the endpoint beneath it, and the variable that holds the key.
    fn defaults(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::OpenAi => ("https://api.openai.com", CHAT, "OPENAI_API_KEY"),
            Self::Responses => ("https://api.openai.com", RESPONSES, "OPENAI_API_KEY"),
            Self::Anthropic => ("https://api.anthropic.com", MESSAGES, ANTHROPIC_KEY),
        }
    }
}

impl Model {
    /// The model `name`, with the defaults that its name and API imply.
    pub fn new(name: &str, api: Option<Api>, base_url: Option<&str>) -> Result<Self, ValueError> {
        let api = api.unwrap_or(if name.starts_with("claude") {
            Api::Anthropic
        } else {
            Api::OpenAi
        });
        let (origin, path) = Origin::split_url(base_url.unwrap_or(api.defaults().0))?;
        let (path, query) = path.split_at(path.find('?').unwrap_or(path.len()));
        let path = path.trim_end_matches('/');
        let api = if api == Api::OpenAi && path.ends_with(RESPONSES) {
            Api::Responses
        } else {
            api
        };
        let (_, endpoint, key) = api.defaults();
        // People give the base with or without `/v1`, and sometimes the whole endpoint.
        let base = path.trim_end_matches(endpoint);
        let lacks_version = base.is_empty() || (api == Api::Anthropic && !base.ends_with("/v1"));
        let path = format!(
            "{base}{}{endpoint}{query}",
            if lacks_version { "/v1" } else { "" }
        );
        Ok(Self {
            name: name.into(),
            api,
            origin,
            path,
            is_at_provider: base_url.is_none(),
            key: key.into(),
            max_tokens: None,
            max_turns: 50,
            context_tokens: None,
        })
    }

    /// How many tokens its context is taken to hold.
    pub fn context_size(&self) -> u32 {
        self.context_tokens.unwrap_or(match self.api {
            Api::Anthropic => 200_000,
            Api::OpenAi | Api::Responses => 128_000,
        })
    }

    /// The same model through the Responses API, if it is now reached by chat completions.
    pub fn by_responses(&self) -> Option<Self> {
        let path = self.path.replacen(CHAT, RESPONSES, 1);
        (self.api == Api::OpenAi).then(|| Self {
            api: Api::Responses,
            path,
            ..self.clone()
        })
    }

    /// Moves it to the base URL that the provider's own SDKs would take from the environment. A
    /// user who set that has a key for it, which must not go to the provider.
    pub fn follow_environment(
        &mut self,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<(), ValueError> {
        let name = if self.api == Api::Anthropic {
            "ANTHROPIC_BASE_URL"
        } else {
            "OPENAI_BASE_URL"
        };
        let is_movable = self.is_at_provider && self.key == self.api.defaults().2;
        if let Some(url) = variable(name).filter(|_| is_movable) {
            let moved = Self::new(&self.name, Some(self.api), Some(&url))
                .map_err(|why| format!("{name}: {why}"))?;
            *self = Self {
                max_tokens: self.max_tokens,
                max_turns: self.max_turns,
                context_tokens: self.context_tokens,
                ..moved
            };
        }
        Ok(())
    }

    /// The requests that a conversation may need.
    pub(crate) fn rules(&self) -> impl Iterator<Item = NetRule> {
        let forms = [Some(self.clone()), self.by_responses()]
            .into_iter()
            .flatten();
        forms.map(|model| NetRule::exactly("POST", &model.origin, &model.path))
    }

    /// Each variable that may hold a key, and how that key is sent.
    pub(crate) fn keys(&self) -> Vec<(&str, Injection)> {
        if self.api != Api::Anthropic {
            return vec![(&self.key, Injection::bearer())];
        }
        let mut keys = vec![(
            &*self.key,
            Injection::Header {
                name: "x-api-key".into(),
                template: "{}".into(),
            },
        )];
        keys.extend((self.key == ANTHROPIC_KEY).then(|| (ANTHROPIC_TOKEN, Injection::bearer())));
        keys
    }
}
