//! Mail: who sent it to whom, the body that a mail program would show, and the names of its attachments.

use cofferdam_parser_sdk::markdown::{Blocks, escape};
use cofferdam_parser_sdk::{Document, Failure, count, unreadable};
use mail_parser::{
    Addr, HeaderName, HeaderValue, Message, MessageParser, MessagePart, MimeHeaders, PartType,
};

use crate::{to_markdown, tree};

/// A mail can be attached to a mail.
const MAX_DEPTH: usize = 16;
const SHOWN: [HeaderName; 8] = [
    HeaderName::From,
    HeaderName::Sender,
    HeaderName::ReplyTo,
    HeaderName::To,
    HeaderName::Cc,
    HeaderName::Bcc,
    HeaderName::Date,
    HeaderName::Subject,
];

pub fn read(content: &[u8], document: &mut Document) -> Result<(), Failure> {
    let content = content
        .strip_prefix("\u{FEFF}".as_bytes())
        .unwrap_or(content);
    // Old Macs ended their lines so.
    let to_line_feed = |byte: &u8| if *byte == b'\r' { b'\n' } else { *byte };
    let mended =
        (!content.contains(&b'\n')).then(|| Vec::from_iter(content.iter().map(to_line_feed)));
    let message = MessageParser::new().parse(mended.as_deref().unwrap_or(content));
    let message = message.ok_or_else(|| unreadable("the mail is damaged: it has no headers"))?;
    document.title = message.subject().map(str::to_owned);
    let mut writer = Writer {
        document,
        blocks: Blocks::default(),
        attachments: 0,
    };
    writer.message(&message, 0)?;
    let Writer {
        blocks,
        attachments,
        ..
    } = writer;
    if attachments > 0 {
        document.warnings.push(format!(
            "left out the content of {}",
            count(attachments, "attachment")
        ));
    }
    document.markdown = blocks.finish()?;
    Ok(())
}

struct Writer<'a> {
    document: &'a mut Document,
    blocks: Blocks,
    attachments: usize,
}

impl Writer<'_> {
    fn message(&mut self, message: &Message, depth: usize) -> Result<(), Failure> {
        self.blocks.paragraph(&headers(message));
        if message.parts.iter().any(|part| part.is_encoding_problem) {
            self.document
                .warnings
                .push("a part of the mail is truncated or wrongly encoded".to_owned());
        }
        let (mails, files): (Vec<_>, Vec<_>) =
            message.attachments().partition(|part| part.is_message());
        files.into_iter().for_each(|file| self.name(file));
        // A body can imitate headers, but not come before this.
        self.blocks.push("<!-- body -->");
        // Of two forms of one text, this has the HTML.
        for part in message.html_bodies().chain(mails) {
            self.part(part, depth)?;
        }
        Ok(())
    }

    fn part(&mut self, part: &MessagePart, depth: usize) -> Result<(), Failure> {
        match &part.body {
            PartType::Html(html) => {
                let markdown = to_markdown(tree::parse(html)?, None, false, self.document)?;
                self.blocks.push(&markdown);
            }
            PartType::Text(text) if has_parameter(part, "format", "flowed") => self
                .blocks
                .push(unwrapped(text, has_parameter(part, "delsp", "yes")).trim_end()),
            PartType::Text(text) => self.blocks.push(text.trim_end()),
            PartType::Message(inner) if depth < MAX_DEPTH => {
                self.blocks.open_quote();
                self.message(inner, depth + 1)?;
                self.blocks.close();
            }
            // It is listed among the attachments.
            PartType::InlineBinary(_) => {}
            _ => self.name(part),
        }
        if part
            .text_contents()
            .is_some_and(|text| text.contains(char::REPLACEMENT_CHARACTER))
        {
            self.document
                .warnings
                .push("some characters do not fit the encoding that the mail declares".to_owned());
        }
        self.blocks.check_size()
    }

    fn name(&mut self, part: &MessagePart) {
        let kind = part
            .content_type()
            .map(|kind| format!("{}/{}, ", kind.ctype(), kind.subtype().unwrap_or_default()));
        let name = part.attachment_name().unwrap_or("no name");
        let line = format!(
            "{name} ({}{})",
            kind.unwrap_or_default(),
            count(part.len(), "byte")
        );
        self.blocks
            .paragraph(&format!("**Attachment:** {}", one_line(&line)));
        self.attachments += 1;
    }
}

fn has_parameter(part: &MessagePart, name: &str, value: &str) -> bool {
    let given = part.content_type().and_then(|kind| kind.attribute(name));
    given.is_some_and(|given| given.eq_ignore_ascii_case(value))
}

/// In flowed text (RFC 3676) a line that ends with a space goes on, even within a number or an address.
fn unwrapped(text: &str, drops_space: bool) -> String {
    let (mut whole, mut open_depth) = (String::new(), None);
    for line in text.lines() {
        let (quotes, rest) = line.split_at(line.len() - line.trim_start_matches('>').len());
        let rest = rest.strip_prefix(' ').unwrap_or(rest);
        if open_depth != Some(quotes.len()) {
            whole.extend([
                if whole.is_empty() { "" } else { "\n" },
                quotes,
                if quotes.is_empty() { "" } else { " " },
            ]);
        }
        let flowing = rest.strip_suffix(' ').filter(|_| rest != "-- ");
        whole.push_str(flowing.filter(|_| drops_space).unwrap_or(rest));
        open_depth = flowing.map(|_| quotes.len());
    }
    whole
}

fn one_line(text: &str) -> String {
    escape(&Vec::from_iter(text.split_whitespace()).join(" "))
}

/// One that is repeated is shown each time, since mail programs differ on which counts.
fn headers(message: &Message) -> String {
    let mut lines = Vec::new();
    for name in &SHOWN {
        for header in message
            .headers()
            .iter()
            .filter(|header| header.name == *name)
        {
            let raw = message
                .raw_message
                .get(header.offset_start as usize..header.offset_end as usize);
            let value = match &header.value {
                HeaderValue::Address(list) => Vec::from_iter(list.iter().map(address)).join(", "),
                HeaderValue::Text(text) => one_line(text),
                _ => one_line(&String::from_utf8_lossy(raw.unwrap_or_default())),
            };
            lines.push(format!("**{}:** {value}", name.as_str()));
        }
    }
    lines.join("\n")
}

/// The name is in quotes, since a sender can make it look like an address.
fn address(mailbox: &Addr) -> String {
    let name = mailbox
        .name()
        .map(|name| format!("\"{}\"", one_line(name).replace('"', "'")));
    let address = mailbox.address().map(|address| {
        let plain = address.replace(|c: char| c.is_whitespace() || "<>".contains(c), "\u{FFFD}");
        let escape = if plain.starts_with(char::is_alphanumeric) && plain.contains('@') {
            ""
        } else {
            "\\"
        };
        format!("{escape}<{plain}>")
    });
    Vec::from_iter(name.into_iter().chain(address)).join(" ")
}
