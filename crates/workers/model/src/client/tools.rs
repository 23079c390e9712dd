//! Tools as the model APIs take them. MCP allows more, and one tool that an API refuses would fail
//! every request.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use cofferdam_protocol::model::{Message, Turn};
use serde_json::{Map, Value, json};

use super::{list, text};

const MAX_NAME_BYTES: usize = 64;

const REFUSED_AT_THE_TOP: [&str; 5] = ["allOf", "anyOf", "oneOf", "not", "enum"];

/// Renames the tools and past calls whose names would be refused. Returns each tool's own name, by
/// the name that the model knows.
pub fn rename(turn: &mut Turn) -> HashMap<String, String> {
    for message in &mut turn.messages {
        if let Message::Assistant(completion) = message {
            completion
                .calls
                .iter_mut()
                .for_each(|call| call.name = accepted(&call.name));
        }
    }
    let mut own_names = HashMap::new();
    for tool in &mut turn.tools {
        let name = accepted(&tool.name);
        own_names.insert(name.clone(), std::mem::replace(&mut tool.name, name));
    }
    own_names
}

fn accepted(name: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_plain) {
        return name.into();
    }
    // The mark keeps apart two names that differ only in what is lost.
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let mark = format!("_{:08x}", hasher.finish() as u32);
    let plain = name
        .chars()
        .map(|letter| if is_plain(letter) { letter } else { '_' });
    plain
        .take(MAX_NAME_BYTES - mark.len())
        .chain(mark.chars())
        .collect()
}

/// `schema` as a plain object with properties. The fields of its alternatives become optional, and
/// the model reads the rest in the description. The tool still checks its own arguments.
pub fn parameters(schema: &str) -> Value {
    let mut top: Map<String, Value> = serde_json::from_str(schema).unwrap_or_default();
    let rules: Map<_, _> = REFUSED_AT_THE_TOP
        .iter()
        .filter_map(|key| top.remove_entry(*key))
        .collect();
    let mut schema = Value::Object(top);
    (schema["type"], schema["properties"]) = ("object".into(), properties(&schema, &rules));
    if !rules.is_empty() {
        let said = format!(
            "{} The arguments must also fit: {}",
            text(&schema["description"]),
            json!(rules)
        );
        schema["description"] = said.trim_start().into();
    }
    schema
}

/// Every field of `schema` and of the branches of its `rules`, in each form that they give it.
fn properties(schema: &Value, rules: &Map<String, Value>) -> Value {
    let mut fields = BTreeMap::<&str, Vec<&Value>>::new();
    for branch in [schema].into_iter().chain(rules.values().flat_map(list)) {
        let referred = text(&branch["$ref"])
            .strip_prefix('#')
            .and_then(|path| schema.pointer(path));
        let parts = [branch].into_iter().chain(referred);
        for (name, form) in parts
            .filter_map(|part| part["properties"].as_object())
            .flatten()
        {
            let forms = fields.entry(name).or_default();
            if !forms.contains(&form) {
                forms.push(form);
            }
        }
    }
    let either = |forms: &[&Value]| {
        if let [only] = forms {
            (*only).clone()
        } else {
            json!({ "anyOf": forms })
        }
    };
    fields
        .iter()
        .map(|(name, forms)| (*name, either(forms)))
        .collect()
}
