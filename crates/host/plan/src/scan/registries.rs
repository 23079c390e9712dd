//! The package registries that the user's own settings name, and their tokens. A project's
//! settings are not read, since a stranger may have written them.

use cofferdam_policy::net::{NetRule, Origin};
use cofferdam_policy::{Injection, UserPath};
use cofferdam_protocol::helper::Token;
use cofferdam_settings::tools;
use cofferdam_settings::url::LEFT_OUT;

use super::tool_settings::ToolSettings;

/// A place that packages are downloaded from.
pub struct Registry {
    /// The rule that allows downloads.
    pub rule: NetRule,
    /// Where it is.
    pub origin: Origin,
    /// It is a tool's default, and no setting names it.
    pub is_public: bool,
    /// The file and the key that hold its token, and how that is sent.
    pub token: Option<(UserPath, String, Injection)>,
}

impl Registry {
    /// A name for the secret that is its token.
    pub fn secret_name(&self) -> String {
        let rule = self.rule.to_string();
        let place = rule.split_once("//").map_or(&*rule, |(_, place)| place);
        let words: Vec<&str> = place
            .split(|next: char| !next.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        format!("registry-{}", words.join("-"))
    }
}

impl ToolSettings {
    /// Those that the settings name, and the public ones that they do not replace.
    pub fn registries(&self) -> Vec<Registry> {
        let mut found: Vec<Registry> = Vec::new();
        for (name, tool) in tools() {
            let named: Vec<_> = self
                .registries
                .iter()
                .filter(|(owner, ..)| owner == name)
                .map(|(_, key, url)| (key.as_str(), url))
                .collect();
            let is_replaced = named.iter().any(|(key, _)| tool.replaces_public(key));
            let public = tool
                .public_registries
                .iter()
                .filter(|_| !is_replaced)
                .map(|url| ("", url));
            for (key, url) in named.iter().copied().chain(public) {
                let Some((origin, rule)) = rule_for(url) else {
                    continue;
                };
                let tokens = self
                    .tokens
                    .iter()
                    .filter(|(owner, _, token)| owner == name && belongs(token, key, url));
                // For npm, the longest match counts. A token for a public registry is there to publish with.
                let token = tokens
                    .max_by_key(|(.., token)| token.key.len())
                    .filter(|_| !key.is_empty());
                let token = token.map(|(_, file, token)| {
                    (file.clone(), token.key.clone(), token.injection.clone())
                });
                match found.iter_mut().find(|known| known.rule == rule) {
                    Some(known) => known.token = known.token.take().or(token),
                    None => found.push(Registry {
                        rule,
                        origin,
                        is_public: key.is_empty(),
                        token,
                    }),
                }
            }
        }
        found
    }
}

/// A host such as GitLab serves much else, so the rule keeps the registry's path. The files of an
/// index lie beside it.
fn rule_for(url: &str) -> Option<(Origin, NetRule)> {
    let (origin, path) = Origin::split_url(url)
        .ok()
        .filter(|_| !url.contains(LEFT_OUT))?;
    let path = path.split(['?', '#']).next()?.trim_end_matches('/');
    let path = ["/simple", "/index"]
        .iter()
        .find_map(|ending| path.strip_suffix(ending))
        .unwrap_or(path);
    let rule = format!("GET {origin}{path}/**").parse().ok()?;
    Some((origin, rule))
}

/// Whether `token` is for the registry at `url`, which the setting `key` names.
fn belongs(token: &Token, key: &str, url: &str) -> bool {
    let with_slash = |url: &str| {
        format!(
            "{}/",
            url.split_once("//")
                .map_or(url, |(_, rest)| rest)
                .trim_end_matches('/')
        )
    };
    let parent = |key: &'_ str| key.rsplit('.').nth(1).map(String::from);
    match (&token.url, token.key.split_once("//")) {
        (Some(own), _) => with_slash(own) == with_slash(url),
        // As in `//example.com/path/:_authToken`, or `npmRegistries.//example.com.npmAuthToken`.
        (None, Some((start, rest))) => {
            let place = rest
                .rsplit_once(if start.is_empty() { ':' } else { '.' })
                .map_or(rest, |(place, _)| place);
            with_slash(url).starts_with(&with_slash(place))
        }
        // Both are in one table, or in two of the same name.
        (None, None) => {
            !key.is_empty() && !key.starts_with(['$', '@']) && parent(&token.key) == parent(key)
        }
    }
}
