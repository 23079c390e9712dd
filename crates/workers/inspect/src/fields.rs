//! Finding values in JSON by a path such as `to` or `events.guests.email`. A list stands for each of
//! its items, `*` for any key, and `.` for the whole.

use std::collections::BTreeMap;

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
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    match value {
        Value::Array(items) => items
            .iter()
            .flat_map(|item| candidates_at(item, path))
            .collect(),
        Value::Object(fields) if first.is_empty() => fields
            .iter()
            .flat_map(|(key, field)| [vec![key.clone()], candidates_at(field, "")].concat())
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| first == "*" || folded(key) == folded(first))
            .flat_map(|(_, field)| candidates_at(field, rest))
            .collect(),
        Value::Bool(flag) => vec![flag.to_string()],
        plain => values_at(plain, ""),
    }
}

/// Some parsers, such as Go's, take a key in any case.
fn folded(key: &str) -> String {
    key.to_uppercase().to_lowercase()
}

/// Adds each number in `value`, which is at `path`, to the sum for its own path. A sign is ignored.
pub fn add_numbers(value: &Value, path: &str, sums: &mut BTreeMap<String, Amount>) {
    let text = match value {
        Value::Array(items) => return items.iter().for_each(|item| add_numbers(item, path, sums)),
        Value::Object(fields) => {
            for (key, field) in fields {
                // Cut, or long keys would be copied once for each value beneath them.
                let path = &path[..path.floor_char_boundary(200)];
                add_numbers(field, format!("{path}.{key}").trim_start_matches('.'), sums);
            }
            return;
        }
        Value::Number(number) => &number.to_string(),
        Value::String(text) => text,
        Value::Null | Value::Bool(_) => return,
    };
    if let Ok(amount) = text.trim().trim_start_matches('-').parse::<Amount>() {
        let sum = sums.get(path).map_or(amount, |sum| sum.plus(amount));
        sums.insert(path.into(), sum);
    }
}
