//! Superscripts and subscripts. Run together with their base, ten to the power of six would read as 106.

const DIGITS_AND_SIGNS: &str = "0123456789+-−–=()";
const RAISED: &str = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾";
const LOWERED: &str = "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₌₍₎";
/// After a number, these make an ordinal and no power.
const ORDINALS: [&str; 12] = [
    "st", "nd", "rd", "th", "er", "re", "ère", "ème", "ST", "ND", "RD", "TH",
];

/// Where a piece of text stands, other than on the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Script {
    /// Above it.
    Super,
    /// Below it.
    Sub,
}

impl Script {
    /// `text` in Unicode's own small characters, if it has only digits and signs.
    pub fn in_unicode(self, text: &str) -> Option<String> {
        let small = if self == Self::Super { RAISED } else { LOWERED };
        let shrink = |character| {
            small.chars().nth(
                DIGITS_AND_SIGNS
                    .chars()
                    .position(|each| each == character)?,
            )
        };
        text.chars().map(shrink).collect()
    }

    /// What to write before and after `text`, which stands between `before` and `after`.
    pub fn marks(self, before: &str, text: &str, after: &str) -> (&'static str, &'static str) {
        let is_ordinal = ORDINALS.contains(&text) && before.ends_with(|c: char| c.is_ascii_digit());
        let is_bracketed = text.starts_with('[') && text.ends_with(']');
        let is_word = text
            .trim_start_matches(['-', '−', '+'])
            .chars()
            .all(char::is_alphanumeric);
        let runs_on = after.starts_with(char::is_alphanumeric)
            || after
                .strip_prefix(['.', ','])
                .is_some_and(|rest| rest.starts_with(char::is_numeric));
        match self {
            _ if is_ordinal || is_bracketed || !text.contains(char::is_alphanumeric) => ("", ""),
            Self::Super if is_word && !runs_on => ("^", ""),
            Self::Super => ("^(", ")"),
            Self::Sub => ("_(", ")"),
        }
    }

    /// Plain text, of which each piece may be raised or lowered.
    pub fn join<'a>(pieces: impl IntoIterator<Item = (&'a str, Option<Self>)>) -> String {
        let mut runs = Vec::<(String, Option<Self>)>::new();
        for (text, script) in pieces {
            match runs.last_mut().filter(|(_, last)| *last == script) {
                Some((run, _)) => run.push_str(text),
                None => runs.push((text.into(), script)),
            }
        }
        let mut joined = String::new();
        for (index, (text, script)) in runs.iter().enumerate() {
            let after = runs.get(index + 1).map_or("", |(text, _)| text);
            match script.map(|script| (script, script.in_unicode(text))) {
                None => joined.push_str(text),
                Some((_, Some(small))) => joined.push_str(&small),
                Some((script, None)) => {
                    let (open, close) = script.marks(&joined, text, after);
                    joined.extend([open, text, close]);
                }
            }
        }
        joined
    }
}
