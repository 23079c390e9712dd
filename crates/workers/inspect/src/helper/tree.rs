//! A file of settings that is a tree, whether it is written as JSON, TOML or YAML.

use cofferdam_policy::{ValueError, decode_text};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// In the order of the file, since in some tables the last matching rule wins.
pub type Table = IndexMap<String, Node>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Node {
    Table(Table),
    List(Vec<Node>),
    Text(String),
    Other(serde_json::Value),
}

/// The text of any file of settings.
pub fn text_of(bytes: &[u8]) -> Result<String, ValueError> {
    let text = String::from_utf8(bytes.into()).map_or_else(|_| decode_text(bytes), Ok)?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
