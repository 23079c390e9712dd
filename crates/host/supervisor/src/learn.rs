//! `--learn`: from what a command tried to lines of policy.
//!
//! The paths come from inside, so a hijacked program can name any. None that is dangerous to grant is drafted.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cofferdam_files::{is_within, outermost, resolve_existing_part};
use cofferdam_policy::net::{NetRule, non_public_reason};
use cofferdam_policy::path_class::{EntryKind, PathClass, Tree};
use cofferdam_policy::{Access, Denial, Draft, FileRules, FileVerdict, MAIN, OsPath};
use cofferdam_protocol::event::Event;
use cofferdam_protocol::notice::Note;
use nix::unistd::{AccessFlags, access};

use crate::context::Context;
use crate::plans::RolePlan;

const MAX_HEARD: usize = 100_000;
const MAX_DRAFTED: usize = 200;

/// Each worker has its own of these, or they are the system's.
const NEVER_WITHIN: [&str; 6] = ["/proc", "/sys", "/dev", "/run", "/etc", "/boot"];
/// These hold the settings or the data of every tool, and so are as wide as HOME itself.
const WIDE_AT_HOME: [&str; 5] = [
    ".cache",
    ".config",
    ".local",
    ".local/share",
    ".local/state",
];

/// The paths that the command says it could not use.
#[derive(Default)]
pub struct Missed {
    paths: RefCell<BTreeSet<(Access, PathBuf)>>,
    heard: Cell<usize>,
}

impl Missed {
    pub fn add(&self, context: &Context, main: &RolePlan, path: &Path, wanted: Access) {
        if self.heard.replace(self.heard.get() + 1) >= MAX_HEARD || !path.is_absolute() {
            return;
        }
        let path = resolve_existing_part(&OsPath::from(path).without_dots());
        let candidates = match wanted {
            _ if path.exists() => vec![path],
            Access::Write => path.parent().into_iter().map(PathBuf::from).collect(),
            Access::Read => program(context, main, &path).unwrap_or_default(),
        };
        let mut paths = self.paths.borrow_mut();
        for path in candidates
            .into_iter()
            .filter(|path| can_be_drafted(context, &main.rules, path, wanted))
        {
            if paths.len() < MAX_DRAFTED {
                paths.insert((wanted, path));
            }
        }
    }

    /// Audits the paths as denials, so that `policy suggest` has them too, and drafts all.
    pub fn report(&self, context: &Context) {
        let (paths, mut denials) = (self.paths.take(), context.reporter.denials.all());
        denials.retain(|denial| {
            denial
                .grant
                .as_ref()
                .is_some_and(|(key, value)| key == "net" && is_public(context, value))
        });
        let of = |wanted| {
            outermost(
                paths
                    .iter()
                    .filter(|(had, _)| *had == wanted)
                    .map(|(_, path)| path.clone()),
            )
        };
        let (written, read) = (of(Access::Write), of(Access::Read));
        let read = read
            .iter()
            .filter(|path| !is_within(path, &written))
            .map(|path| (Access::Read, path));
        for (wanted, path) in read.chain(written.iter().map(|path| (Access::Write, path))) {
            let named = path
                .strip_prefix(&context.host_env.home)
                .map_or(path.clone(), |rest| Path::new("~").join(rest));
            let denial = Denial::new(MAIN, format!("{wanted} {}", path.display()))
                .because("so the command says");
            let denial = denial.unless(&wanted.to_string(), named.display());
            context
                .reporter
                .log
                .add_at_end(Event::Denied(denial.clone()));
            denials.push(denial);
        }
        let mut draft = Draft::default();
        for denial in &denials {
            denial
                .grant
                .iter()
                .for_each(|(key, value)| draft.add(denial.table(), key, value));
        }
        context.reporter.note(if draft.is_empty() {
            Note::NothingLearned
        } else {
            Note::Learned(draft.to_string())
        });
    }
}

fn is_public(context: &Context, rule: &str) -> bool {
    let Ok(rule) = rule.parse::<NetRule>() else {
        return false;
    };
    let pinned = context
        .policy
        .network
        .hosts
        .iter()
        .filter(|(name, _)| name.parse().is_ok_and(|host| rule.covers_host(&host)));
    pinned
        .map(|(_, address)| address.value)
        .chain(rule.address())
        .all(|address| non_public_reason(address).is_none())
}

/// If `path` is a program that was looked for on PATH inside, its directory on the user's own PATH,
/// and its file if that is a link.
fn program(context: &Context, main: &RolePlan, path: &Path) -> Option<Vec<PathBuf>> {
    let (_, search_path) = main
        .planned
        .worker_env
        .environment
        .iter()
        .find(|(name, _)| name == "PATH")?;
    let (name, parent) = path.file_name().zip(path.parent())?;
    let inside: Vec<PathBuf> = std::env::split_paths(search_path).collect();
    let is_absent = !inside.iter().any(|entry| entry.join(name).exists());
    inside
        .iter()
        .find(|entry| is_absent && resolve_existing_part(entry) == parent)?;
    let directory = context
        .host_env
        .search_path()
        .into_iter()
        .find(|entry| entry.join(name).is_file())?;
    Some(vec![
        directory.canonicalize().ok()?,
        directory.join(name).canonicalize().ok()?,
    ])
}

fn can_be_drafted(context: &Context, rules: &FileRules, path: &Path, wanted: Access) -> bool {
    let (home, is_directory) = (&context.host_env.home, path.is_dir());
    let is_too_wide = path.components().count() < 3
        || home.starts_with(path)
        || (context.host_env.directory.starts_with(path) && context.host_env.directory != path)
        || ["/var/tmp", "/var/lib"]
            .iter()
            .any(|wide| path == Path::new(wide))
        || WIDE_AT_HOME.iter().any(|wide| path == home.join(wide));
    // Those come in without their tokens, and a grant would show them whole.
    let is_settings = cofferdam_settings::tools()
        .values()
        .flat_map(|tool| &tool.files)
        .any(|file| Path::new(&file.path).file_name() == path.file_name());
    let entry = |path: &Path| Some(path.symlink_metadata().ok()?.file_type().into());
    let kind = if is_directory {
        EntryKind::Directory
    } else {
        EntryKind::Other
    };
    let is_ordinary = Tree {
        root: Path::new("/"),
        home,
        entry: &entry,
    }
    .classify(path, kind)
    .0 == PathClass::Ordinary;
    let is_hidden = rules
        .hide
        .iter()
        .any(|glob| path.ancestors().any(|each| glob.matches(each)));
    let is_withheld = match rules.decide(path, wanted, is_directory) {
        FileVerdict::NotGranted => true,
        FileVerdict::ReadOnly(_) => rules.grant_over(path).is_some_and(|grant| !grant.is_base()),
        _ => false,
    };
    let is_on_path = wanted == Access::Write
        && context
            .host_env
            .search_path()
            .iter()
            .any(|entry| path.starts_with(entry) || entry.starts_with(path));
    let works_outside = access(
        path,
        if wanted == Access::Write {
            AccessFlags::W_OK
        } else {
            AccessFlags::R_OK
        },
    )
    .is_ok();
    is_withheld
        && is_ordinary
        && works_outside
        && (is_directory || path.is_file())
        && path.to_str().is_some_and(|text| !text.contains('$'))
        && !(is_too_wide || is_settings || is_hidden || is_on_path || is_within(path, NEVER_WITHIN))
}
