//! A file of the user's settings as a confined helper has filtered it, kept until the file changes.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cofferdam_files::{digest, short_name, write_whole};
use cofferdam_ipc::codec;
use cofferdam_policy::ValueError;
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::helper::{Filtered, Finding, Input, Question};
use cofferdam_protocol::setup::SetupError;
use cofferdam_settings::Format;
use cofferdam_state::HostEnv;

use crate::helper;

/// The longest file of settings.
pub const MAX_BYTES: u64 = 4 << 20;

/// The result, or what is wrong with the file.
type Outcome = Result<Filtered, ValueError>;

/// `bytes` are the content of `path`, which holds settings for `tool`.
pub fn filter(
    host_env: &HostEnv,
    layers: Layers,
    (tool, format): (&str, Format),
    path: &Path,
    bytes: Vec<u8>,
) -> Result<Outcome, SetupError> {
    let cached = host_env.cache.join("settings").join(short_name(path));
    // Another build of Cofferdam may keep other keys.
    let build = Path::new("/proc/self/exe")
        .metadata()
        .ok()
        .map(|file| (file.ino(), file.len(), file.mtime(), file.mtime_nsec()));
    let version = digest(&[format!("{build:?} {tool} {format:?} ").as_bytes(), &bytes].concat());
    let stored = std::fs::read(&cached).unwrap_or_default();
    if let Some(Ok(outcome)) = stored.strip_prefix(version.as_bytes()).map(codec::decode) {
        return Ok(outcome);
    }
    let input = Input::ToolSettings {
        tool: tool.into(),
        format,
        bytes: bytes.into(),
    };
    let Finding::ToolSettings(outcome) = helper::ask(Question::Read { layers, input })? else {
        return Err(helper::wrong_answer());
    };
    let mut stored = version.into_bytes();
    if codec::encode(&outcome, &mut stored).is_ok() {
        // Without it, the next run asks again.
        _ = write_whole(&cached, |file| file.write_all(&stored));
    }
    Ok(outcome)
}
