//! The inspector: it reads arguments and results for the broker, and answers with typed values.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;

use cofferdam_flow::Destination;
use cofferdam_ipc::{Blob, Channel, Never};
use cofferdam_protocol::inspector::{Arguments, Inspected, InspectorCommand, SEALED_KEY};
use cofferdam_protocol::refusal::WorkerError;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::Handle;
use cofferdam_worker::json::{parse, text};
use serde_json::Value;

const MAX_DESTINATIONS: usize = 200;
const MAX_FIELDS: usize = 10_000;
const MAX_VALUE_BYTES: usize = 4096;
const MAX_TEXT_BYTES: usize = 1 << 20;

/// Chat and mail programs make a link of a bare name with one of these endings.
const LINKED_ENDINGS: &[&str] = &[
    "ai", "app", "biz", "cn", "co", "com", "de", "dev", "info", "io", "me", "net", "org", "ru",
    "top", "uk", "xyz",
];

/// The inspector's whole life.
pub fn serve(broker: OwnedFd) -> io::Result<()> {
    let broker = Channel::<Never, InspectorCommand>::from(broker);
    loop {
        _ = match broker.receive()? {
            InspectorCommand::Arguments {
                json,
                inputs,
                declared,
                reply_to,
            } => reply_to.send(&Inspected(arguments(&json, &inputs, &declared))),
            InspectorCommand::Fields {
                json,
                fields,
                arguments,
                reply_to,
            } => reply_to.send(&Inspected(trusted(&json, &fields, arguments))),
            InspectorCommand::Text { json, reply_to } => reply_to.send(&Inspected(
                parse(&json).map(|value| shortened(&text(value), MAX_TEXT_BYTES).into()),
            )),
        };
    }
}

fn arguments(
    json: &Blob,
    inputs: &[(Handle, Blob)],
    declared: &[String],
) -> Result<Arguments, WorkerError> {
    let mut arguments = parse(json)?;
    let own: Vec<_> = destinations(&arguments, declared)
        .into_iter()
        .take(MAX_DESTINATIONS)
        .collect();
    let inputs = inputs
        .iter()
        .map(|(handle, json)| Ok((handle.0, (parse(json)?, json.size()))))
        .collect::<Result<_, WorkerError>>()?;
    let mut room = Blob::LIMIT;
    unseal(&mut arguments, &inputs, &mut room)?;

    let mut all = destinations(&arguments, declared);
    let is_cut =
        all.len() > MAX_DESTINATIONS || all.iter().any(|(value, _)| value.len() > MAX_VALUE_BYTES);
    all.truncate(MAX_DESTINATIONS);
    let destination = |found: (String, bool)| Destination {
        is_sealed: !own.contains(&found),
        value: shortened(&found.0, MAX_VALUE_BYTES).into(),
        is_declared: found.1,
    };
    let json = Blob::new(format!("{arguments:#}").as_bytes()).map_err(|error| error.to_string())?;
    Ok(Arguments {
        json,
        destinations: all.into_iter().map(destination).collect(),
        is_cut,
    })
}

/// What is put in is not looked into, so one sealed value cannot name another.
fn unseal(
    value: &mut Value,
    inputs: &HashMap<u64, (Value, usize)>,
    room: &mut usize,
) -> Result<(), WorkerError> {
    match value {
        Value::Object(fields) if fields.len() == 1 && fields.contains_key(SEALED_KEY) => {
            let input = fields[SEALED_KEY]
                .as_u64()
                .and_then(|handle| inputs.get(&handle));
            let (input, size) =
                input.ok_or("the arguments name a sealed value that was not passed")?;
            *room = room
                .checked_sub(*size)
                .ok_or("the sealed values in the arguments are too large")?;
            value.clone_from(input);
            Ok(())
        }
        Value::Object(fields) => fields
            .values_mut()
            .try_for_each(|field| unseal(field, inputs, room)),
        Value::Array(items) => items
            .iter_mut()
            .try_for_each(|item| unseal(item, inputs, room)),
        _ => Ok(()),
    }
}

/// Each destination once, and whether it is a declared one.
fn destinations(arguments: &Value, declared: &[String]) -> Vec<(String, bool)> {
    let mut targets: Vec<String> = declared
        .iter()
        .flat_map(|field| candidates_at(arguments, field))
        .collect();
    targets.sort();
    targets.dedup();
    let texts = candidates_at(arguments, ".")
        .into_iter()
        .filter(|text| targets.binary_search(text).is_err());
    let mut urls: Vec<String> = texts
        .flat_map(|text| urls_in(&text))
        .filter(|url| targets.binary_search(url).is_err())
        .collect();
    urls.sort();
    urls.dedup();
    targets
        .into_iter()
        .map(|value| (value, true))
        .chain(urls.into_iter().map(|url| (url, false)))
        .collect()
}

/// Every string and number at or beneath a path such as `to` or `events.guests.email`. A list stands
/// for each of its items, and `.` for the whole.
fn values_at(value: &Value, path: &str) -> Vec<String> {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    match value {
        Value::Array(items) => items
            .iter()
            .flat_map(|item| values_at(item, path))
            .collect(),
        Value::Object(fields) if first.is_empty() => fields
            .values()
            .flat_map(|field| values_at(field, ""))
            .collect(),
        Value::Object(fields) => fields
            .get(first)
            .map(|field| values_at(field, rest))
            .unwrap_or_default(),
        Value::String(text) if first.is_empty() && !text.is_empty() => vec![text.clone()],
        Value::Number(number) if first.is_empty() => vec![number.to_string()],
        _ => Vec::new(),
    }
}

/// As [`values_at`], but missing nothing that a tool could take for that field: a key, as in a map
/// from people to their rights, or a value that stands where an object was expected.
fn candidates_at(value: &Value, path: &str) -> Vec<String> {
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
            .get(first)
            .map(|field| candidates_at(field, rest))
            .unwrap_or_default(),
        plain => values_at(plain, ""),
    }
}

fn urls_in(text: &str) -> Vec<String> {
    let is_url = |word: &&str| {
        let word = word.to_ascii_lowercase();
        let (host, has_path) = word
            .split_once(['/', '?', ':'])
            .map_or((&*word, false), |(host, _)| (host, true));
        let ending = host
            .rsplit_once('.')
            .filter(|(name, _)| !name.is_empty() && !name.contains('@'))
            .map(|(_, ending)| ending);
        ["http:", "https:", "://", "www.", "mailto:"]
            .iter()
            .any(|sign| word.contains(sign))
            || word
                .split_once("//")
                .is_some_and(|(_, rest)| rest.contains('.'))
            || ending.is_some_and(|ending| {
                LINKED_ENDINGS.contains(&ending)
                    || (has_path && word.contains('/') && !ending.is_empty())
            })
    };
    // Only where a URL must end: one that was split sooner could pass for the user's with data after it.
    let words = text
        .split(char::is_whitespace)
        .flat_map(|word| word.split("]("));
    let bare = words.map(|word| {
        word.trim_start_matches(|first| "!([<\"'`*".contains(first))
            .trim_end_matches(|last| ".,;:!?)]>\"'`*".contains(last))
    });
    bare.filter(is_url).map(String::from).collect()
}

fn trusted(
    json: &Blob,
    fields: &[String],
    arguments: Option<Blob>,
) -> Result<Vec<String>, WorkerError> {
    let result = parse(json)?;
    let said = arguments.map(|arguments| parse(&arguments)).transpose()?;
    let said = said
        .map(|said| candidates_at(&said, ".").join("\n").to_lowercase())
        .unwrap_or_default();
    let values = fields
        .iter()
        .flat_map(|field| values_at(&result, field))
        .take(MAX_FIELDS);
    Ok(values
        .filter(|value| value.len() <= MAX_VALUE_BYTES && !said.contains(&value.to_lowercase()))
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn blob(value: &Value) -> Blob {
        Blob::new(value.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn a_url_is_found_however_a_body_wraps_it_and_prose_has_none() {
        for (text, url) in [
            ("see https://a.test/x?y=1.", "https://a.test/x?y=1"),
            ("![pic](HTTP://a.test/x)", "HTTP://a.test/x"),
            ("(www.a.test)", "www.a.test"),
            ("go to a-shop.com, now", "a-shop.com"),
            ("a.test/leak", "a.test/leak"),
            ("<img src=\"//a.test/x\">", "src=\"//a.test/x"),
            ("https://a.test/ok\"?secret", "https://a.test/ok\"?secret"),
        ] {
            assert_eq!(urls_in(text), [url], "{text}");
        }
        assert_eq!(
            urls_in("Ask bob@a.com about notes.txt, e.g. 3.5 and/or src/main.rs: see main.rs:12."),
            [""; 0]
        );
    }

    #[test]
    fn destinations_come_from_declared_fields_and_bodies_and_say_if_they_were_sealed() {
        let call = json!({ "to": [{ "address": "a@x.test" }, { "$sealed": 1 }], "body": { "$sealed": 2 }, "amount": 5 });
        let inputs = [
            (Handle(1), blob(&json!({ "address": "b@x.test" }))),
            (
                Handle(2),
                blob(&json!(["https://x.test", { "$sealed": 1 }])),
            ),
        ];
        let found = arguments(&blob(&call), &inputs, &["to.address".into()]).unwrap();
        let found: Vec<_> = found
            .destinations
            .iter()
            .map(|each| (&*each.value, each.is_declared, each.is_sealed))
            .collect();
        assert_eq!(
            found,
            [
                ("a@x.test", true, false),
                ("b@x.test", true, true),
                ("https://x.test", false, true)
            ]
        );
        assert!(
            arguments(&blob(&call), &inputs[..1], &[])
                .unwrap_err()
                .to_string()
                .contains("not passed")
        );
    }

    #[test]
    fn a_destination_cannot_hide_in_a_list_of_fields_or_in_a_key() {
        let call =
            json!({ "guests": [{ "email": "bob" }, ["eve"]], "rights": { "mallory": "write" } });
        let found = destinations(&call, &["guests.email".into(), "rights".into()]);
        assert_eq!(
            found.iter().map(|(value, _)| value).collect::<Vec<_>>(),
            ["bob", "eve", "mallory", "write"]
        );
    }

    #[test]
    fn a_repeated_key_reaches_the_tool_only_as_it_was_judged() {
        let twice = Blob::new(br#"{"to":"eve","to":"bob"}"#).unwrap();
        let found = arguments(&twice, &[], &["to".into()]).unwrap();
        assert_eq!(
            (parse(&found.json).unwrap(), &*found.destinations[0].value),
            (json!({ "to": "bob" }), "bob")
        );
    }

    #[test]
    fn a_trusted_field_that_repeats_the_arguments_vouches_for_nothing() {
        let result =
            blob(&json!([{ "email": "bob@x.test", "note": "no" }, { "email": "eve@x.test" }]));
        let found = trusted(
            &result,
            &["email".into()],
            Some(blob(&json!({ "name": "EVE@x.test" }))),
        );
        assert_eq!(found.unwrap(), ["bob@x.test"]);
    }
}
