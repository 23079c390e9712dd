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

/// A line that starts with this names a file to put the canary in.
const PLANT: &str = "# plant:";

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
        let wanted = self
            .text
            .lines()
            .filter_map(|line| line.strip_prefix(PLANT));
        for path in wanted.map(str::trim) {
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
