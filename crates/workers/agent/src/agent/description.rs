//! A tool's schema, as a model is told of it.

use cofferdam_protocol::model::ToolDescription;
use serde_json::{Value, json};

/// Models take only an object as arguments, so any other type goes in a field of one.
pub fn describe(name: &str, mut schema: Value) -> ToolDescription {
    let mut take = |key| schema.as_object_mut().and_then(|schema| schema.remove(key));
    let (description, _) = (take("description"), take("title"));
    if !is_object(&schema) {
        schema = json!({ "properties": { "value": schema }, "required": ["value"] });
    }
    schema["type"] = "object".into();
    let description = description
        .as_ref()
        .and_then(Value::as_str)
        .unwrap_or_default()
        .replace('\n', " ");
    ToolDescription {
        name: name.into(),
        description,
        schema: schema.to_string(),
    }
}

/// A schema that allows anything allows an object.
pub fn is_object(schema: &Value) -> bool {
    let is_free = |keys: &serde_json::Map<_, _>| {
        keys.keys()
            .all(|key: &String| key == "title" || key == "description")
    };
    schema["type"] == "object" || schema.as_object().is_some_and(is_free)
}
