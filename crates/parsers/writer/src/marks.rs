//! The characters that carry a script through anydoc. Unicode keeps them for such use within a program.

use cofferdam_parser_sdk::markdown::Script;

pub const END: char = '\u{FDD0}';
pub const SUPER: char = '\u{FDD1}';
pub const SUB: char = '\u{FDD2}';
pub const ALL: [char; 3] = [END, SUPER, SUB];

pub fn beginning(script: Script) -> char {
    if script == Script::Super { SUPER } else { SUB }
}
