//! A worker to its parser host, and back. Neither trusts the other.

use cofferdam_ipc::Blob;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

crate::messages!(Document, ParserReply);

/// The format whose parser reads text, and says what any other content is.
pub const FALLBACK_FORMAT: &str = "text";

#[derive(Debug, Serialize, Deserialize)]
pub struct Document {
    pub content: Blob,
    pub hints: Hints,
}

/// The `request` of the parser WIT world.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hints {
    pub name: Option<String>,
    pub media_type: Option<String>,
    pub format: Option<String>,
    pub url: Option<String>,
    pub options: Vec<(String, String)>,
}

/// A result comes in pieces, so that a parser host needs no call but `sendmsg` to deliver it.
#[derive(Debug, Serialize, Deserialize)]
pub enum ParserReply {
    Markdown(String),
    Links(Vec<Link>),
    Warning(String),
    ImageBytes(ByteBuf),
    Done(Summary),
    /// The content has this format, which another parser reads.
    OtherFormat(String),
    Unreadable(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub text: String,
    pub url: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub format: String,
    pub title: Option<String>,
    pub pages: Option<u32>,
    pub image: Option<Picture>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Picture {
    pub media_type: String,
    pub width: u32,
    pub height: u32,
}

/// How long one document may take.
pub const MAX_TIME: std::time::Duration = std::time::Duration::from_secs(60);

/// The name under which a user's parser is given every document.
pub const ANY_FORMAT: &str = "*";

/// A parser that is part of the executable.
pub struct BuiltIn {
    pub formats: &'static [&'static str],
    pub component: &'static [u8],
    /// A hash of `component`, which is too large to hash for each document.
    pub digest: &'static str,
}

/// The most that a document's Markdown and picture may add up to. Its links may take as much again.
pub const MAX_OUTPUT: usize = 64 << 20;
pub const MAX_LINKS: usize = 200_000;
pub const MAX_WARNINGS: usize = 100;

/// What `parse` is to produce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    Markdown,
    Json,
    /// The picture if the document is one, and otherwise Markdown.
    File,
}

/// The name that parsers know a format by.
pub fn canonical_format(name: &str) -> &str {
    match name {
        "htm" | "xhtml" | "xhtml+xml" => "html",
        "jpg" => "jpeg",
        "md" => "markdown",
        "txt" => "text",
        "xlsm" => "xlsx",
        other => other,
    }
}
