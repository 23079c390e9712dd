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
