//! Cutting a tool's settings down to what is harmless. Each format only walks its file: it shows
//! every setting to a [`Visit`], and writes what that keeps. Comments go, since old tokens are
//! often left in them. No error quotes the file, for the same reason.

mod lines;
mod nested;

use std::collections::HashMap;
use std::ffi::OsString;

use cofferdam_git::git_config;
use cofferdam_policy::{Injection, ValueError};
use cofferdam_protocol::helper::{Filtered, Token};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_settings::credentials::holds_credential;
use cofferdam_settings::{Format, Tool, Verdict, tools, url};
use percent_encoding::percent_decode_str;

use super::tree::text_of;

/// Given a key and its value, returns the value to keep, if any.
type Visit<'a> = &'a mut dyn FnMut(&str, &str) -> Option<String>;

pub fn filter(tool: &str, format: Format, bytes: &[u8]) -> Result<Filtered, ValueError> {
    let tool = tools().get(tool).ok_or("there is no such tool")?;
    let mut filtered = Filtered::default();
    if format == Format::Git {
        for (key, value) in git_config::parse(bytes) {
            let key = git_key_without_login(&key);
            if git_config::is_include(&key) {
                filtered.kept.push((key, value));
            } else {
                judge(tool, &key, value, &mut filtered);
            }
        }
        return Ok(filtered);
    }
    let mut values = HashMap::new();
    let text = walk(format, bytes, &mut |key, value| {
        values.insert(key.to_owned(), value.to_owned());
        judge(tool, key, value.into(), &mut filtered)
    })?;
    let mut tokens = Vec::from_iter(values.keys().filter_map(|key| token_at(tool, key, &values)));
    tokens.sort_by(|one, other| one.key.cmp(&other.key));
    Ok(Filtered {
        text,
        tokens,
        ..filtered
    })
}

/// The value under `key`, or the password in it if it is a URL.
pub fn token(format: Format, bytes: &[u8], key: &str) -> Result<Option<SecretValue>, ValueError> {
    let mut found = None;
    walk(format, bytes, &mut |each, value| {
        if each == key {
            let password = url::login(value)
                .map(|(_, _, password)| percent_decode_str(password).decode_utf8_lossy());
            found = Some(SecretValue::from(
                password.as_deref().unwrap_or(unquoted(value)),
            ));
        }
        None
    })?;
    Ok(found)
}

fn walk(format: Format, bytes: &[u8], visit: Visit) -> Result<String, ValueError> {
    let text = text_of(bytes)?;
    match format {
        _ if text.trim().is_empty() => Ok(String::new()),
        Format::Npmrc | Format::Ini | Format::Properties | Format::Words => {
            Ok(lines::walk(format, &text, visit))
        }
        Format::Toml => nested::walk_toml(&text, visit),
        Format::Yaml => nested::walk_yaml(&text, visit),
        Format::Xml => nested::walk_xml(&text, visit),
        Format::Git | Format::Script => Err("it is not a package manager's settings".into()),
    }
}

/// Notes the verdict on one setting, and returns the value that is kept.
fn judge(tool: &Tool, key: &str, value: OsString, filtered: &mut Filtered) -> Option<String> {
    let text = value.to_string_lossy().into_owned();
    let list = match tool.judge(key, &text) {
        // A line with no separator is all key, and may be a token that was pasted there.
        _ if text.is_empty() && holds_credential(key) => return None,
        Verdict::Kept(kept) if kept == text => {
            filtered.kept.push((key.into(), value));
            return Some(kept);
        }
        Verdict::Kept(kept) => {
            filtered.secret.push(format!("a part of {key}"));
            filtered.kept.push((key.into(), kept.clone().into()));
            return Some(kept);
        }
        Verdict::Authorities => {
            filtered.authorities.push(unquoted(&text).into());
            return None;
        }
        Verdict::Ignored => return None,
        Verdict::Secret => &mut filtered.secret,
        Verdict::Unknown => &mut filtered.unknown,
    };
    list.push(url::redact(key));
    None
}

fn token_at(tool: &Tool, key: &str, values: &HashMap<String, String>) -> Option<Token> {
    let (url, injection) = match tool.token(key) {
        Some(token) if let Some(template) = token.header.clone() => (
            None,
            Injection::Header {
                name: "authorization".into(),
                template,
            },
        ),
        Some(token) => {
            let user = values.get(&format!(
                "{}.{}",
                key.rsplit_once('.')?.0,
                token.user.as_ref()?
            ))?;
            (None, Injection::Basic { user: user.clone() })
        }
        None => {
            let (url, user, password) =
                url::login(&values[key]).filter(|_| tool.is_registry(key))?;
            let user = percent_decode_str(user).decode_utf8_lossy().into_owned();
            (!password.is_empty()).then_some((Some(url), Injection::Basic { user }))?
        }
    };
    // The user's name is written in the policy, and some registries take the token there.
    let is_exposed = matches!(&injection, Injection::Basic { user } if holds_credential(user));
    (!is_exposed).then(|| Token {
        key: key.into(),
        url,
        injection,
    })
}

/// A subsection may be a URL, as in `url.https://TOKEN@example.com/.insteadOf`.
fn git_key_without_login(key: &str) -> String {
    match git_config::split_key(key) {
        (section, Some(subsection), name) => {
            format!("{section}.{}.{name}", url::redact(subsection))
        }
        _ => key.into(),
    }
}

fn unquoted(text: &str) -> &str {
    text.trim_matches(['"', '\''])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tool, a format, a file in which `@@` stands for a credential, and what must be left of it.
    const FILES: &[(&str, Format, &str, &str)] = &[
        (
            "npm",
            Format::Npmrc,
            "; @@\nignore-scripts = true ; @@\n//a.test/:_authToken=@@\n@a:registry=https://me:@@@a.test/\nmine=@@",
            "ignore-scripts=true\n@a:registry=https://a.test/\n",
        ),
        (
            "pip",
            Format::Ini,
            "[global]\nextra-index-url:\n  https://me:@@@a.test/\n  # @@\n  https://b.test/\nmine = 1\n  @@",
            "[global]\nextra-index-url=\n  https://a.test/\n  https://b.test/\n",
        ),
        (
            "gradle",
            Format::Properties,
            "org.gradle.daemon false\nmine=a\\\n  org.gradle.@@=1\nrepoPassword:@@",
            "org.gradle.daemon=false\n",
        ),
        (
            "yarn",
            Format::Words,
            "\"@a:registry\" \"https://me:@@@a.test\"\n\"//a.test/:_authToken\" \"@@\"",
            "\"@a:registry\" \"https://a.test\"\n",
        ),
        (
            "yarn",
            Format::Yaml,
            "npmScopes:\n  a:\n    npmAuthToken: @@\n    npmRegistryServer: https://a.test",
            "npmScopes:\n  a:\n    npmRegistryServer: https://a.test\n",
        ),
        (
            "uv",
            Format::Toml,
            "mine = ['@@']\n[[index]]\nurl = 'https://me:@@@a.test'",
            "[[index]]\nurl = \"https://a.test\"\n",
        ),
        (
            "cargo",
            Format::Toml,
            "[alias]\na = ['publish', '--token', '@@']\nb = ['build']",
            "[alias]\nb = [\"build\"]\n",
        ),
        (
            "maven",
            Format::Xml,
            "<settings><!-- @@ --><servers><server><id>a</id><password>@@</password></server></servers><offline>a&amp;b</offline></settings>",
            "<settings><offline>a&amp;b</offline></settings>",
        ),
    ];

    #[test]
    fn each_format_keeps_its_settings_and_loses_its_credentials_however_it_is_saved() {
        let mut random = fastrand::Rng::with_seed(5);
        for (tool, format, file, left) in FILES.iter().cycle().take(400) {
            let secret: String = std::iter::repeat_with(|| random.lowercase())
                .take(9)
                .collect();
            let ending = if random.bool() { "\r\n" } else { "\n" };
            let start = if random.bool() { "\u{feff}" } else { "" };
            let file = format!(
                "{start}{}",
                file.replace("@@", &secret).replace('\n', ending)
            );
            let filtered = filter(tool, *format, file.as_bytes()).unwrap();
            assert_eq!(filtered.text, *left);
            assert!(!format!("{filtered:?}").contains(&secret), "{filtered:?}");
        }
    }

    #[test]
    fn a_file_that_is_cut_anywhere_gives_no_panic() {
        for (tool, format, file, _) in FILES {
            (0..file.len()).for_each(|end| _ = filter(tool, *format, &file.as_bytes()[..end]));
        }
    }
}
