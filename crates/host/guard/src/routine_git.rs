//! Recognising what `git push -u`, `git remote add` and their like write in a repository's config.
//! They save it twice in a moment, which would otherwise look like a worker's doing.
//!
//! No helper reads the config here. None can start once the run's processes have ended, and one
//! that was taken over could pass any config by its answer alone.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};

use cofferdam_git::git_config;
use cofferdam_git::risk::is_remote_url;

/// Whether nothing in the change from `before` to `after` could make the host run a command.
pub fn is_routine_change(before: &[u8], after: &[u8]) -> bool {
    let [Some(before), Some(after)] = [before, after].map(git_config::parse_within_limit) else {
        return false;
    };
    let (old, new) = (Config::of(&before), Config::of(&after));
    // Git takes the name of a remote that has no URL for a directory.
    old.urls.is_subset(&new.urls)
        && new
            .settings
            .difference(&old.settings)
            .all(|(key, value)| is_routine(key, value, &old, &new))
}

#[derive(Default)]
struct Config<'a> {
    settings: HashSet<(&'a str, &'a OsStr)>,
    keys: HashSet<&'a str>,
    /// Those of its remotes.
    urls: HashSet<&'a OsStr>,
}

impl<'a> Config<'a> {
    fn of(settings: &'a [(String, OsString)]) -> Self {
        let mut config = Self::default();
        for (key, value) in settings {
            config.settings.insert((key, value));
            config.keys.insert(key);
            if key.starts_with("remote.") && key.ends_with(".url") {
                config.urls.insert(value);
            }
        }
        config
    }

    /// Git passes over a remote whose name starts with a slash, and keys are compared as UTF-8.
    fn has_remote(&self, name: &str) -> bool {
        !name.starts_with('-')
            && !name.contains([':', '/', ' ', char::REPLACEMENT_CHARACTER])
            && self.keys.contains(&*format!("remote.{name}.url"))
    }
}

/// Whether a setting that `new` has gained is harmless.
fn is_routine(key: &str, value: &OsStr, old: &Config, new: &Config) -> bool {
    let text = value.to_string_lossy();
    match (key.split('.').next(), key.rsplit('.').next()) {
        (Some("branch"), Some("remote" | "pushremote")) => text == "." || new.has_remote(&text),
        (Some("branch"), Some("merge" | "rebase" | "description" | "vscode-merge-base"))
        | (Some("remote"), Some("fetch"))
        | (Some("submodule"), Some("active"))
        | (Some("user"), Some("name" | "email")) => true,
        (Some("remote" | "submodule"), Some("url")) => {
            let is_renamed = old.urls.contains(value);
            !old.keys.contains(key) && (is_renamed || is_remote_url(&text))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEFORE: &[u8] = b"[remote \"origin\"]\nurl = https://a.test/b\n";

    fn may_add(lines: &[u8]) -> bool {
        is_routine_change(BEFORE, &[BEFORE, lines].concat())
    }

    #[test]
    fn an_upstream_is_routine_only_if_git_would_not_take_it_for_a_directory() {
        assert!(may_add(b"[branch \"a\"]\nremote = origin"));
        assert!(may_add(b"[branch \"a\"]\nremote = ."));
        assert!(may_add(
            b"[branch \"a\"]\nremote = b\n[remote \"b\"]\nurl = a.test:b"
        ));
        assert!(!may_add(b"[branch \"a\"]\nremote = b"));
        assert!(!may_add(
            b"[branch \"a\"]\nremote = /b\n[remote \"/b\"]\nurl = a.test:b"
        ));
        assert!(!may_add(
            b"[branch \"a\"]\nremote = \xff\n[remote \"\xfe\"]\nurl = a.test:b"
        ));
    }

    #[test]
    fn a_remote_may_be_renamed_but_not_lose_its_url() {
        assert!(is_routine_change(
            BEFORE,
            b"[remote \"b\"]\nurl = https://a.test/b"
        ));
        assert!(!is_routine_change(BEFORE, b"[remote \"origin\"]"));
    }

    #[test]
    fn a_config_that_would_take_much_memory_is_not_read() {
        let branch = |keys| {
            format!(
                "[branch \"{}\"]\n{}",
                "a".repeat(10_000),
                "rebase\n".repeat(keys)
            )
        };
        assert!(may_add(branch(10).as_bytes()));
        assert!(!may_add(branch(10_000).as_bytes()));
    }
}
