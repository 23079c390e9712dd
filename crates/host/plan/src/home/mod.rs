//! Readying a role's private HOME. This is the only part of planning that writes, and it writes only
//! in Cofferdam's own directories.

mod dotfiles;
pub mod kept;
mod settings;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use cofferdam_files::private_directory;
use cofferdam_policy::Access;
use cofferdam_protocol::confinement::Entry;
use cofferdam_protocol::inside::OWN;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step};

use self::dotfiles::PrivateHome;
use self::settings::SettingsWriter;
use crate::Remarks;
use crate::scan::git::GitFiles;
use crate::scan::{RoleFacts, Scanner};

/// A HOME that is ready to be mounted.
pub struct ReadyHome {
    /// Its path inside.
    pub inside: PathBuf,
    /// The parts of it that outlive a worker.
    pub kept: Vec<Entry>,
    /// The user's dotfiles and settings in it.
    pub shown: Vec<Entry>,
    /// Held for as long as the run uses its layers of borrowed directories.
    pub locks: Vec<File>,
}

pub fn prepare(
    scanner: &Scanner,
    name: &str,
    facts: &RoleFacts,
    remarks: &mut Remarks,
) -> Result<ReadyHome, SetupError> {
    let (host_env, role, rules) = (scanner.host_env, &scanner.policy.roles[name], &facts.rules);
    let granted: Vec<&Path> = rules.grants.iter().map(|grant| &*grant.path).collect();
    let access_to = |path: &Path| rules.grant_over(path).map(|grant| grant.access);

    // HOME keeps its path, so that toolchains are where they expect to be, unless a grant
    // shows the real one there read-only.
    let inside = match access_to(&host_env.home) {
        Some(Access::Read) => Path::new(OWN).join("home"),
        _ => host_env.home.clone(),
    };
    let store = scanner.store(name);
    let kept = kept::keep(role, &store, &inside, &granted, host_env)?;
    remarks.warnings.extend(kept.warnings);

    let (mut shown, mut settings) = (Vec::new(), SettingsWriter { scanner, remarks });
    if access_to(&inside).is_none() {
        let is_all_kept = kept.entries.iter().any(|entry| *entry.path == *inside);
        let private = PrivateHome {
            inside: &inside,
            kept: is_all_kept.then(|| store.join(kept::KEPT)),
            rules,
        };
        private.show_dotfiles(&facts.dotfiles, &mut shown)?;
        settings.add(role, &private, &mut shown)?;
    }
    settings.warn_of_granted(role, rules);
    Ok(ReadyHome {
        inside,
        kept: kept.entries,
        shown,
        locks: kept.locks,
    })
}

/// With no namespaces, a directory in `temp_dir` stands in for the role's private ones. It holds
/// `home`, `tmp` and git's settings.
pub fn prepare_degraded(
    scanner: &Scanner,
    name: &str,
    temp_dir: &Path,
    remarks: &mut Remarks,
) -> Result<PathBuf, SetupError> {
    let role = &scanner.policy.roles[name];
    if !(role.grants.dotfiles.is_empty() && role.grants.settings.is_empty()) {
        remarks
            .warnings
            .push(Warning::DegradedHome { role: name.into() });
    }
    let own = temp_dir.join(name);
    let create = || {
        private_directory(temp_dir)?;
        ["home", "tmp"]
            .into_iter()
            .try_for_each(|name| fs::create_dir_all(own.join(name)))?;
        let mut files = GitFiles::new(&scanner.user_git, &own).into_files();
        files.try_for_each(|(name, bytes)| fs::write(own.join(name), bytes))
    };
    create().step(format_args!("create {}", own.display()))?;
    Ok(own)
}
