//! The labels of a list's items, by which a text refers to them.

/// A way of counting.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Numerals {
    Digits,
    LowerLetters,
    UpperLetters,
    LowerRoman,
    UpperRoman,
}

impl Numerals {
    /// In digits, if it cannot be written otherwise.
    pub fn write(self, number: i64) -> String {
        match (self, u16::try_from(number)) {
            (Self::LowerLetters, Ok(number @ 1..=780)) => letters(number),
            (Self::UpperLetters, Ok(number @ 1..=780)) => letters(number).to_ascii_uppercase(),
            (Self::LowerRoman, Ok(number @ 1..)) => roman(number),
            (Self::UpperRoman, Ok(number @ 1..)) => roman(number).to_ascii_uppercase(),
            _ => number.to_string(),
        }
    }
}

/// After `z`, Word counts `aa`, `bb`.
fn letters(number: u16) -> String {
    char::from(b'a' + ((number - 1) % 26) as u8)
        .to_string()
        .repeat(usize::from(number - 1) / 26 + 1)
}

fn roman(mut number: u16) -> String {
    let values = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    let mut numeral = String::new();
    for (value, digits) in values
        .into_iter()
        .zip("m cm d cd c xc l xl x ix v iv i".split(' '))
    {
        numeral.push_str(&digits.repeat(usize::from(number / value)));
        number %= value;
    }
    numeral
}
