//! Reading and writing files of settings, as JSON (with comments) or TOML.

use cofferdam_policy::{SettingsFile, ValueError};
use cofferdam_protocol::helper::Rewritten;
use cofferdam_settings::credentials::{
    holds_credential, is_free_table, is_plain_setting, names_credential,
};

use super::tree::{Node, Table, text_of};

/// The user's file, cut down and added to as `file` says. Comments go too, since old keys are often
/// left in them.
pub fn filter(file: &SettingsFile, bytes: &[u8], directory: &str) -> Result<Rewritten, ValueError> {
    let mut table = parse(file, bytes)?;
    let mut left_out = Vec::new();
    match &file.keep {
        Some(pointers) => table = only(&table, pointers),
        None => remove_credentials(&mut table, &Position::default(), &mut left_out),
    }
    for pointer in &file.drop {
        if remove(&mut table, &names(pointer)) {
            left_out.retain(|inner| !inner.starts_with(&format!("{pointer}/")));
            left_out.push(pointer.clone());
        }
    }
    let quoted = serde_json::Value::from(directory).to_string();
    let set = serde_json::from_str(&file.set.replace("\"$PWD\"", &quoted))
        .map_err(|error| error.to_string())?;
    add(&mut table, set);
    append(
        &mut table,
        serde_json::from_str(&file.append).map_err(|error| error.to_string())?,
    );
    left_out.dedup();
    Ok(Rewritten {
        bytes: write(file, &table)?.into(),
        left_out,
    })
}

/// `own` with the fields of `wanted`, or nothing if it has them already.
pub fn merge(file: &SettingsFile, own: &[u8], wanted: &[u8]) -> Result<Rewritten, ValueError> {
    let before = parse(file, own)?;
    let mut after = before.clone();
    add(&mut after, parse(file, wanted)?);
    let bytes = if after == before && !own.is_empty() {
        Vec::new()
    } else {
        write(file, &after)?
    };
    Ok(Rewritten {
        bytes: bytes.into(),
        left_out: Vec::new(),
    })
}

fn is_toml(file: &SettingsFile) -> bool {
    file.path
        .usual
        .extension()
        .is_some_and(|ending| ending == "toml")
}

/// An error quotes nothing, since the line at fault may hold a credential.
fn parse(file: &SettingsFile, bytes: &[u8]) -> Result<Table, ValueError> {
    let text = &text_of(bytes)?;
    if text.trim().is_empty() {
        Ok(Table::new())
    } else if is_toml(file) {
        toml::from_str(text).map_err(|_| "it is not valid TOML".into())
    } else {
        json5::from_str(text).map_err(|_| "it is not a valid JSON object".into())
    }
}

fn write(file: &SettingsFile, table: &Table) -> Result<Vec<u8>, ValueError> {
    let text = if is_toml(file) {
        toml::to_string(table).map_err(|error| error.to_string())
    } else {
        serde_json::to_string_pretty(table).map_err(|error| error.to_string())
    };
    Ok((text? + "\n").into())
}

fn names(pointer: &str) -> Vec<String> {
    pointer
        .split('/')
        .skip(1)
        .map(|name| name.replace("~1", "/").replace("~0", "~"))
        .collect()
}

fn only(table: &Table, pointers: &[String]) -> Table {
    fn branch(table: &Table, names: &[String]) -> Option<Table> {
        let (first, rest) = names.split_first()?;
        let node = match table.get(first)? {
            node if rest.is_empty() => node.clone(),
            Node::Table(inner) => Node::Table(branch(inner, rest)?),
            _ => return None,
        };
        Some(Table::from([(first.clone(), node)]))
    }
    let mut kept = Table::new();
    for found in pointers
        .iter()
        .filter_map(|pointer| branch(table, &names(pointer)))
    {
        add(&mut kept, found);
    }
    kept
}

/// Returns whether anything was there.
fn remove(table: &mut Table, names: &[String]) -> bool {
    match names {
        [last] => table.shift_remove(last).is_some(),
        [first, rest @ ..] if let Some(Node::Table(inner)) = table.get_mut(first) => {
            remove(inner, rest)
        }
        _ => false,
    }
}

fn add(table: &mut Table, more: Table) {
    for (key, node) in more {
        match (table.get_mut(&key), node) {
            (Some(Node::Table(inner)), Node::Table(more)) => add(inner, more),
            (_, node) => drop(table.insert(key, node)),
        }
    }
}

fn append(table: &mut Table, more: Table) {
    for (key, node) in more {
        match (table.get_mut(&key), node) {
            (Some(Node::Table(inner)), Node::Table(more)) => append(inner, more),
            (Some(Node::List(items)), Node::List(more)) => items.extend(more),
            (Some(Node::Text(text)), Node::Text(more)) => *text += &format!("\n\n{more}"),
            (_, node) => drop(table.insert(key, node)),
        }
    }
}

/// Where in the file a value is.
#[derive(Clone, Default)]
struct Position {
    pointer: String,
    key: String,
    is_in_free_table: bool,
    is_under_credential: bool,
}

fn remove_credentials(table: &mut Table, parent: &Position, left_out: &mut Vec<String>) {
    table.retain(|key, node| {
        // Without a rule that denies, a wider one that allows would apply.
        let is_refusal = |word: &str| ["ask", "deny"].contains(&word);
        let restricts = match node {
            Node::Text(text) => is_refusal(text),
            Node::List(_) => is_refusal(key),
            _ => false,
        };
        if restricts && !parent.is_in_free_table {
            return true;
        }
        if holds_credential(key) && !key.starts_with('/') {
            left_out.push(format!("{}/…", parent.pointer));
            return false;
        }
        let position = Position {
            pointer: format!("{}/{key}", parent.pointer),
            key: key.clone(),
            is_in_free_table: parent.is_in_free_table || is_free_table(&parent.key),
            is_under_credential: parent.is_under_credential || names_credential(key),
        };
        is_kept(node, &position, left_out)
    });
}

fn is_kept(node: &mut Node, position: &Position, left_out: &mut Vec<String>) -> bool {
    let is_credential = match node {
        Node::Table(table) => {
            let had_command = table.contains_key("command");
            remove_credentials(table, position, left_out);
            // A hook without its command would make the whole file invalid.
            return table.contains_key("command") || !had_command;
        }
        // A command line is kept whole or not at all, since an option's value may look like anything.
        Node::List(items) if ["command", "args", "notify"].contains(&position.key.as_str()) => {
            let words: Vec<&str> = items
                .iter()
                .filter_map(|item| {
                    if let Node::Text(word) = item {
                        Some(word.as_str())
                    } else {
                        None
                    }
                })
                .collect();
            position.is_under_credential
                || words.len() != items.len()
                || holds_credential(&words.join(" "))
        }
        Node::List(items) => {
            items.retain_mut(|item| is_kept(item, position, left_out));
            false
        }
        Node::Text(text) if position.is_in_free_table => !is_plain_setting(&position.key, text),
        Node::Text(text) => position.is_under_credential || holds_credential(text),
        Node::Other(_) => false,
    };
    left_out.extend(is_credential.then(|| position.pointer.clone()));
    !is_credential
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(name: &str) -> SettingsFile {
        SettingsFile {
            append: "{}".into(),
            path: name.parse().unwrap(),
            keep: None,
            drop: Vec::new(),
            set: "{}".into(),
            is_writable: false,
        }
    }

    #[test]
    fn a_credential_is_removed_wherever_it_is_and_the_rest_keeps_its_order() {
        let places = [
            r#""env": {"ANY_NAME": "@"}"#,
            r#""provider": {"a": {"options": {"apiKey": "@"}}}"#,
            r#""tokens": {"list": ["@"]}"#,
            r#""permissions": {"allow": ["Bash(curl -H 'Authorization: Bearer @')"]}"#,
            r#""rules": {"curl https://me:@@example.test": "allow"}"#,
            r#""hooks": [{"type": "command", "command": "notify --token @"}]"#,
            r#"/* "apiKey": "@", */ "a": 1"#,
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let secret: String = std::iter::repeat_with(|| random.alphabetic())
                .take(12)
                .collect();
            let chosen = places
                .iter()
                .filter(|_| random.bool())
                .map(|place| place.replacen('@', &secret, 1) + ",");
            let text = format!(
                r#"{{"z": "claude-sonnet-5-6-20261130", {} "b": true,}}"#,
                chosen.collect::<String>()
            );
            let shown = filter(&file("~/a.json"), text.as_bytes(), "/p")
                .unwrap()
                .bytes;
            let shown = String::from_utf8_lossy(&shown);
            assert!(!shown.contains(&secret), "{shown}");
            assert!(
                shown.starts_with("{\n  \"z\": \"claude-sonnet-5-6-20261130\"")
                    && shown.ends_with("\"b\": true\n}\n")
            );
        }
    }

    #[test]
    fn toml_keeps_its_settings_and_gains_what_is_set() {
        let file = SettingsFile {
            set: r#"{"projects":{"$PWD":{"trusted":true}}}"#.into(),
            ..file("~/a.toml")
        };
        let text =
            b"\xef\xbb\xbfmodel = 'm'\r\nlimit = 5\r\n[p]\r\nexperimental_bearer_token = 'x'\r\n";
        let Rewritten { bytes, left_out } = filter(&file, text, "/a \"b\"").unwrap();
        let expected = "model = 'm'\nlimit = 5\n[p]\n[projects.'/a \"b\"']\ntrusted = true";
        assert_eq!(parse(&file, &bytes), parse(&file, expected.as_bytes()));
        assert_eq!(left_out, ["/p/experimental_bearer_token"]);
    }

    #[test]
    fn a_command_line_goes_whole_and_a_rule_that_denies_stays() {
        let users = br#"{
            "formatter": { "x": { "command": ["fmt", "--token", "CANARY"] }, "y": { "command": ["fmt", "-q"] } },
            "auth": "CANARY", "hook": "curl -u me:CANARY a.test", "other": "NTFY_PASS=CANARY notify",
            "id": "123e4567-e89b-12d3-a456-426614174000",
            "permission": { "*": "allow", "secrets.*": "deny", "gh auth token*": "deny" },
            "deny": ["Bash(gh --token:*)"]
        }"#;
        let shown = filter(&file("~/a.json"), users, "/").unwrap().bytes;
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(&shown).unwrap(),
            serde_json::json!({
                "formatter": { "y": { "command": ["fmt", "-q"] } },
                "permission": { "*": "allow", "secrets.*": "deny", "gh auth token*": "deny" },
                "deny": ["Bash(gh --token:*)"]
            })
        );
    }
}
