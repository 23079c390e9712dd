//! Showing staged changes to git's configs, which are listed key by key.

use std::path::Path;

use cofferdam_protocol::text::one_line;
use cofferdam_stage::git_settings::GitSettings;
use serde_json::{Value, json};

const WARNING: &str = "it may change where git fetches from or pushes to";

pub fn name(settings: &GitSettings, directory: &Path) -> String {
    one_line(
        &settings
            .config
            .strip_prefix(directory)
            .unwrap_or(&settings.config)
            .to_string_lossy(),
    )
    .into()
}

pub fn heading(settings: &GitSettings, directory: &Path) -> String {
    let conflict = if settings.is_in_conflict() {
        "  (CONFLICT: it has changed since the run began)"
    } else {
        ""
    };
    format!(
        "changed {}  (WARNING: {WARNING}){conflict}\n",
        name(settings, directory)
    )
}

pub fn to_json(settings: &GitSettings) -> Value {
    let keys: Vec<&str> = settings
        .edits
        .iter()
        .map(|(edit, _)| edit.key.as_str())
        .collect();
    json!({
        "path": settings.config.to_string_lossy(),
        "change": "changed",
        "kind": "file",
        "warning": WARNING,
        "conflict": settings.is_in_conflict(),
        "keys": keys,
    })
}

pub fn diff(settings: &GitSettings, directory: &Path) -> String {
    let mut text = heading(settings, directory);
    for (edit, _) in &settings.edits {
        let values = edit
            .old
            .iter()
            .map(|value| ('-', value))
            .chain(edit.new.iter().map(|value| ('+', value)));
        text.extend(values.map(|(sign, value)| {
            format!(
                "{sign}{} = {}\n",
                one_line(&edit.key),
                one_line(&value.to_string_lossy())
            )
        }));
    }
    text
}
