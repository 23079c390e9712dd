//! A worker's output on its way to the terminal. The input is the size of a piece, and then the output.

use cofferdam_stdio::escapes::EscapeFilter;

/// What a terminal would act on outside its window, or answer with text of the worker's choice.
fn harm(mut passed: &[u8]) -> Option<&'static str> {
    if passed.contains(&0x05) {
        return Some("an enquiry");
    }
    if String::from_utf8_lossy(passed).contains(|each| ('\u{80}'..='\u{9f}').contains(&each)) {
        return Some("a C1 control");
    }
    while let Some(start) = passed.iter().position(|byte| *byte == 0x1b) {
        passed = &passed[start + 1..];
        let after = |allowed: fn(&u8) -> bool| passed[1..].iter().find(|byte| !allowed(byte));
        match passed {
            [b'_' | b'^' | b'X' | b'k', ..] => return Some("a string for an application"),
            [b']', b'5', b'2', b';', ..] => return Some("the clipboard"),
            [b']', b'7', b'7', b'7', ..] | [b']', b'9', b';', b'a'..=b'z', ..] => {
                return Some("a notification");
            }
            [b']', b'1', b'3', b'3', b'7', ..] => return Some("a file transfer"),
            [b'P', ..] if after(|byte| matches!(byte, b'0'..=b'9' | b';')) != Some(&b'q') => {
                return Some("a device string that is no picture");
            }
            [b'[', b'2', b'0' | b'1', b't', ..] => return Some("a report of the title"),
            [b'[', ..] if after(|byte| (b' '..b'@').contains(byte)) == Some(&b'i') => {
                return Some("printing");
            }
            _ => {}
        }
    }
    None
}

/// Runs the oracles on one input.
pub fn check(bytes: &[u8]) {
    let Some((size, output)) = bytes.split_first() else {
        return;
    };
    let (at_once, mut filter) = (
        EscapeFilter::new(false).filter(output),
        EscapeFilter::new(false),
    );
    let pieces = output.chunks(usize::from(*size) + 1);
    let in_pieces: Vec<u8> = pieces.flat_map(|piece| filter.filter(piece)).collect();
    assert_eq!(in_pieces, at_once, "it matters how the output is cut");
    assert_eq!(harm(&at_once), None, "in {}", at_once.escape_ascii());
}

/// Harmful sequences, and harmless ones.
pub fn seeds() -> Vec<Vec<u8>> {
    let harmful = [
        "\x1b]52;c;aGk=\x07a",
        "\x1b[21t",
        "\x1bP$qm\x1b\\",
        "\x1b_Ga\x1b\\",
        "\x1b[5i",
        "\u{9b}0m",
    ];
    assert!(harmful.iter().all(|each| harm(each.as_bytes()).is_some()));
    let harmless = ["\x1bP0;1q#0~\x1b\\\x1b[?1049h", "\x1b]8;;a\x1b\\é\x1b[31m€"];
    let all = harmful.iter().chain(&harmless);
    all.map(|each| [&[2], each.as_bytes()].concat()).collect()
}
