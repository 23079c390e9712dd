//! The built-in tools.

pub mod documents;
pub mod files;
pub mod shell;
#[cfg(feature = "net")]
mod web;

/// These change nothing, so calls to them can run side by side.
pub const READING_TOOLS: [&str; 3] = ["read_file", "read_document", "fetch"];

/// The most of one result that a model is given.
pub const MAX_RESULT_BYTES: usize = 48 << 10;

/// As much of `text` from `offset` as a model is given, with a note on how to get the rest.
fn window(text: &str, offset: Option<usize>) -> String {
    let start = text.floor_char_boundary(offset.unwrap_or(0));
    let mut end = text.floor_char_boundary(start + MAX_RESULT_BYTES - 200);
    if end == text.len() {
        return text[start..].into();
    }
    end = text[start..end]
        .rfind('\n')
        .filter(|last| *last > MAX_RESULT_BYTES / 2)
        .map_or(end, |last| start + last + 1);
    format!(
        "{}\n[truncated: cut at byte {end} of {}; call again with offset {end} for more]",
        &text[start..end],
        text.len()
    )
}

/// Keeps both ends, since a command's verdict is usually its last line.
pub fn cut(text: String) -> String {
    if text.len() <= MAX_RESULT_BYTES {
        return text;
    }
    let (head, tail) = (
        text.floor_char_boundary(MAX_RESULT_BYTES / 2),
        text.ceil_char_boundary(text.len() - MAX_RESULT_BYTES / 2),
    );
    format!(
        "{}\n[the output was truncated: {} bytes are cut here]\n{}",
        &text[..head],
        tail - head,
        &text[tail..]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn following_the_offsets_gives_the_whole_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for alphabet in [&['a', 'é', '語', '\n'][..], &['語']] {
            let text: String = (0..100_000)
                .map(|_| random.choice(alphabet).unwrap())
                .collect();
            let mut read = String::new();
            while read.len() < text.len() {
                let piece = window(&text, Some(read.len()));
                assert!(piece.len() <= MAX_RESULT_BYTES);
                read.push_str(piece.split("\n[truncated").next().unwrap());
            }
            assert_eq!(read, text);
        }
        assert_eq!(window("short", Some(usize::MAX)), "");
    }
}
