//! What the user has approved for good in one directory. Each is a small policy, kept where no
//! worker can reach it.

use std::path::PathBuf;
use std::{fs, io};

use cofferdam_files::short_name;
use cofferdam_policy::{Policy, Sourced};

use crate::HostEnv;

/// One directory's approvals.
pub struct Approvals(PathBuf);

impl Approvals {
    /// Those of the working directory.
    pub fn of(host_env: &HostEnv) -> Self {
        Self(
            host_env
                .state
                .join("approved")
                .join(short_name(&host_env.directory)),
        )
    }

    /// Stores an approval of `scope`.
    pub fn add(&self, id: &str, scope: &str) -> io::Result<()> {
        let escape = |each: char| match each.is_control() || "\"\\".contains(each) {
            true => format!("\\u{:04x}", each as u32),
            false => each.into(),
        };
        let scope: String = scope.chars().map(escape).collect();
        let policy = format!("version = 1\n\n[flow]\napproved = [\"{scope}\"]\n");
        crate::records::store(&self.0, &format!("{id}.toml"), policy.as_bytes())
    }

    /// Each one's id, and what it covers.
    pub fn all(&self) -> io::Result<Vec<(String, Sourced<String>)>> {
        let mut all = Vec::new();
        for (name, bytes) in crate::records::stored(&self.0)? {
            let Some(id) = name.strip_suffix(".toml") else {
                continue;
            };
            let policy = Policy::parse(&self.0.join(&name).to_string_lossy(), &bytes);
            let scopes = policy
                .map_err(|error| io::Error::other(error.to_string()))?
                .flow
                .approved;
            all.extend(scopes.into_iter().map(|scope| (id.into(), scope)));
        }
        Ok(all)
    }

    /// Removes `id`, and says whether it was there.
    pub fn remove(&self, id: &str) -> bool {
        !id.contains('/') && fs::remove_file(self.0.join(format!("{id}.toml"))).is_ok()
    }
}
