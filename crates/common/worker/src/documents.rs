//! Having a document parsed, and checking what comes back. A parser's output is hostile too.

use cofferdam_ipc::{Blob, channel};
use cofferdam_protocol::document::{
    self, FALLBACK_FORMAT, Hints, MAX_OUTPUT, MAX_WARNINGS, ParserReply, Picture, canonical_format,
};
use cofferdam_protocol::text::{one_line, printable, shortened};
use cofferdam_protocol::worker::Parse;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// A document as text, free of control characters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Document {
    /// The format that the content turned out to have, such as `pdf`.
    pub format: String,
    /// Its title, if it declares one.
    pub title: Option<String>,
    /// How many pages, slides or sheets it has.
    pub pages: Option<u32>,
    /// Its text.
    pub markdown: String,
    /// Its links.
    pub links: Vec<Link>,
    /// What was left out, guessed or could not be read.
    pub warnings: Vec<String>,
    #[serde(skip)]
    #[doc(hidden)]
    pub image: Option<(Picture, Vec<u8>)>,
}

/// A link in a [`Document`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Link {
    /// What a reader sees.
    pub text: String,
    /// Where it leads.
    pub url: String,
}

/// Parses `content`. `ask` hands a request for a parser host to the broker.
pub async fn parse(
    ask: impl AsyncFn(Parse) -> Result<(), cofferdam_ipc::Error>,
    content: Blob,
    hints: Hints,
) -> Result<Document> {
    let mut format = first_guess(&hints);
    // The first parser may recognise another's format, but no document is passed round for ever.
    for _ in 0..2 {
        let (host, reply_to) = channel()?;
        host.send(&document::Document {
            content: content.try_clone()?,
            hints: hints.clone(),
        })?;
        ask(Parse { format, reply_to }).await?;
        match gather(host.into_async()?).await? {
            Parsed::Document(document) => return Ok(*document),
            Parsed::OtherFormat(other) => format = other,
        }
    }
    Err(Error::new(format!(
        "it seems to be {}, but the parser for that disagrees",
        one_line(&format)
    )))
}

enum Parsed {
    Document(Box<Document>),
    /// The parser has recognised another's format.
    OtherFormat(String),
}

async fn gather(
    host: cofferdam_ipc::AsyncChannel<document::Document, ParserReply>,
) -> Result<Parsed> {
    let (mut document, mut image, mut link_bytes) = (Document::default(), Vec::new(), 0);
    let line = |text: &str| one_line(text).into_owned();
    loop {
        match host
            .receive()
            .await
            .map_err(|error| Error::new(format!("the parser failed: {error}")))?
        {
            ParserReply::Markdown(text) => document.markdown.push_str(&printable(&text)),
            ParserReply::Links(links) => {
                link_bytes += links
                    .iter()
                    .map(|link| link.text.len() + link.url.len() + size_of::<Link>())
                    .sum::<usize>();
                document.links.extend(links.iter().map(|link| Link {
                    text: line(&link.text),
                    url: line(&link.url),
                }));
            }
            ParserReply::Warning(warning) => document.warnings.push(line(&warning)),
            ParserReply::ImageBytes(bytes) => image.extend_from_slice(&bytes),
            ParserReply::Done(summary) => {
                let image = summary
                    .image
                    .map(|picture| check_picture(picture, image))
                    .transpose()?;
                let (format, title) = (line(&summary.format), summary.title.as_deref().map(line));
                return Ok(Parsed::Document(Box::new(Document {
                    format,
                    title,
                    pages: summary.pages,
                    image,
                    ..document
                })));
            }
            ParserReply::OtherFormat(format) => {
                return Ok(Parsed::OtherFormat(shortened(&format, 100).into()));
            }
            ParserReply::Unreadable(why) => return Err(Error::new(one_line(&why))),
        }
        if document.markdown.len() + image.len() > MAX_OUTPUT
            || link_bytes > MAX_OUTPUT
            || document.warnings.len() > MAX_WARNINGS
        {
            return Err(Error::new(format!(
                "its text is longer than the limit of {} MiB",
                MAX_OUTPUT >> 20
            )));
        }
    }
}

fn check_picture(picture: Picture, bytes: Vec<u8>) -> Result<(Picture, Vec<u8>)> {
    match (picture.media_type.as_str(), &bytes[..]) {
        ("image/png", [0x89, b'P', b'N', b'G', ..]) | ("image/jpeg", [0xff, 0xd8, ..]) => {
            Ok((picture, bytes))
        }
        _ => Err(Error::new(
            "the parser returned a picture that is neither PNG nor JPEG",
        )),
    }
}

/// Which parser looks first. Only it looks at the content, so a wrong guess costs only time.
fn first_guess(hints: &Hints) -> String {
    let media_type = hints
        .media_type
        .as_deref()
        .unwrap_or_default()
        .to_ascii_lowercase();
    let subtype = media_type
        .split(';')
        .next()
        .and_then(|essence| essence.trim().split_once('/'))
        .map(|(_, subtype)| subtype);
    let extension = hints
        .name
        .as_deref()
        .and_then(|name| name.rsplit_once('.'))
        .map(|(_, extension)| extension.to_ascii_lowercase());
    let telling = subtype.filter(|subtype| {
        !["octet-stream", "plain"].contains(subtype) && !subtype.starts_with("vnd.")
    });
    let guess = hints
        .format
        .as_deref()
        .or(telling)
        .or(extension.as_deref())
        .unwrap_or(FALLBACK_FORMAT);
    shortened(canonical_format(guess), 100).into()
}
