//! What a change to a repository's config could make the host do. Whatever is not listed here is refused.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;

use crate::edit::{Edit, by_key};
use crate::git_config::{Settings, split_key};

const MAX_VALUE_BYTES: usize = 4096;

/// In rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    /// It runs nothing, and sends nothing anywhere new.
    Harmless,
    /// It changes where the host fetches from or pushes to, so the user must accept it.
    NeedsAcceptance,
    /// It could make the host run a command.
    Refused,
}

/// What a harmless key may be set to.
#[derive(Clone, Copy)]
enum Values {
    /// A boolean, a number, or one of git's own words for a choice.
    Word,
    OneOf(&'static [&'static str]),
    /// Any one line.
    Line,
}

use Values::{Line, OneOf, Word};

/// The section, with `.*` if it has a subsection, and the names in it.
const HARMLESS: &[(&str, &str, Values)] = &[
    ("advice", "*", Word),
    ("branch", "autosetupmerge autosetuprebase sort", Word),
    (
        "branch.*",
        "description gh-merge-base github-pr-base-branch github-pr-owner-number merge vscode-merge-base",
        Line,
    ),
    ("branch.*", "rebase", Word),
    ("color", "*", Word),
    ("commit", "cleanup verbose", Word),
    (
        "core",
        "abbrev autocrlf commitgraph compression eol filemode ignorecase logallrefupdates longpaths precomposeunicode preloadindex quotepath safecrlf untrackedcache whitespace",
        Word,
    ),
    (
        "diff",
        "algorithm colormoved context mnemonicprefix renamelimit renames submodule",
        Word,
    ),
    ("feature", "manyfiles", Word),
    ("fetch", "parallel prune writecommitgraph", Word),
    ("gc", "auto autodetach", Word),
    ("init", "defaultbranch", Word),
    ("lfs", "repositoryformatversion", Word),
    ("lfs.*", "access locksverify", Word),
    ("log", "abbrevcommit date decorate follow", Word),
    (
        "merge",
        "autostash conflictstyle ff log renamelimit renames stat",
        Word,
    ),
    ("pull", "autostash ff rebase", Word),
    ("push", "autosetupremote followtags", Word),
    ("push", "default", OneOf(&["current", "nothing", "simple"])),
    (
        "rebase",
        "abbreviatecommands autosquash autostash forkpoint stat updaterefs",
        Word,
    ),
    ("remote.*", "gh-resolved prune tagopt", Word),
    ("rerere", "autoupdate enabled", Word),
    ("status", "branch short showstash", Word),
    ("submodule.*", "active branch", Word),
    (
        "submodule.*",
        "update",
        OneOf(&["checkout", "merge", "none", "rebase"]),
    ),
    ("tag", "sort", Word),
    ("user", "email name useconfigonly", Line),
];

/// What `git init` and `git clone` write. In a repository that the user already has, these would change what it is.
const HARMLESS_WHEN_NEW: &[(&str, &str, Values)] = &[
    ("commit", "gpgsign", Word),
    (
        "core",
        "bare repositoryformatversion sharedrepository sparsecheckout sparsecheckoutcone symlinks",
        Word,
    ),
    (
        "extensions",
        "objectformat refstorage relativeworktrees worktreeconfig",
        Word,
    ),
    ("index", "sparse", Word),
    ("remote.*", "fetch mirror partialclonefilter promisor", Line),
    ("submodule", "active", Line),
    ("tag", "gpgsign", Word),
];

/// The risk of each of `edits` to a config that now has the settings `current`. `earlier` are those
/// that it had when the run began, so that removing an upstream and setting another is still a change.
pub fn of_edits(current: &Settings, earlier: &Settings, edits: &[Edit]) -> Vec<Risk> {
    Judge {
        current: by_key(current),
        earlier: by_key(earlier),
        is_new: false,
    }
    .all(edits)
}

/// The keys that could make the host run a command, in the config of a repository that a run made.
pub fn refused_in_new(settings: &Settings) -> Vec<String> {
    let edits = crate::edit::between(&Settings::new(), settings);
    let risks = Judge {
        current: BTreeMap::new(),
        earlier: BTreeMap::new(),
        is_new: true,
    }
    .all(&edits);
    let refused = edits
        .into_iter()
        .zip(risks)
        .filter(|(_, risk)| *risk == Risk::Refused);
    refused.map(|(edit, _)| edit.key).collect()
}

/// Not a local path, whose hooks a push would run, nor a helper such as `ext::`.
pub fn is_remote_url(url: &str) -> bool {
    let Some((start, rest)) = url
        .split_once(':')
        .filter(|_| !url.contains(char::is_control))
    else {
        return false;
    };
    let is_host = |host: &str| !host.is_empty() && !host.starts_with('-') && !host.contains("@-");
    match rest.strip_prefix("//") {
        Some(place) => ["https", "http", "ssh", "git"].contains(&start) && is_host(place),
        None => {
            is_host(start)
                && !rest.starts_with(':')
                && start
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"@._-".contains(&byte))
        }
    }
}

struct Judge<'a> {
    current: BTreeMap<&'a str, Vec<OsString>>,
    earlier: BTreeMap<&'a str, Vec<OsString>>,
    is_new: bool,
}

impl Judge<'_> {
    fn all(&self, edits: &[Edit]) -> Vec<Risk> {
        let by_key: HashMap<&str, &Edit> = edits.iter().map(|edit| (&*edit.key, edit)).collect();
        // A remote's or a branch's other settings make no sense without its URL or its upstream.
        let with_leader = |edit: &Edit| {
            let leader = match split_key(&edit.key) {
                (section @ ("remote" | "submodule"), Some(name), _) => {
                    by_key.get(&*format!("{section}.{name}.url"))
                }
                ("branch", Some(name), "merge") => by_key.get(&*format!("branch.{name}.remote")),
                _ => None,
            };
            let leader = leader
                .filter(|_| !self.is_new)
                .map(|leader| self.one(leader, &by_key));
            self.one(edit, &by_key)
                .max(leader.unwrap_or(Risk::Harmless))
        };
        edits.iter().map(with_leader).collect()
    }

    fn one(&self, Edit { key, new, .. }: &Edit, edits: &HashMap<&str, &Edit>) -> Risk {
        let Some(values) = new
            .iter()
            .map(|value| value.to_str())
            .collect::<Option<Vec<&str>>>()
        else {
            return Risk::Refused;
        };
        let risk_if = |holds: bool, risk| if holds { risk } else { Risk::Refused };
        let worst_remote = || {
            values
                .iter()
                .map(|name| self.of_naming(name, edits))
                .max()
                .unwrap_or(Risk::Harmless)
        };
        let is_listed_as_new = self.is_new && is_listed(HARMLESS_WHEN_NEW, key, &values);
        match split_key(key) {
            // Keys are compared as UTF-8, so two that are not could be taken for one.
            _ if key.contains(|next: char| {
                next.is_control() || next == char::REPLACEMENT_CHARACTER
            }) =>
            {
                Risk::Refused
            }
            // Git takes the name of a remote that has no URL for its URL.
            ("remote", Some(name), setting)
                if setting != "url"
                    && !new.is_empty()
                    && (name == "." || !self.has_url(name, edits)) =>
            {
                Risk::Refused
            }
            ("push", None, "default") if values == ["upstream"] => Risk::NeedsAcceptance,
            _ if values.iter().any(|value| value.len() > MAX_VALUE_BYTES) => Risk::Refused,
            _ if is_listed_as_new || is_listed(HARMLESS, key, &values) => Risk::Harmless,
            // Removing one counts too, since git takes the name of a remote that has no URL for a directory.
            ("remote", Some(_), "url" | "pushurl") | ("submodule", Some(_), "url") => risk_if(
                values.iter().all(|url| is_remote_url(url)),
                Risk::NeedsAcceptance,
            ),
            ("remote", Some(_), "fetch") => risk_if(
                values.iter().all(|refspec| fetches_into_remotes(refspec)),
                Risk::Harmless,
            ),
            ("branch", Some(_), "remote") => {
                let differs = |known: &BTreeMap<&str, Vec<OsString>>| {
                    known.get(&**key).is_some_and(|old| old != new)
                };
                let is_change =
                    !new.is_empty() && (differs(&self.current) || differs(&self.earlier));
                worst_remote().max(if is_change {
                    Risk::NeedsAcceptance
                } else {
                    Risk::Harmless
                })
            }
            ("branch", Some(_), "pushremote") if new.is_empty() => Risk::NeedsAcceptance,
            ("branch", Some(_), "pushremote") | ("remote", None, "pushdefault") => {
                worst_remote().max(Risk::NeedsAcceptance)
            }
            _ => Risk::Refused,
        }
    }

    fn has_url(&self, remote: &str, edits: &HashMap<&str, &Edit>) -> bool {
        let key = format!("remote.{remote}.url");
        let is_set = |url: &&Edit| !url.new.is_empty() && self.one(url, edits) != Risk::Refused;
        edits
            .get(&*key)
            .map_or(self.current.contains_key(&*key), is_set)
    }

    /// The risk of naming `remote` as the place to fetch from or push to.
    fn of_naming(&self, remote: &str, edits: &HashMap<&str, &Edit>) -> Risk {
        let key = format!("remote.{remote}.url");
        // Git passes over a remote whose name starts with a slash.
        let is_name =
            !remote.starts_with(['-', '/']) && !remote.contains(char::REPLACEMENT_CHARACTER);
        match edits.get(&*key) {
            _ if remote == "." => Risk::Harmless,
            Some(url) if is_name && url.new.is_empty() => Risk::Refused,
            _ if is_name && self.current.contains_key(&*key) => Risk::Harmless,
            Some(url) if is_name => self.one(url, edits),
            _ if is_remote_url(remote) => Risk::NeedsAcceptance,
            _ => Risk::Refused,
        }
    }
}

fn is_listed(list: &[(&str, &str, Values)], key: &str, values: &[&str]) -> bool {
    let (section, subsection, name) = split_key(key);
    let wanted = if subsection.is_some() {
        format!("{section}.*")
    } else {
        section.into()
    };
    let fits = |allowed: Values, value: &str| match allowed {
        Word => value
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b",-./:_".contains(&byte)),
        OneOf(choices) => choices.contains(&value),
        Line => !value.trim_end_matches('\n').contains(char::is_control),
    };
    list.iter().any(|(section, names, allowed)| {
        *section == wanted
            && (*names == "*" || names.split(' ').any(|listed| listed == name))
            && values.iter().all(|value| fits(*allowed, value))
    })
}

/// Any other refspec would let a fetch overwrite the user's own branches.
fn fetches_into_remotes(refspec: &str) -> bool {
    let (from, into) = refspec.split_once(':').unwrap_or((refspec, ""));
    from.trim_start_matches('+').starts_with("refs/")
        && into.starts_with("refs/remotes/")
        && !refspec.contains(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::Risk::{Harmless, NeedsAcceptance, Refused};
    use super::*;
    use crate::edit::between;
    use crate::git_config::parse;

    const HOST: &str =
        "[remote \"origin\"]\nurl = https://a.test/b\n[remote \"fork\"]\nurl = a.test:c\n";

    fn risks(before: &str, after: &str) -> Vec<Risk> {
        let [before, after] = [before, after].map(|more| parse(format!("{HOST}{more}").as_bytes()));
        of_edits(&before, &before, &between(&before, &after))
    }

    #[test]
    fn each_change_has_its_risk() {
        let upstream =
            |remote: &str| format!("[branch \"a\"]\nremote = {remote}\nmerge = refs/heads/a\n");
        let remote = |url: &str| {
            format!("[remote \"b\"]\nurl = {url}\nfetch = +refs/heads/*:refs/remotes/b/*\n")
        };
        assert_eq!(risks("", &upstream("origin")), [Harmless; 2]);
        assert_eq!(risks(&upstream("origin"), ""), [Harmless; 2]);
        assert_eq!(
            risks(&upstream("origin"), &upstream("fork")),
            [NeedsAcceptance]
        );
        assert_eq!(risks("", &upstream("planted")), [Refused; 2]);
        assert_eq!(
            risks("", &(remote("https://c.test/d") + &upstream("b"))),
            [NeedsAcceptance; 4]
        );
        assert_eq!(risks("", &(remote("../d") + &upstream("b"))), [Refused; 4]);
        assert_eq!(risks(&remote("a.test:d"), ""), [NeedsAcceptance; 2]);
        assert_eq!(risks("[core]\nhooksPath = checks", ""), [Refused]);
        for lines in [
            "[submodule \"a\"]\nupdate = !sh",
            "[core]\nfsmonitor = a",
            "[core]\nworktree = /",
            "[include]\npath = a",
            "[alias]\na = status",
            "[remote \"origin\"]\nfetch = +refs/heads/*:refs/heads/*",
            "[remote \"origin\"]\nuploadpack = a",
            "[commit]\ngpgsign = false",
            "[extensions]\nworktreeConfig = true",
            "[user]\nname = \"a\\nb\"",
            "[url \"ext::a\"]\ninsteadOf = https://",
        ] {
            assert_eq!(risks("", lines), [Refused], "{lines}");
        }
    }

    #[test]
    fn a_url_is_remote_only_if_git_would_run_nothing_local_for_it() {
        for url in [
            "https://a.test/b",
            "ssh://a.test/b",
            "git@a.test:b",
            "work:a/b.git",
        ] {
            assert!(is_remote_url(url), "{url}");
        }
        for url in [
            "../a.git",
            "/a:b",
            "./a:b",
            "file:///a",
            "ext::sh",
            "-oProxyCommand=a:b",
            "ssh://-oA=b/c",
            ":a",
        ] {
            assert!(!is_remote_url(url), "{url}");
        }
    }
}
