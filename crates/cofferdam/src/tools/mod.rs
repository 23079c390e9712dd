//! The built-in tools.

mod documents;
mod files;
mod grants;
mod shell;

use std::collections::BTreeMap;

use cofferdam_jail::plan::Needs;
use cofferdam_policy::flow::{Declared, Effect};
use cofferdam_policy::{Role, Source};

pub(crate) use self::documents::{fetch_document, show_picture};
pub use self::grants::hand_grants_to_tools;
use crate::app::Tool;

/// Their names.
pub const BUILT_IN_TOOLS: [&str; 6] =
    ["shell", "read_file", "write_file", "edit_file", "read_document", "fetch"];

/// These change nothing, so calls to them can run side by side.
pub const READING_TOOLS: [&str; 3] = ["read_file", "read_document", "fetch"];

/// The most of one result that a model is given.
pub const MOST_RESULT_BYTES: usize = 48 << 10;

pub(crate) fn built_in() -> BTreeMap<String, Tool> {
    let tools = [
        Tool::new(shell::shell, Needs::Programs),
        Tool::new(files::read_file, Needs::Nothing),
        Tool::new(files::write_file, Needs::Nothing),
        Tool::new(files::edit_file, Needs::Nothing),
        Tool::new(documents::read_document, Needs::Nothing),
        Tool::new(documents::fetch, Needs::Nothing),
    ];
    BUILT_IN_TOOLS
        .map(String::from)
        .into_iter()
        .zip(tools.map(|tool| Tool { is_built_in: true, ..tool }))
        .collect()
}

/// Says how labels flow through the built-in tool `name`, wherever its `role` is silent.
pub(crate) fn declare(name: &str, role: &mut Role) {
    // A shell runs programs that strangers wrote, and a document is usually a stranger's.
    let untrusted = ["shell", "read_document"].contains(&name).then_some(true);
    role.returns = role.returns.or(Declared { untrusted, private: None });
    role.effect.get_or_insert(Source::built_in("a built-in tool").gives(Effect::Reads));
    role.destinations.extend((name == "fetch").then(|| "url".into()));
    role.is_built_in = true;
}

/// As much of `text` from `offset` as a model is given, with a note on how to get the rest.
fn window(text: &str, offset: Option<usize>) -> String {
    let start = text.floor_char_boundary(offset.unwrap_or(0));
    let mut end = text.floor_char_boundary(start + MOST_RESULT_BYTES - 200);
    if end == text.len() {
        return text[start..].into();
    }
    end = text[start..end]
        .rfind('\n')
        .filter(|last| *last > MOST_RESULT_BYTES / 2)
        .map_or(end, |last| start + last + 1);
    format!(
        "{}\n[truncated: cut at byte {end} of {}; call again with offset {end} for more]",
        &text[start..end],
        text.len()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn following_the_offsets_gives_the_whole_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for alphabet in [&['a', 'é', '語', '\n'][..], &['語']] {
            let text: String = (0..100_000).map(|_| random.choice(alphabet).unwrap()).collect();
            let mut read = String::new();
            while read.len() < text.len() {
                let piece = window(&text, Some(read.len()));
                assert!(piece.len() <= MOST_RESULT_BYTES);
                read.push_str(piece.split("\n[truncated").next().unwrap());
            }
            assert_eq!(read, text);
        }
        assert_eq!(window("short", Some(usize::MAX)), "");
    }
}
