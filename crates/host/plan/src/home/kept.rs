//! A role's private HOME, and the parts of it that are kept from run to run.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use cofferdam_files::tree::remove_tree;
use cofferdam_files::{is_within, resolve, short_name};
use cofferdam_policy::{Access, Home, Role};
use cofferdam_protocol::confinement::{Content, Entry, Overlay};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_settings::tools;
use cofferdam_state::HostEnv;

use crate::entry;

/// Where a whole kept HOME is, in a role's store.
pub const KEPT: &str = "home";

/// The most runs of one project and role that can borrow a directory at once.
const MAX_BORROWERS: usize = 256;

/// The mounts that make parts of a HOME outlive a worker.
#[derive(Debug, Default)]
pub struct KeptMounts {
    pub entries: Vec<Entry>,
    /// Held for as long as the run uses its layers of borrowed directories.
    pub locks: Vec<File>,
    pub warnings: Vec<Warning>,
}

/// Whether an overlay can keep its changes in `directory`.
pub fn can_hold_layers(directory: &Path) -> bool {
    use nix::sys::statfs::{NFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, statfs};
    !statfs(directory).is_ok_and(|status| {
        [OVERLAYFS_SUPER_MAGIC, NFS_SUPER_MAGIC].contains(&status.filesystem_type())
    })
}

/// `home` is the HOME inside. Nothing is mounted within `granted`, where the host's own files show.
pub fn keep(
    role: &Role,
    store: &Path,
    home: &Path,
    granted: &[&Path],
    host_env: &HostEnv,
) -> Result<KeptMounts, SetupError> {
    let mut kept = KeptMounts::default();
    let mut places: Vec<(PathBuf, String)> = match role
        .grants
        .home
        .as_ref()
        .map_or(Home::Fresh, |home| home.value)
    {
        Home::Fresh => Vec::new(),
        Home::Caches => tools()
            .values()
            .flat_map(|tool| &tool.caches)
            .map(|cache| {
                (
                    home.join(cache),
                    format!("cache-{}", cache.replace('/', "-")),
                )
            })
            .collect(),
        Home::Kept => vec![(home.into(), KEPT.into())],
    };
    for borrowed in &role.grants.borrow {
        let named = host_env.anchor(borrowed);
        let Some(lower) = resolve(&named)
            .ok()
            .filter(|lower| lower.path.is_dir() && !is_within(&named, granted))
        else {
            continue;
        };
        let path = named
            .strip_prefix(&host_env.home)
            .map_or(named.clone(), |rest| home.join(rest));
        if kept.entries.iter().any(|entry| *entry.path == *path) {
            continue;
        }
        places.retain(|(place, _)| *place != path);
        if !can_hold_layers(&host_env.state) {
            kept.warnings
                .push(Warning::BorrowedNotKept(borrowed.value.clone()));
            kept.entries
                .push(entry(path, Content::BorrowedForRun(lower.path.into())));
            continue;
        }
        let layers = store.join(format!("borrowed-{}", short_name(&named)));
        let (layer, lock) = claim_layer(&layers).step(format_args!(
            "borrow {} ({})",
            borrowed.value, borrowed.source
        ))?;
        let content = Content::Borrowed(Overlay {
            lower: lower.path.into(),
            upper: layer.join("upper").into(),
            work: layer.join("work").into(),
        });
        kept.entries.push(entry(path, content));
        kept.locks.push(lock);
    }
    for (path, name) in places
        .into_iter()
        .filter(|(path, _)| !is_within(path, granted))
    {
        let source = store.join(name);
        if !source.is_dir() {
            fs::create_dir_all(&source).step(format_args!("create {}", source.display()))?;
        }
        kept.entries.push(entry(
            path,
            Content::Host {
                source: source.into(),
                access: Access::Write,
            },
        ));
    }
    Ok(kept)
}

/// Two overlays must not share an upper layer, so a run takes the first that no other is using.
fn claim_layer(layers: &Path) -> io::Result<(PathBuf, File)> {
    for layer in (0..MAX_BORROWERS).map(|number| layers.join(number.to_string())) {
        fs::create_dir_all(layer.join("upper"))?;
        let lock = File::open(&layer)?;
        if lock.try_lock().is_ok() {
            remove_tree(&layer.join("work"));
            fs::create_dir(layer.join("work"))?;
            return Ok((layer, lock));
        }
    }
    Err(io::Error::other(format!(
        "{MAX_BORROWERS} runs are borrowing it already"
    )))
}
