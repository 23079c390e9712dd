//! JSON that another worker wrote.

use cofferdam_ipc::Blob;
use cofferdam_protocol::refusal::WorkerError;
use serde_json::Value;

/// A string as itself, and any other value as JSON.
pub fn text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => format!("{other:#}"),
    }
}

/// The value that `json` holds.
pub fn parse(json: &Blob) -> Result<Value, WorkerError> {
    let bytes = json.to_vec().map_err(|error| error.to_string())?;
    serde_json::from_slice(&bytes)
        .map_err(|error| format!("that is not valid JSON: {error}").into())
}

/// What a model may have meant by `reply`, the likeliest first. Models fence their JSON, and leave the quotes off a string.
pub fn readings(reply: &str) -> Vec<Value> {
    let fenced = reply
        .split("```")
        .nth(1)
        .map(|inside| inside.trim_start_matches("json"));
    let bare = fenced.unwrap_or(reply).trim();
    let word = bare.trim_end_matches('.').to_lowercase();
    [bare, &word]
        .iter()
        .filter_map(|text| serde_json::from_str(text).ok())
        .chain([bare.into()])
        .collect()
}
