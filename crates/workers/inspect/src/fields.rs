//! Finding values in JSON by a path such as `to` or `events.guests.email`. A list stands for each of
//! its items, `*` for any key, and `.` for the whole.

use cofferdam_flow::Inspection;
use cofferdam_policy::flow::Amount;
use serde_json::Value;

/// Every string and number at or beneath `path`.
pub fn values_at(value: &Value, path: &str) -> Vec<String> {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    match value {
        Value::Array(items) => items
            .iter()
            .flat_map(|item| values_at(item, path))
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| ["", "*", key].contains(&first))
            .flat_map(|(_, field)| values_at(field, rest))
            .collect(),
        Value::String(text) if first.is_empty() && !text.is_empty() => vec![text.clone()],
        Value::Number(number) if first.is_empty() => vec![number.to_string()],
        _ => Vec::new(),
    }
}

/// As [`values_at`], but missing nothing that a tool could take for that field: a boolean, a key, as
/// in a map from people to their rights, or a value that stands where an object was expected.
pub fn candidates_at(value: &Value, path: &str) -> Vec<String> {
    candidates_by(value, path, |key, name| folded(key) == folded(name))
}

/// Whether tools would differ on what is at `path`, because a key is in other capitals.
pub fn is_ambiguous(value: &Value, path: &str) -> bool {
    candidates_at(value, path) != candidates_by(value, path, |key, name| key == name)
}

fn candidates_by(value: &Value, path: &str, is_named: fn(&str, &str) -> bool) -> Vec<String> {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    match value {
        Value::Array(items) => items
            .iter()
            .flat_map(|item| candidates_by(item, path, is_named))
            .collect(),
        Value::Object(fields) if first.is_empty() => fields
            .iter()
            .flat_map(|(key, field)| [vec![key.clone()], candidates_at(field, "")].concat())
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| first == "*" || is_named(key, first))
            .flat_map(|(_, field)| candidates_by(field, rest, is_named))
            .collect(),
        Value::Bool(flag) => vec![flag.to_string()],
        plain => values_at(plain, ""),
    }
}

/// Some parsers, such as Go's, take a key in any case.
fn folded(key: &str) -> String {
    key.to_uppercase().to_lowercase()
}

/// Adds each number in `value`, which is at `path`, to the sum for its own path, and each price to
/// the prices. A sign is ignored.
pub fn add_numbers(value: &Value, path: &str, found: &mut Inspection) {
    let text = match value {
        Value::Array(items) => return items.iter().for_each(|item| add_numbers(item, path, found)),
        Value::Object(fields) => {
            for (key, field) in fields {
                // Cut, or long keys would be copied once for each value beneath them.
                let path = &path[..path.floor_char_boundary(200)];
                add_numbers(
                    field,
                    format!("{path}.{key}").trim_start_matches('.'),
                    found,
                );
            }
            return;
        }
        Value::Number(number) => &number.to_string(),
        Value::String(text) => text,
        Value::Null | Value::Bool(_) => return,
    };
    if let Ok(amount) = text.trim().trim_start_matches('-').parse::<Amount>() {
        let sum = found
            .numbers
            .get(path)
            .map_or(amount, |sum| sum.plus(amount));
        found.numbers.insert(path.into(), sum);
    } else if is_price(text) {
        found.prices.push((path.into(), text.clone()));
    }
}

/// Such as `$20` or `1.000,50 EUR`, and not a date or a time.
fn is_price(text: &str) -> bool {
    text.len() <= 40
        && text.contains(char::is_numeric)
        && text.matches(char::is_alphabetic).count() <= "dollars".len()
        && !text.trim_start_matches('-').contains(['-', ':', '/'])
}
