//! The methods of the service `sandbox`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Denial;

/// The most of a file, or of each of a command's outputs, that one reply has.
pub const MAX_DATA_BYTES: u64 = 128 << 20;

#[derive(Debug, Deserialize)]
#[serde(tag = "method", content = "params", rename_all = "snake_case")]
pub enum Request {
    Run(Run),
    Spawn(Spawn),
    Read(InProcess),
    Write(Write),
    Kill(Kill),
    ReadFile(ReadFile),
    WriteFile(WriteFile),
    Stat(AtPath),
    List(AtPath),
    MakeDirectory(AtPath),
    Remove(AtPath),
}

/// Bytes, which are written in Base64.
#[derive(Debug, Default)]
pub struct Data(pub Vec<u8>);

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        BASE64_STANDARD
            .decode(text)
            .map(Self)
            .map_err(de::Error::custom)
    }
}

impl JsonSchema for Data {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Data".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

/// A command to start.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spawn {
    /// The program and its arguments.
    pub command: Vec<String>,
    pub cwd: Option<String>,
    /// Variables to add.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// After this many seconds, its process group is killed.
    pub timeout: Option<f64>,
}

/// A command to run to its end.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub spawn: Spawn,
    /// All of its standard input, in Base64.
    pub input: Option<Data>,
    /// How many bytes to keep of the end of each output. The default is 16 MiB.
    pub max_output: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Ran {
    pub exit: Exit,
    /// In Base64.
    pub stdout: Data,
    /// In Base64.
    pub stderr: Data,
    /// The start of an output was left out.
    pub truncated: bool,
}

/// How a command ended.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Exit {
    /// As a shell would report it, or 124 after a time-out.
    pub code: u8,
    pub timed_out: bool,
    /// What the sandbox was denied while it ran.
    pub denials: Vec<Denial>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Spawned {
    pub process: u64,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InProcess {
    pub process: u64,
}

/// The next piece of one output, or at last the exit.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Output {
    /// In Base64.
    pub stdout: Data,
    /// In Base64.
    pub stderr: Data,
    pub exit: Option<Exit>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Write {
    pub process: u64,
    /// In Base64. Without it, standard input is closed.
    pub data: Option<Data>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Kill {
    pub process: u64,
    /// For its whole process group.
    pub signal: i32,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadFile {
    pub path: String,
    /// A longer file is the error `EFBIG`. The default, and the most, is 128 MiB.
    pub max_size: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Content {
    /// In Base64.
    pub data: Data,
}

/// Its directory is made if need be.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteFile {
    pub path: String,
    /// In Base64.
    pub data: Data,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AtPath {
    pub path: String,
}

/// A file, or what a link leads to.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FileInfo {
    pub name: String,
    pub kind: FileKind,
    pub is_link: bool,
    pub size: u64,
    /// In seconds since 1970.
    pub modified: f64,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Directory,
    Other,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Listing {
    pub entries: Vec<FileInfo>,
}
