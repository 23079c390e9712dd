//! The encoding that a page declares for itself.

/// Browsers look at the first kilobyte, then start again if they meet a declaration later.
const HEAD_BYTES: usize = 16 << 10;

/// The label in the first `<meta>` tag or XML declaration that names an encoding.
pub fn declared(content: &[u8]) -> Option<String> {
    let head = String::from_utf8_lossy(&content[..content.len().min(HEAD_BYTES)]);
    let head = head.to_ascii_lowercase();
    let mut rest = head.as_str();
    loop {
        rest = rest.split_once('<')?.1;
        let tag;
        (tag, rest) = rest.split_once(if rest.starts_with("!--") { "-->" } else { ">" })?;
        let label = match tag {
            _ if tag.starts_with("meta") => value_of("charset", tag),
            _ if tag.starts_with("?xml") => value_of("encoding", tag),
            _ => None,
        };
        if let Some(label) = label {
            return Some(label.to_owned());
        }
    }
}

fn value_of<'a>(name: &str, tag: &'a str) -> Option<&'a str> {
    let value = tag.split_once(name)?.1.trim_start().strip_prefix('=')?;
    value
        .trim_start_matches([' ', '"', '\''])
        .split([' ', '"', '\'', ';', '/'])
        .next()
}
