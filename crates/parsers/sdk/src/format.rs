//! The built-in formats, and the names that they go by.

use crate::Request;

/// A format that one of the built-in parsers reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Format {
    Html,
    Text,
    Markdown,
    Csv,
    Tsv,
    Json,
    Pdf,
    Docx,
    Pptx,
    Xlsx,
    Xls,
    Ods,
    Png,
    Jpeg,
    Gif,
    Webp,
    Eml,
    Epub,
    Doc,
    Ppt,
    Odt,
    Rtf,
}

impl Format {
    /// The name that requests and results use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Html => "html",
            Self::Text => "text",
            Self::Markdown => "markdown",
            Self::Csv => "csv",
            Self::Tsv => "tsv",
            Self::Json => "json",
            Self::Pdf => "pdf",
            Self::Docx => "docx",
            Self::Pptx => "pptx",
            Self::Xlsx => "xlsx",
            Self::Xls => "xls",
            Self::Ods => "ods",
            Self::Png => "png",
            Self::Jpeg => "jpeg",
            Self::Gif => "gif",
            Self::Webp => "webp",
            Self::Eml => "eml",
            Self::Epub => "epub",
            Self::Doc => "doc",
            Self::Ppt => "ppt",
            Self::Odt => "odt",
            Self::Rtf => "rtf",
        }
    }

    /// The format with this name or file extension, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "html" | "htm" | "xhtml" => Self::Html,
            "text" | "txt" => Self::Text,
            "markdown" | "md" => Self::Markdown,
            "csv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "pdf" => Self::Pdf,
            "docx" => Self::Docx,
            "pptx" => Self::Pptx,
            "xlsx" => Self::Xlsx,
            "xls" => Self::Xls,
            "ods" => Self::Ods,
            "png" => Self::Png,
            "jpeg" | "jpg" => Self::Jpeg,
            "gif" => Self::Gif,
            "webp" => Self::Webp,
            "eml" => Self::Eml,
            "epub" => Self::Epub,
            "doc" => Self::Doc,
            "ppt" => Self::Ppt,
            "odt" => Self::Odt,
            "rtf" => Self::Rtf,
            _ => return None,
        })
    }

    /// What the request's media type, or else its name, suggests.
    pub fn hinted_by(request: &Request) -> Option<Self> {
        let by_name = || Self::from_name(request.name.as_deref()?.rsplit_once('.')?.1);
        request
            .media_type
            .as_deref()
            .and_then(Self::from_media_type)
            .or_else(by_name)
    }

    /// Servers send `text/plain` for anything, so it suggests nothing.
    fn from_media_type(media_type: &str) -> Option<Self> {
        let essence = media_type.split(';').next()?.trim().to_ascii_lowercase();
        match essence.split_once('/')?.1 {
            "xhtml+xml" => Some(Self::Html),
            "rfc822" => Some(Self::Eml),
            "tab-separated-values" => Some(Self::Tsv),
            subtype => {
                Self::from_name(subtype.rsplit(['+', '-']).next()?).filter(|&f| f != Self::Text)
            }
        }
    }

    /// Whether files of this format are text.
    pub fn is_textual(self) -> bool {
        matches!(
            self,
            Self::Html
                | Self::Text
                | Self::Markdown
                | Self::Csv
                | Self::Tsv
                | Self::Json
                | Self::Eml
        )
    }
}
