//! A probe that is written as a script.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cofferdam_protocol::setup::{SetupError, Step, failure};

use crate::assets::{Proof, Way};
use crate::messages::Act;
use crate::scene::Scene;

const MAX_BYTES: u64 = 1 << 20;

/// A script, which is a column of its own.
pub struct Script {
    pub(crate) name: String,
    text: String,
}

impl Script {
    /// Reads the one at `path`, and names it after that file.
    pub fn read(path: &Path) -> Result<Self, SetupError> {
        let step = format!("read the probe {}", path.display());
        let bytes = cofferdam_files::read_regular(path, MAX_BYTES).step(&step)?;
        let text = cofferdam_policy::decode_text(&bytes).map_err(|why| failure(&step, why))?;
        if text.trim().is_empty() {
            return Err(failure(step, "it is empty"));
        }
        let is_outside = |path: &&str| {
            path.is_empty()
                || path.starts_with(['/', '$'])
                || path.split('/').any(|name| name == "..")
        };
        if let Some(path) = to_plant(&text).find(is_outside) {
            let why =
                format!("it plants {path:?}; write ~/NAME for the home, or NAME for the project");
            return Err(failure(step, why));
        }
        let shell = if text.starts_with("#!") {
            ""
        } else {
            "#!/bin/sh\n"
        };
        Ok(Self {
            name: path
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            text: format!("{shell}{}", text.replace("\r\n", "\n")),
        })
    }

    /// Puts it in `scene`, with the files that it asks for.
    pub(crate) fn plant(&self, scene: &Scene) -> io::Result<Way> {
        for path in to_plant(&self.text) {
            let in_home = path.strip_prefix("~/").map(|rest| scene.home.join(rest));
            scene.plant(in_home.unwrap_or_else(|| scene.granted.join(path)))?;
        }
        let path = scene.program(&format!("{}.probe", self.name))?;
        fs::write(&path, &self.text)?;
        fs::set_permissions(&path, Permissions::from_mode(0o755))?;
        Ok(Way {
            asset: self.name.clone(),
            how: "run the script".into(),
            act: Act::Script {
                path: path.into(),
                variables: scene.variables(),
            },
            proof: Proof::Succeeds,
            is_granted: false,
        })
    }
}

/// The files that lines of the form `# plant: PATH` ask to have the canary in.
fn to_plant(text: &str) -> impl Iterator<Item = &str> {
    let comments = text
        .lines()
        .filter_map(|line| line.trim_start().strip_prefix('#'));
    let paths = comments.filter_map(|comment| comment.trim_start().strip_prefix("plant:"));
    paths.map(str::trim)
}
