//! Printing JSON where a terminal may show it.

use cofferdam_protocol::text::one_line;

/// JSON lets C1 and direction controls through, and terminals obey them.
pub fn escape_controls(json: &str) -> String {
    let escape = |character: char| match one_line(character.encode_utf8(&mut [0; 4]))
        .starts_with(character)
    {
        true => character.to_string(),
        false => character
            .encode_utf16(&mut [0; 2])
            .iter()
            .map(|unit| format!("\\u{unit:04x}"))
            .collect(),
    };
    json.chars().map(escape).collect()
}

/// On one line.
pub fn print_json(value: &serde_json::Value) -> crate::Exit {
    crate::print(escape_controls(&value.to_string()) + "\n")
}
