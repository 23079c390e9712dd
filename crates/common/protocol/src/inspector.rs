//! Broker to inspector, and back. The inspector reads JSON so that the broker never has to. It may
//! ask nothing, and no other worker can reach it.

use cofferdam_flow::Inspection;
use cofferdam_ipc::Blob;
use serde::{Deserialize, Serialize};

use crate::refusal::WorkerError;
use crate::worker::{Answer, Handle};

crate::messages!(; large: InspectorCommand, Inspected<Arguments>, Inspected<Vec<Vec<String>>>, Inspected<String>);

/// In arguments, an object with only this key stands for the sealed value with that handle.
pub const SEALED_KEY: &str = "$sealed";

#[derive(Debug, Serialize, Deserialize)]
pub enum InspectorCommand {
    /// Put `inputs` in their places, and find the values of `destinations` and `others`, and any link.
    Arguments {
        json: Blob,
        inputs: Vec<(Handle, Blob)>,
        destinations: Vec<String>,
        others: Vec<String>,
        reply_to: Answer<Inspected<Arguments>>,
    },
    /// Find the values of each of `fields` in a result, but for any that merely repeat `arguments`.
    Fields {
        json: Blob,
        fields: Vec<String>,
        arguments: Option<Blob>,
        reply_to: Answer<Inspected<Vec<Vec<String>>>>,
    },
    /// Spell a value out for a person.
    Text {
        json: Blob,
        reply_to: Answer<Inspected<String>>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Inspected<T>(pub Result<T, WorkerError>);

#[derive(Debug, Serialize, Deserialize)]
pub struct Arguments {
    /// Written afresh, so that the tool and the reviewer cannot read it in two ways.
    pub json: Blob,
    pub found: Inspection,
}
