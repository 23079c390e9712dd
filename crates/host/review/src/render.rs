//! A review as lines for a person. Nothing in them can drive a terminal, and no cut is silent.

use cofferdam_protocol::text::visible;

use crate::QueueEntry;

/// How much of a review to show.
#[derive(Clone, Copy)]
pub struct Room {
    lines: usize,
    bytes_per_line: usize,
    /// How much of the content is worth fetching.
    pub content_bytes: usize,
}

impl Room {
    /// Enough to leave the question on the screen.
    pub const PROMPT: Self = Self {
        lines: 12,
        bytes_per_line: 300,
        content_bytes: 1 << 20,
    };
    /// Everything.
    pub const WHOLE: Self = Self {
        lines: usize::MAX,
        bytes_per_line: usize::MAX,
        content_bytes: usize::MAX,
    };
}

struct Page {
    room: Room,
    lines: Vec<String>,
    is_cut: bool,
}

impl Page {
    fn line(&mut self, heading: &str, text: &str) {
        // Cut after escaping, or a short line of escapes could still fill the screen.
        let start = &text[..text.floor_char_boundary(self.room.bytes_per_line)];
        let escaped = visible(start);
        let shown = &escaped[..escaped.floor_char_boundary(self.room.bytes_per_line)];
        let is_cut = start.len() < text.len() || shown.len() < escaped.len();
        let note = if is_cut {
            format!(" [CUT: the line has {} bytes]", text.len())
        } else {
            String::new()
        };
        self.is_cut |= is_cut;
        self.lines.push(format!("{heading:>11} {shown}{note}"));
    }

    fn list<'a>(&mut self, heading: &str, mut texts: impl Iterator<Item = &'a str>) {
        texts
            .by_ref()
            .take(self.room.lines)
            .for_each(|text| self.line(heading, text));
        if let more @ 1.. = texts.count() {
            self.is_cut = true;
            self.lines
                .push(format!("  {:>9} [CUT: {more} more lines]", ""));
        }
    }
}

/// What matters most comes last, so that no length of content can push it off the screen.
pub fn review(entry: &QueueEntry, content: &[u8], room: Room) -> Vec<String> {
    let (review, mut page) = (
        &entry.review,
        Page {
            room,
            lines: Vec::new(),
            is_cut: content.len() < entry.bytes,
        },
    );
    page.list("|", review.notes.iter().map(String::as_str));
    let spell =
        |chunk: std::str::Utf8Chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
    page.list(
        ">",
        content
            .utf8_chunks()
            .map(spell)
            .collect::<String>()
            .split_terminator('\n'),
    );
    page.list("to:", review.destinations.iter().map(String::as_str));
    page.list("untrusted:", review.taint.untrusted.as_deref().into_iter());
    page.list("private:", review.taint.private.as_deref().into_iter());
    page.line("held:", &review.why);
    page.line("in:", &entry.directory);
    let size = if entry.bytes > 0 {
        format!(", with the {} bytes marked >", entry.bytes)
    } else {
        String::new()
    };
    page.line("role:", &format!("{}{size}", review.role));
    page.line("action:", &review.action);
    page.list("scope:", review.scope.as_deref().into_iter());
    if page.is_cut {
        page.lines.push(format!(
            "  Some of this is cut. To see it all: cofferdam review show {}",
            entry.id
        ));
    }
    page.lines
}

#[cfg(test)]
mod tests {
    use cofferdam_protocol::review::ReviewRequest;

    use super::*;

    #[test]
    fn hostile_text_is_spelled_out_and_every_cut_is_announced() {
        let content = [
            b"\x1b[2J\xff\r".as_slice(),
            "\u{202e}\u{200b}\n".as_bytes(),
            &[b'a'; 1 << 20],
            &b"\nx".repeat(99),
        ]
        .concat();
        let action = "POST https://a.test/\x07".into();
        let review = ReviewRequest {
            action,
            destinations: vec!["eve@a.test\nto: bob".into()],
            ..ReviewRequest::default()
        };
        let entry = QueueEntry {
            id: "ab".into(),
            directory: "/".into(),
            review,
            bytes: content.len(),
            granted: None,
        };

        let short = super::review(&entry, &content, Room::PROMPT).join("\n");
        assert!(
            short.len() < 2000
                && short
                    .replace('\n', "")
                    .chars()
                    .all(|each| each.is_ascii_graphic() || each == ' ')
        );
        for part in [
            r"\u{1b}[2J\xff\r\u{202e}\u{200b}",
            "[CUT: the line has 1048576 bytes]",
            "[CUT: 89 more lines]",
            r"eve@a.test\nto: bob",
            "review show ab",
        ] {
            assert!(short.contains(part), "no {part} in {short}");
        }
        let whole = super::review(&entry, &content, Room::WHOLE).join("\n");
        assert!(whole.len() > content.len() && !whole.contains("CUT"));
    }
}
