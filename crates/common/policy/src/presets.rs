//! The policies that are built into the executable.

use crate::parse::nearest;
use crate::source::PRESET_PREFIX;
use crate::{Policy, ValueError};

macro_rules! presets {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../presets/", $name, ".toml")))),*]
    };
}

/// Each preset's name and text.
pub const PRESETS: &[(&str, &str)] = presets![
    "default",
    "read-only",
    "rust",
    "node",
    "python",
    "registries",
    "git-sign",
    "git-ssh",
    "github",
    "claude-code",
    "codex",
    "gemini-cli",
    "opencode"
];

impl Policy {
    /// The preset called `name`.
    pub fn preset(name: &str) -> Result<Self, ValueError> {
        let names = || PRESETS.iter().map(|(name, _)| *name);
        let Some((name, text)) = PRESETS
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
        else {
            let (nearest, all) = (
                nearest(name, names()).unwrap_or_default(),
                names().collect::<Vec<_>>().join(", "),
            );
            return Err(format!(
                "there is no preset {name:?}; the nearest is {nearest:?}, of: {all}"
            )
            .into());
        };
        Self::parse(&format!("{PRESET_PREFIX}{name}"), text.as_bytes())
            .map_err(|error| error.to_string().into())
    }
}
