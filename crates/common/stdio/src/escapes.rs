//! Filtering a worker's output on its way to the user's terminal.
//!
//! What draws in the window passes unchanged. What acts outside it is dropped: the clipboard, files,
//! notifications, printing, moving the window, and queries whose answer the worker could choose,
//! which the terminal would type into the user's shell. A sequence that is not known is dropped.

use std::collections::BTreeSet;
const ESC: u8 = 0x1b;
const BELL: u8 = 0x07;
/// Makes the terminal type its answerback message.
const ENQUIRY: u8 = 0x05;
const CANCEL: u8 = 0x18;
const SUBSTITUTE: u8 = 0x1a;

const MAX_CONTROL_BYTES: usize = 256;
/// For a hyperlink, or what is copied.
const MAX_COMMAND_BYTES: usize = 1 << 20;

/// Titles, colours, hyperlinks and prompt marks.
const HARMLESS_COMMANDS: &[&str] = &[
    "0", "1", "2", "4", "8", "10", "11", "12", "17", "19", "104", "110", "111", "112", "117",
    "119", "133",
];

/// Reports of sizes, and saving and restoring the title.
const HARMLESS_WINDOW_OPERATIONS: &[&str] = &["14", "16", "18", "22", "23"];

/// The alternate screen, and reports of the mouse, focus and pasting.
const LASTING_MODES: &[&str] = &[
    "47", "1000", "1002", "1003", "1004", "1006", "1047", "1049", "2004",
];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Text,
    /// Inside a UTF-8 character, with this many bytes to come.
    Character(u8),
    Escape,
    /// CSI.
    Control,
    /// OSC.
    Command,
    /// DCS, up to its final byte.
    Device,
    /// A sixel picture, which passes as it comes.
    Picture,
    /// Any other string, up to its end.
    Dropped,
}

#[derive(Default)]
pub struct EscapeFilter {
    allows_clipboard: bool,
    pub has_dropped_clipboard_write: bool,
    state: State,
    /// The sequence so far. Nothing of it is passed on until it is whole.
    held: Vec<u8>,
    /// The escape in hand has ended a string, so it may be that string's terminator.
    follows_string: bool,
    /// Those of `LASTING_MODES` that the worker has left on.
    modes: BTreeSet<&'static str>,
}

impl EscapeFilter {
    pub fn new(allows_clipboard: bool) -> Self {
        Self {
            allows_clipboard,
            ..Self::default()
        }
    }

    /// What may be passed on of the next `piece` of the stream.
    pub fn filter(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(piece.len());
        piece.iter().for_each(|byte| self.step(*byte, &mut out));
        out
    }

    fn step(&mut self, byte: u8, out: &mut Vec<u8>) {
        match (self.state, byte) {
            (State::Text, b' '..=b'~') => out.push(byte),
            (State::Character(left), 0x80..=0xbf) => self.continue_character(byte, left, out),
            (State::Character(_), _) => {
                // Not UTF-8. The first byte may be a letter in another encoding, and the rest controls.
                out.extend(self.held.first());
                self.enter(State::Text);
                self.step(byte, out);
            }
            (_, ESC) => {
                let follows_string = self.end_string(b"\x1b\\", out);
                self.enter(State::Escape);
                self.follows_string = follows_string;
            }
            (State::Command, BELL) => {
                self.end_string(&[BELL], out);
                self.enter(State::Text);
            }
            (_, CANCEL | SUBSTITUTE) | (State::Dropped, BELL) => {
                out.extend((self.state == State::Picture).then_some(CANCEL));
                self.enter(State::Text);
            }
            (State::Text, 0xc2..=0xf4) => {
                self.held.push(byte);
                self.state = State::Character(byte.leading_ones() as u8 - 1);
            }
            // As one byte, these are other spellings of the sequences below.
            (State::Text, 0x80..=0x9f) | (_, ENQUIRY) | (State::Dropped, _) => {}
            (State::Text, _)
            | (State::Escape | State::Control, ..b' ')
            | (State::Picture, b' '..=b'~') => out.push(byte),
            (State::Picture, _) => {}
            (State::Command, _) if self.held.len() == MAX_COMMAND_BYTES => {
                self.enter(State::Dropped)
            }
            (State::Command, _) => self.held.push(byte),
            (_, 0x7f..) | (State::Device, ..b' ') => self.enter(State::Text),
            _ if self.held.len() == MAX_CONTROL_BYTES => self.enter(State::Text),
            (State::Escape, _) => self.continue_escape(byte, out),
            (State::Control | State::Device, ..b'@') => self.held.push(byte),
            (State::Control, _) => {
                if is_harmless_control(&self.held, byte) {
                    self.note_modes(byte);
                    out.extend([b"\x1b[", &self.held[..], &[byte]].concat());
                }
                self.enter(State::Text);
            }
            (State::Device, b'q')
                if self
                    .held
                    .iter()
                    .all(|byte| byte.is_ascii_digit() || *byte == b';') =>
            {
                out.extend([b"\x1bP", &self.held[..], b"q"].concat());
                self.enter(State::Picture);
            }
            (State::Device, _) => self.enter(State::Dropped),
        }
    }

    fn note_modes(&mut self, last: u8) {
        let numbers = self
            .held
            .strip_prefix(b"?")
            .unwrap_or_default()
            .split(|byte| *byte == b';');
        for mode in
            numbers.filter_map(|number| LASTING_MODES.iter().find(|mode| mode.as_bytes() == number))
        {
            match last {
                b'h' => _ = self.modes.insert(mode),
                b'l' => _ = self.modes.remove(mode),
                _ => {}
            }
        }
    }

    /// What switches off the modes that a worker which was killed has left on, and shows the cursor.
    pub fn take_reset(&mut self) -> String {
        let reset: String = std::mem::take(&mut self.modes)
            .iter()
            .map(|mode| format!("\x1b[?{mode}l"))
            .collect();
        if reset.is_empty() {
            reset
        } else {
            reset + "\x1b[?25h"
        }
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        self.held.clear();
    }

    fn continue_character(&mut self, byte: u8, left: u8, out: &mut Vec<u8>) {
        self.held.push(byte);
        if left > 1 {
            self.state = State::Character(left - 1);
            return;
        }
        if str::from_utf8(&self.held).is_ok_and(|character| !character.contains(char::is_control)) {
            out.extend(&self.held);
        }
        self.enter(State::Text);
    }

    fn continue_escape(&mut self, byte: u8, out: &mut Vec<u8>) {
        let next = match (&self.held[..], byte) {
            (_, ..b'0') => return self.held.push(byte),
            ([], b'[') => State::Control,
            ([], b']') => State::Command,
            ([], b'P') => State::Device,
            ([], b'X' | b'^' | b'_' | b'k') => State::Dropped,
            ([], b'\\') if self.follows_string => State::Text,
            // These would have the terminal take one byte of a UTF-8 character for a control.
            ([b'%' | b' ', ..], _) => State::Text,
            (between, _) => {
                out.extend([&[ESC], between, &[byte]].concat());
                State::Text
            }
        };
        self.enter(next);
    }

    /// Ends the string in hand, and returns whether there was one.
    fn end_string(&mut self, terminator: &[u8], out: &mut Vec<u8>) -> bool {
        match self.state {
            State::Command => {
                if self.is_harmless_command() {
                    out.extend([b"\x1b]", &self.held[..], terminator].concat());
                }
            }
            State::Picture => out.extend(terminator),
            State::Dropped | State::Device => {}
            _ => return false,
        }
        true
    }

    fn is_harmless_command(&mut self) -> bool {
        let Some(text) = str::from_utf8(&self.held)
            .ok()
            .filter(|text| !text.contains(char::is_control))
        else {
            return false;
        };
        match text.split_once(';').unwrap_or((text, "")) {
            // Nothing lets a worker read the clipboard.
            ("52", rest) if rest.contains('?') => false,
            ("52", _) => {
                self.has_dropped_clipboard_write |= !self.allows_clipboard;
                self.allows_clipboard
            }
            // A progress bar.
            ("9", rest) => rest.starts_with("4;"),
            (number, _) => HARMLESS_COMMANDS.contains(&number),
        }
    }
}

fn is_harmless_control(parameters: &[u8], last: u8) -> bool {
    let first = parameters
        .split(|byte| *byte == b';')
        .next()
        .unwrap_or_default();
    match last {
        b't' => HARMLESS_WINDOW_OPERATIONS
            .iter()
            .any(|known| known.as_bytes() == first),
        // Printing.
        b'i' => false,
        // A checksum of a part of the screen, by which it can be read, and running a macro.
        b'y' | b'z' => !parameters.ends_with(b"*"),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSED: &[&str] = &[
        "plain\r\n\t\x07",
        "é語😀ě",
        "\x1b[1;38:2::1:2:3m",
        "\x1b[?1049h",
        "\x1b[6n",
        "\x1b[>1u",
        "\x1b[2 q",
        "\x1b(B",
        "\x1b7",
        "\x1b]0;title é\x07",
        "\x1b]8;;https://a.test\x1b\\",
        "\x1b]11;?\x07",
        "\x1b[22;0t",
        "\x1bP0;1q#0~~\x1b\\",
    ];
    const DROPPED: &[&str] = &[
        "\x1b]52;c;YQ==\x07",
        "\x1b]052;c;YQ==\x1b\\",
        "\x1b]52;c;?\x07",
        "\x1b]1337;File=:YQ==\x07",
        "\x1b]9;note\x07",
        "\x1b]0;a\u{9c}\u{9d}52;c;YQ==\x07",
        "\x1b[21t",
        "\x1b[021t",
        "\x1b[3;0;0t",
        "\x1b[5i",
        "\x1bP$qtext\x1b\\",
        "\x1bP+q544e\x1b\\",
        "\x1bPtmux;\x1b\x1b]52;c;YQ==\x07",
        "\x1b_Gt=f;YQ==\x1b\\",
        "\x1bkname\x1b\\",
        "\x05",
        "\u{9b}",
        "\x1b%@",
    ];

    #[test]
    fn what_draws_passes_and_what_acts_outside_is_dropped_however_the_stream_is_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (mut sent, mut expected) = (String::new(), String::new());
            for _ in 0..6 {
                let passed = random.choice(PASSED).unwrap();
                sent.extend([*random.choice(DROPPED).unwrap(), passed]);
                expected += passed;
            }
            let mut filter = EscapeFilter::new(false);
            let shown: Vec<u8> = sent
                .as_bytes()
                .chunks(random.usize(1..20))
                .flat_map(|piece| filter.filter(piece))
                .collect();
            assert_eq!(String::from_utf8(shown).unwrap(), expected, "{sent:?}");
        }
    }

    #[test]
    fn dropping_one_sequence_never_joins_the_halves_of_another() {
        let pieces: [&[u8]; 12] = [
            b"\x1b",
            b"]",
            b"[",
            b"52;c;",
            b"21",
            b"t",
            b"\x07",
            b"\x05",
            b"\x18",
            b"\xc2",
            b"\x9d",
            b"\x1b]9;\x07",
        ];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..50_000 {
            let sent: Vec<u8> = (0..8)
                .flat_map(|_| random.choice(pieces).unwrap())
                .copied()
                .collect();
            let shown = EscapeFilter::new(false).filter(&sent);
            let shown = String::from_utf8_lossy(&shown);
            assert!(
                !["\x1b]52", "\x1b[21t", "\u{9d}"]
                    .iter()
                    .any(|part| shown.contains(part)),
                "{sent:?} gave {shown:?}"
            );
        }
    }

    #[test]
    fn a_policy_can_allow_writing_the_clipboard_but_never_reading_it() {
        assert_eq!(
            EscapeFilter::new(true).filter(b"\x1b]52;c;YQ==\x07\x1b]52;c;?\x07"),
            b"\x1b]52;c;YQ==\x07"
        );
    }
}
