//! The inspector: it reads arguments and results for the broker, and answers with typed values.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::os::fd::OwnedFd;

use cofferdam_flow::{Found, Inspection};
use cofferdam_ipc::{Blob, Channel, Never};
use cofferdam_protocol::inspector::{Arguments, Inspected, InspectorCommand, SEALED_KEY};
use cofferdam_protocol::refusal::WorkerError;
use cofferdam_protocol::text::shortened;
use cofferdam_protocol::worker::Handle;
use cofferdam_worker::json::{parse, text};
use serde_json::Value;

use crate::fields::{add_numbers, candidates_at, is_ambiguous, values_at};
use crate::links::links_in;

const MAX_DESTINATIONS: usize = 200;
const MAX_FIELDS: usize = 10_000;
const MAX_VALUE_BYTES: usize = 4096;
const MAX_TEXT_BYTES: usize = 1 << 20;

/// Of arguments that have numbers.
const MAX_NUMBERS: usize = 1000;

/// The inspector's whole life.
pub fn serve(broker: OwnedFd) -> io::Result<()> {
    let broker = Channel::<Never, InspectorCommand>::from(broker);
    loop {
        _ = match broker.receive()? {
            InspectorCommand::Arguments {
                json,
                inputs,
                destinations,
                others,
                reply_to,
            } => reply_to.send(&Inspected(arguments(
                &json,
                &inputs,
                &destinations,
                &others,
            ))),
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
    destinations: &[String],
    others: &[String],
) -> Result<Arguments, WorkerError> {
    let mut arguments = parse(json)?;
    let (own_values, own_links) = find(&arguments, destinations, others);
    let inputs = inputs
        .iter()
        .map(|(handle, json)| Ok((handle.0, (parse(json)?, json.size()))))
        .collect::<Result<_, WorkerError>>()?;
    let mut room = Blob::LIMIT;
    unseal(&mut arguments, &inputs, &mut room)?;

    let (values, links) = find(&arguments, destinations, others);
    let mut found = Inspection {
        is_empty: candidates_at(&arguments, ".").is_empty(),
        ..Inspection::default()
    };
    add_numbers(&arguments, "", &mut found);
    let all = || values.values().flatten().chain(&links);
    found.is_cut = all().count() > MAX_DESTINATIONS
        || all()
            .chain(found.numbers.keys())
            .any(|text| text.len() > MAX_VALUE_BYTES)
        || found.numbers.len() + found.prices.len() > MAX_NUMBERS
        || values.keys().any(|path| is_ambiguous(&arguments, path));
    if found.is_cut {
        (found.numbers, found.prices) = Default::default();
    }
    let describe = |texts: &[String], own: &[String]| {
        let own: BTreeSet<&String> = own.iter().collect();
        let describe = |text: &String| Found {
            text: shortened(text, MAX_VALUE_BYTES).into(),
            is_sealed: !own.contains(text),
        };
        texts.iter().take(MAX_DESTINATIONS).map(describe).collect()
    };
    found.links = describe(&links, &own_links);
    for (argument, texts) in &values {
        found
            .values
            .insert(argument.clone(), describe(texts, &own_values[argument]));
    }
    let json = Blob::new(format!("{arguments:#}").as_bytes()).map_err(|error| error.to_string())?;
    Ok(Arguments { json, found })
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

/// The values of `destinations` and of `others`, and each link that is not a destination's value.
fn find(
    arguments: &Value,
    destinations: &[String],
    others: &[String],
) -> (BTreeMap<String, Vec<String>>, Vec<String>) {
    let of = |path: &String| (path.clone(), candidates_at(arguments, path));
    let values: BTreeMap<_, _> = destinations.iter().chain(others).map(of).collect();
    let targets: BTreeSet<&String> = destinations.iter().flat_map(|path| &values[path]).collect();
    let texts = candidates_at(arguments, ".");
    let links: BTreeSet<&str> = texts
        .iter()
        .filter(|text| !targets.contains(text))
        .flat_map(|text| links_in(text))
        .collect();
    let links = links.into_iter().map(String::from);
    let links = links.filter(|link| !targets.contains(link)).collect();
    (values, links)
}

fn trusted(
    json: &Blob,
    fields: &[String],
    arguments: Option<Blob>,
) -> Result<Vec<Vec<String>>, WorkerError> {
    let result = parse(json)?;
    let said = arguments.map(|arguments| parse(&arguments)).transpose()?;
    let said = said.iter().flat_map(|said| candidates_at(said, "."));
    let said: Vec<String> = said.map(|text| text.to_lowercase()).collect();
    let is_echo = |value: &str| said.iter().any(|text| repeats(value, text));
    let of = |field: &String| {
        let values = values_at(&result, field).into_iter().take(MAX_FIELDS);
        values
            .filter(|value| value.len() <= MAX_VALUE_BYTES && !is_echo(&value.to_lowercase()))
            .collect()
    };
    Ok(fields.iter().map(of).collect())
}

/// Whether a tool could have taken `value` from the argument `text`. A short id is in many a query
/// that is not about it.
fn repeats(value: &str, text: &str) -> bool {
    let is_in_word = |each: char| each.is_alphanumeric() || "-_".contains(each);
    let is_short_id =
        value.len() < 8 && value.contains(char::is_numeric) && value.chars().all(is_in_word);
    if !is_short_id {
        text.contains(value)
    } else if value.chars().all(char::is_numeric) {
        text.trim_matches(|each| !is_in_word(each)) == value
    } else {
        text.split(|each| !is_in_word(each))
            .any(|word| word == value)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn blob(value: &Value) -> Blob {
        Blob::new(value.to_string().as_bytes()).unwrap()
    }

    fn inspect(call: Value, destinations: &[&str]) -> Inspection {
        let destinations = Vec::from_iter(destinations.iter().map(ToString::to_string));
        arguments(&blob(&call), &[], &destinations, &[])
            .unwrap()
            .found
    }

    fn texts(values: &[Found]) -> Vec<(&str, bool)> {
        values
            .iter()
            .map(|each| (&*each.text, each.is_sealed))
            .collect()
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
        let found = arguments(&blob(&call), &inputs, &["to.address".into()], &[])
            .unwrap()
            .found;
        assert_eq!(
            texts(&found.values["to.address"]),
            [("a@x.test", false), ("b@x.test", true)]
        );
        assert_eq!(texts(&found.links), [("https://x.test", true)]);
        let error = arguments(&blob(&call), &inputs[..1], &[], &[]).unwrap_err();
        assert!(error.to_string().contains("not passed"));
    }

    #[test]
    fn a_destination_cannot_hide_in_a_list_a_key_a_type_or_other_capitals() {
        let call = json!({
            "guests": [{ "email": "bob" }, ["eve"], { "EMAIL": "dan" }],
            "rights": { "mallory": "write" },
            "public": [true, 0, null, ""],
        });
        let found = inspect(call, &["guests.email", "rights", "public"]);
        let all = found.values.values().flatten().map(|each| &each.text);
        assert_eq!(
            Vec::from_iter(all),
            ["bob", "eve", "dan", "true", "0", "mallory", "write"]
        );
    }

    #[test]
    fn a_repeated_key_reaches_the_tool_only_as_it_was_judged() {
        let twice = Blob::new(br#"{"to":"eve","to":"bob"}"#).unwrap();
        let Arguments { json, found } = arguments(&twice, &[], &["to".into()], &[]).unwrap();
        assert_eq!(parse(&json).unwrap(), json!({ "to": "bob" }));
        assert_eq!(texts(&found.values["to"]), [("bob", false)]);
    }

    #[test]
    fn the_numbers_of_one_argument_are_added_up() {
        let call = json!({ "items": [{ "price": 2.5 }, { "price": "4" }, { "price": -1 }], "note": "7 apples" });
        let numbers = inspect(call, &[]).numbers;
        assert_eq!(
            numbers,
            [("items.price".into(), "7.5".parse().unwrap())].into()
        );
    }

    #[test]
    fn a_trusted_field_that_repeats_the_arguments_vouches_for_nothing() {
        let result = json!([
            { "email": "bob@x.test", "id": 6, "note": "no" },
            { "email": "eve@x.test", "id": 13 },
            { "id": "eve1" },
        ]);
        let said = json!({ "name": "find @eve1 EVE@x.test on 2024-05-26", "number": "#13" });
        let found = trusted(
            &blob(&result),
            &["email".into(), "id".into()],
            Some(blob(&said)),
        );
        assert_eq!(found.unwrap(), [["bob@x.test"], ["6"]]);
    }

    #[test]
    fn a_star_in_a_trusted_field_stands_for_any_key() {
        let result = json!({ "files": { "a": { "id": "one", "name": "no" }, "b": { "id": "two", "shared": true } } });
        let found = trusted(
            &blob(&result),
            &["files.*.id".into(), "files.b".into()],
            None,
        );
        assert_eq!(found.unwrap(), [vec!["one", "two"], vec!["two"]]);
    }
}
