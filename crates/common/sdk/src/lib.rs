//! The JSON protocol between the executable and the SDKs, which `docs/reference/sdk-protocol.md` describes.
//!
//! The SDKs' types are generated from [`schema`], so the comments here are theirs too. Within a
//! version, a method, a result's field or an optional parameter may be added, and nothing may change.
//!
//! Not public API: depend on `cofferdam`.

// A field is documented where its name does not say it all.
#![allow(missing_docs)]

mod failure;
pub mod lines;
pub mod sandbox;
pub mod session;
pub mod start;

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

pub use crate::failure::{Denial, Failure, FailureKind};

pub const VERSION: u32 = 1;

/// The JSON Schema of every method's parameters and result.
pub fn schema() -> Value {
    let mut generator = SchemaSettings::draft07().into_generator();
    macro_rules! define {
        ($($kind:ty),*) => { $(generator.subschema_for::<$kind>();)* };
    }
    use {sandbox::*, session::*, start::*};
    define!(Start, Started, WrittenPolicy, Failure, lines::Cancel);
    define!(
        Open, Opened, InSession, Tools, Check, Checked, Call, Returned, Review, Answer
    );
    define!(
        UseSealed,
        Extract,
        NoteRead,
        Label,
        GetEvents,
        Events,
        StoreHistory
    );
    define!(Run, Ran, Spawn, Spawned, InProcess, Output, Write, Kill);
    define!(ReadFile, Content, WriteFile, AtPath, FileInfo, Listing);
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Protocol",
        "description": format!("Version {VERSION} of the protocol of Cofferdam's SDKs."),
        "definitions": generator.take_definitions(true),
    })
}

/// `table` as the text of a policy or an intent, so that the one parser of each reads it.
pub fn as_toml(mut table: serde_json::Map<String, Value>) -> Result<String, Failure> {
    table.insert("version".into(), 1.into());
    toml::to_string(&table).map_err(|error| {
        Failure::invalid(format!(
            "it cannot be written in TOML, which has no null: {error}"
        ))
    })
}
