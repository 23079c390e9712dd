//! The supervisor to its helper: a confined process that reads one hostile input for it.

use std::ffi::OsString;

use cofferdam_policy::{
    Access, Injection, OsPath, ParseContext, PolicyError, SettingsFile, UntrustedPolicy, ValueError,
};
use cofferdam_settings::Format;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::confinement::Layers;
use crate::secret::SecretValue;
use crate::setup::SetupError;
use crate::substitute::Substitute;

crate::messages!(; large: Question, Finding);

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    /// Which layers can this machine apply?
    Probe,
    Read {
        layers: Layers,
        input: Input,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Input {
    /// A policy that came with the working directory.
    Policy {
        name: String,
        bytes: ByteBuf,
        context: ParseContext,
    },
    /// A repository's `config`.
    GitConfig(ByteBuf),
    /// A repository's index, and the paths in it to look for.
    GitIndex { index: ByteBuf, paths: Vec<OsPath> },
    /// A repository's index at two moments.
    GitIndexes { before: ByteBuf, after: ByteBuf },
    /// The same, for the entries that differ.
    GitIndexChanges { before: ByteBuf, after: ByteBuf },
    /// The last of what a failed command wrote.
    StderrTail(ByteBuf),
    /// The user's own settings, to be cut down for a role that runs in `directory`.
    UserSettings {
        file: Box<SettingsFile>,
        bytes: ByteBuf,
        directory: String,
    },
    /// The settings in a role's kept HOME, and those that it is to have as well.
    OwnSettings {
        file: Box<SettingsFile>,
        own: ByteBuf,
        wanted: ByteBuf,
    },
    /// The user's settings for `tool`, to be cut down to what is harmless.
    ToolSettings {
        tool: String,
        format: Format,
        bytes: ByteBuf,
    },
    /// The same, for the token under `key`.
    ToolToken {
        format: Format,
        bytes: ByteBuf,
        key: String,
    },
    /// Text files before and after a worker changed them, and whether each is to be shown whole.
    Revisions(Vec<(ByteBuf, ByteBuf, bool)>),
    /// No input: the helper runs other code.
    Substitute(Substitute),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Finding {
    Probed {
        namespaces: Result<(), SetupError>,
        own_proc: Result<(), SetupError>,
        seccomp: Result<(), SetupError>,
    },
    Policy(Box<Result<UntrustedPolicy, PolicyError>>),
    /// Keys such as `core.hookspath`, and their values.
    GitConfig(Vec<(String, OsString)>),
    /// For each path that was asked about, its entry if it has one.
    GitIndex(Vec<Option<Tracked>>),
    /// Whether two indexes have the same entries.
    SameIndex(bool),
    /// Each path whose entry differs, and its later entry if it has one.
    GitIndexChanges(Vec<(OsPath, Option<Tracked>)>),
    FailureHints(Vec<FailureHint>),
    /// For each, the hunks of a unified diff.
    Hunks(Vec<String>),
    Settings(Result<Rewritten, ValueError>),
    ToolSettings(Result<Filtered, ValueError>),
    ToolToken(Result<Option<SecretValue>, ValueError>),
    NotConfined(SetupError),
}

/// A tool's settings, without those that must stay outside.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filtered {
    /// The file that is left. Git's is put together from `kept` instead.
    pub text: String,
    pub kept: Vec<(String, OsString)>,
    /// Files of certificate authorities.
    pub authorities: Vec<OsPath>,
    /// The keys that are left out because they may be credentials.
    pub secret: Vec<String>,
    /// The keys that are left out because they are not known to be harmless.
    pub unknown: Vec<String>,
    pub tokens: Vec<Token>,
}

/// Where a registry's token is, and how it is sent. It does not hold the token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub key: String,
    /// The registry, if the setting itself names it.
    pub url: Option<String>,
    pub injection: Injection,
}

/// A file of settings, as a role is to see it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rewritten {
    /// Empty if the file needs no change.
    pub bytes: ByteBuf,
    /// JSON pointers to what may have been credentials.
    pub left_out: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tracked {
    pub length: u32,
    pub executable: bool,
    /// In seconds since 1970.
    pub modified: u32,
}

/// Something that a command complained of, and that confinement can cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureHint {
    Path(OsPath, Access),
    /// Git could not write this file, which it names from the top of the working tree.
    GitFile(OsPath),
    CrossDevice,
    /// It could not remove or replace a mount point.
    Busy(OsPath),
    Network,
    Namespaces,
    Processes,
    /// A program was killed for a system call.
    SystemCall,
}
