//! Changes to a git config, key by key.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;

use crate::git_config::{self, Placed, Settings, header_of, line_of, parse_within_limit};

/// The values of one key, before and after. A key that is not set has none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Edit {
    pub key: String,
    pub old: Vec<OsString>,
    pub new: Vec<OsString>,
}

/// The values of each key.
pub fn by_key(settings: &Settings) -> BTreeMap<&str, Vec<OsString>> {
    let mut values = BTreeMap::<&str, Vec<OsString>>::new();
    for (key, value) in settings {
        values.entry(key).or_default().push(value.clone());
    }
    values
}

/// What turns `before` into `after`, in the order in which the keys first appear.
pub fn between(before: &Settings, after: &Settings) -> Vec<Edit> {
    let (mut old, mut new) = (by_key(before), by_key(after));
    let edit = |(key, _): &(String, OsString)| {
        let [old, new] =
            [&mut old, &mut new].map(|values| values.remove(key.as_str()).unwrap_or_default());
        (old != new).then(|| Edit {
            key: key.clone(),
            old,
            new,
        })
    };
    after.iter().chain(before).filter_map(edit).collect()
}

/// `settings` with `edits` made.
pub fn applied_to(settings: &Settings, edits: &[Edit]) -> Settings {
    let edited: HashSet<&str> = edits.iter().map(|edit| &*edit.key).collect();
    let kept = settings
        .iter()
        .filter(|(key, _)| !edited.contains(key.as_str()))
        .cloned();
    let added = edits.iter().flat_map(|edit| {
        edit.new
            .iter()
            .map(|value| (edit.key.clone(), value.clone()))
    });
    kept.chain(added).collect()
}

/// `file` with `edits` made, and its comments and order kept. Returns nothing unless the result
/// reads back as exactly that, so no key or value can become other settings by its spelling.
pub fn apply(file: &[u8], edits: &[Edit]) -> Option<Vec<u8>> {
    let before = parse_within_limit(file)?;
    let placed: Vec<Placed> = git_config::read(file).collect();
    let edited: HashSet<&str> = edits.iter().map(|edit| &*edit.key).collect();
    let last_in_section: HashMap<String, &Placed> = placed
        .iter()
        .map(|each| (header_of(&each.key), each))
        .collect();

    // By where they start: the ranges to take out, and the lines to put in.
    let mut cuts = BTreeMap::new();
    let mut additions = BTreeMap::<usize, Vec<u8>>::new();
    let mut used_headers: HashSet<_> = placed
        .iter()
        .filter(|each| !edited.contains(&*each.key))
        .map(|each| &each.header)
        .collect();
    let (mut appended, mut last_header) = (Vec::new(), String::new());
    for Edit { key, new, .. } in edits.iter().filter(|edit| !edit.new.is_empty()) {
        let (header, lines) = (
            header_of(key),
            new.iter().flat_map(|value| line_of(key, value)),
        );
        if let Some(last) = last_in_section.get(&header) {
            additions.entry(last.line.end).or_default().extend(lines);
            used_headers.insert(&last.header);
            continue;
        }
        if header != last_header {
            appended.extend(header.bytes());
        }
        appended.extend(lines);
        last_header = header;
    }
    for each in placed.iter().filter(|each| edited.contains(&*each.key)) {
        cuts.insert(each.line.start, each.line.end);
        if !used_headers.contains(&each.header) && !each.header.is_empty() {
            cuts.insert(each.header.start, each.header.end);
        }
    }
    additions.entry(file.len()).or_default().extend(appended);

    let (mut result, mut kept_from) = (Vec::new(), 0);
    for at in 0..=file.len() {
        if let Some(lines) = additions.get(&at).filter(|lines| !lines.is_empty()) {
            result.extend(
                result
                    .last()
                    .is_some_and(|last| *last != b'\n')
                    .then_some(b'\n'),
            );
            result.extend(lines);
        }
        kept_from = cuts.get(&at).copied().unwrap_or(kept_from);
        result.extend(file.get(at).filter(|_| at >= kept_from));
    }

    let mut expected = by_key(&before);
    expected.extend(edits.iter().map(|edit| (&*edit.key, edit.new.clone())));
    expected.retain(|_, values| !values.is_empty());
    (by_key(&parse_within_limit(&result)?) == expected).then_some(result)
}

/// `file` with the settings of `keys` turned into comments, from which the user can restore them.
pub fn comment_out(file: &[u8], keys: &[&str]) -> Option<Vec<u8>> {
    let mut expected = parse_within_limit(file)?;
    let keys: HashSet<&str> = keys.iter().copied().collect();
    expected.retain(|(key, _)| !keys.contains(key.as_str()));
    let (mut result, mut from) = (Vec::new(), 0);
    for each in git_config::read(file).filter(|each| keys.contains(&*each.key)) {
        result.extend(&file[from..each.line.start]);
        for line in file[each.line.clone()].split_inclusive(|byte| *byte == b'\n') {
            result.extend(b"# disabled by Cofferdam:".iter().chain(line));
        }
        from = each.line.end;
    }
    result.extend(&file[from..]);
    (parse_within_limit(&result)? == expected).then_some(result)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git_config::parse;

    fn edit(key: &str, new: &[&str]) -> Edit {
        Edit {
            key: key.into(),
            old: Vec::new(),
            new: new.iter().map(OsString::from).collect(),
        }
    }

    #[test]
    fn comments_stay_and_an_emptied_section_goes() {
        let file = b"# mine\n[core]\n\tbare = false ; why\n[branch \"a\"]\n\tremote = x\n[user]\n\tname = A";
        let edits = [
            edit("branch.a.remote", &[]),
            edit("core.eol", &["lf"]),
            edit("user.name", &["B C"]),
            edit("branch.b.remote", &["x"]),
            edit("branch.b.merge", &["y"]),
        ];
        let expected = "# mine\n[core]\n\tbare = false ; why\n\teol = lf\n[user]\n\tname = \"B C\"\n[branch \"b\"]\n\tremote = x\n\tmerge = y\n";
        assert_eq!(
            String::from_utf8(apply(file, &edits).unwrap()).unwrap(),
            expected
        );
    }

    #[test]
    fn a_key_that_would_be_read_as_another_is_refused() {
        for key in [
            "branch.a\n[core]\npager = x\n.merge",
            "core.pager\0.merge",
            "a]\n[core.pager",
        ] {
            assert_eq!(apply(b"", &[edit(key, &["x"])]), None, "{key:?}");
        }
    }

    #[test]
    fn the_edits_between_any_two_files_turn_one_into_the_other() {
        let lines = [
            "[a]\n",
            "[a \"X.y\"]\r\n",
            "[b] k = 0\n",
            "k\n",
            " k = 1 # c\n",
            "l = \"x\\ny\"\n",
            "m = a\\\n b\n",
            "; c\n",
        ];
        let mut random = fastrand::Rng::with_seed(6);
        let mut file = || {
            format!(
                "[b]\n{}",
                String::from_iter((0..random.usize(..8)).filter_map(|_| random.choice(lines)))
            )
        };
        for _ in 0..2000 {
            let (before, after) = (file(), file());
            let edits = between(&parse(before.as_bytes()), &parse(after.as_bytes()));
            let result =
                apply(before.as_bytes(), &edits).unwrap_or_else(|| panic!("{before:?} {after:?}"));
            assert_eq!(between(&parse(&result), &parse(after.as_bytes())), []);
            assert!(
                comment_out(before.as_bytes(), &["a.m", "b.k"]).is_some(),
                "{before:?}"
            );
        }
    }
}
