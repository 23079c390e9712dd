//! Whether one setting may come into a sandbox.

use cofferdam_policy::star_matches;

use crate::credentials::{holds_credential, names_credential};
use crate::tool::{Keys, TokenKey, Tool, plain};
use crate::url;

/// What becomes of a setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It comes in with this value, which has no credential.
    Kept(String),
    /// It names a file of certificate authorities.
    Authorities,
    /// It stays outside, since it is a credential or may be one.
    Secret,
    /// It stays outside, since nobody has said that it is harmless.
    Unknown,
    /// It stays outside, and nothing is lost.
    Ignored,
}

impl Keys {
    fn has(&self, key: &str) -> bool {
        let is_variable = key.starts_with('$');
        let key = plain(key.trim_start_matches('$'));
        self.0.split_whitespace().any(|pattern| match is_variable {
            true => star_matches(pattern.replace('.', "").as_bytes(), key.as_bytes()),
            false => star_matches(pattern.as_bytes(), key.as_bytes()),
        })
    }
}

impl Tool {
    /// The key that the environment variable `name` stands for. It starts with `$`, since it has no dots.
    pub fn key_of_variable(&self, name: &str) -> Option<String> {
        let prefix = self.prefix.as_ref()?;
        let (start, rest) = name.split_at_checked(prefix.len())?;
        start
            .eq_ignore_ascii_case(prefix)
            .then(|| format!("${rest}"))
    }

    /// Decides about the setting `key`.
    pub fn judge(&self, key: &str, value: &str) -> Verdict {
        let is_allowed = self.keep.has(key) || self.is_path(key) || self.is_registry(key);
        if self.secret.has(key) || self.token(key).is_some() {
            Verdict::Secret
        } else if self.ignored.has(key) {
            Verdict::Ignored
        } else if self.authorities.has(key) {
            Verdict::Authorities
        } else if self.public.has(key) {
            Verdict::Kept(value.into())
        } else if !is_allowed {
            if names_credential(key) {
                Verdict::Secret
            } else {
                Verdict::Unknown
            }
        } else {
            let value = url::redact(value);
            let beside_urls: String = url::pieces(&value)
                .filter(|piece| !piece.contains("://"))
                .collect();
            let is_switch = ["true", "false"].contains(&&*value);
            let is_named_so = names_credential(key.rsplit(['.', ':']).next().unwrap_or(key));
            // A temporary directory's name, or a version's, can look as random as a token.
            let is_suspect = !self.is_path(key) && holds_credential(&beside_urls);
            if (is_named_so && !is_switch) || is_suspect {
                Verdict::Secret
            } else {
                Verdict::Kept(value)
            }
        }
    }

    /// Whether `key` names a file or a directory that the tool reads.
    pub fn is_path(&self, key: &str) -> bool {
        self.paths.has(key)
    }

    /// Whether `key` names a registry.
    pub fn is_registry(&self, key: &str) -> bool {
        self.registries.has(key) || self.replaces_public(key)
    }

    /// Whether with `key` set, the tool has no use for its public registries.
    pub fn replaces_public(&self, key: &str) -> bool {
        self.replaces_public.has(key)
    }

    /// How the value of `key` is sent, if it is a registry's token.
    pub fn token(&self, key: &str) -> Option<&TokenKey> {
        self.tokens.iter().find(|token| token.key.has(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools;

    #[test]
    fn a_setting_comes_in_only_if_both_its_key_and_its_value_are_harmless() {
        let kept = |value: &str| Verdict::Kept(value.into());
        for (tool, key, value, verdict) in [
            ("npm", "ignore-scripts", "true", kept("true")),
            ("npm", "$IGNORE_SCRIPTS", "true", kept("true")),
            (
                "npm",
                "@secret:registry",
                "https://me:pw@a.test/",
                kept("https://a.test/"),
            ),
            ("npm", "//a.test/:_authToken", "short", Verdict::Secret),
            ("npm", "made-up", "1", Verdict::Unknown),
            ("npm", "cafile", "/a.pem", Verdict::Authorities),
            ("cargo", "$BUILD_JOBS", "2", kept("2")),
            ("cargo", "$REGISTRIES_A_TOKEN", "short", Verdict::Secret),
            ("git", "alias.up", "!curl -u me:pw a.test", Verdict::Secret),
            (
                "git",
                "http.https://a.test/.extraheader",
                "X: short",
                Verdict::Secret,
            ),
            (
                "git",
                "user.email",
                "firstnamelastname1990@a.test",
                kept("firstnamelastname1990@a.test"),
            ),
            (
                "gradle",
                "org.gradle.jvmargs",
                "-Dpassword=short",
                Verdict::Secret,
            ),
            ("mise", "settings.github_token", "short", Verdict::Secret),
        ] {
            assert_eq!(tools()[tool].judge(key, value), verdict, "{key}");
        }
    }
}
