//! Readying a role's private HOME. This is the only part of planning that writes, and it writes only
//! in Cofferdam's own directories.

mod dotfiles;
pub mod kept;
mod settings;
mod tools;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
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
    /// What tools expect to find, wherever nothing else is.
    pub beside: Vec<Entry>,
    /// Where it is on the host, if all of it is kept.
    pub on_host: Option<PathBuf>,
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
    cofferdam_state::homes::label(&scanner.host_env.state, &scanner.home_project());

    let (mut shown, mut settings) = (Vec::new(), SettingsWriter { scanner, remarks });
    let is_all_kept = kept.entries.iter().any(|entry| *entry.path == *inside);
    let private = PrivateHome {
        inside: &inside,
        kept: is_all_kept.then(|| store.join(kept::KEPT)),
        rules,
    };
    if access_to(&inside).is_none() {
        private.show_dotfiles(&facts.dotfiles, &mut shown)?;
        settings.add(role, &private, &mut shown)?;
    }
    let mut beside = Vec::new();
    if role.has_tool_settings() {
        private.show_tool_settings(&scanner.settings, &mut beside)?;
    }
    private.mark_worktrees(&facts.masks.unseen_worktrees, &mut beside)?;
    // A part of HOME that is borrowed, or is a cache, is mounted over whatever would be put there.
    let is_covered = |path: &Path| {
        kept.entries
            .iter()
            .chain(&shown)
            .any(|mount| *mount.path != *inside && path.starts_with(&mount.path))
    };
    beside.retain(|entry| !is_covered(&entry.path));
    let on_host = private.kept;
    settings.warn_of_granted(role, rules);
    Ok(ReadyHome {
        inside,
        kept: kept.entries,
        shown,
        beside,
        on_host,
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
    let is_first_time = !own.exists();
    let create = || {
        private_directory(temp_dir)?;
        ["home", "tmp"]
            .into_iter()
            .try_for_each(|name| fs::create_dir_all(own.join(name)))?;
        for (name, bytes, is_program) in GitFiles::new(&scanner.user_git, role, &own).into_files() {
            fs::write(own.join(&name), bytes)?;
            fs::set_permissions(
                own.join(name),
                Permissions::from_mode(if is_program { 0o700 } else { 0o600 }),
            )?;
        }
        for (place, text) in scanner
            .settings
            .in_home
            .iter()
            .filter(|_| role.has_tool_settings())
        {
            // Only once, since a worker may have put a link there by the time that roles are planned again.
            if let Some(text) = text.as_ref().filter(|_| is_first_time) {
                let path = own.join("home").join(place);
                fs::create_dir_all(path.with_file_name(""))?;
                fs::write(path, text)?;
            }
        }
        io::Result::Ok(())
    };
    create().step(format_args!("create {}", own.display()))?;
    Ok(own)
}
