//! Everything that a run tells the user besides its decisions, and the words for each.

use std::fmt;

use cofferdam_policy::units::show_size;
use cofferdam_policy::{Access, Denial, Limit, OsPath, Source, shell_word};
use serde::{Deserialize, Serialize};

use crate::capacity::Capacity;
use crate::setup::SetupError;
use crate::text::{one_line, shortened, shown_path};

/// What to do when the system has no certificate authorities.
pub const BUNDLE_CURE: &str =
    "install the package ca-certificates, or name a PEM file in SSL_CERT_FILE or network.roots";

/// What to do when the state directory cannot hold an overlay's changes.
pub const LAYERS_CURE: &str = "Cofferdam's state directory is on overlayfs or a network filesystem, as HOME is in a container; \
    set XDG_STATE_HOME to a directory on a volume or a local disk";

/// Something that the user may need to act on. Each is shown, and written in the audit log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Warning {
    // The policy and the machine.
    #[error(
        "{file} {}, so it may only narrow the default{}\n  to use all of it: read it, then run `cofferdam policy trust`",
        if *has_changed { "has changed since it was trusted" } else { "is not trusted" },
        ignored.iter().map(|source| format!("\n  ignored: {source}")).collect::<String>()
    )]
    UntrustedPolicy {
        file: String,
        has_changed: bool,
        ignored: Vec<Source>,
    },
    #[error("degraded: {0}")]
    Degraded(String),
    #[error("degraded: role {role:?} has none of its dotfiles or settings in HOME")]
    DegradedHome { role: String },
    #[error("no certificate authorities were found, so TLS will fail\n  to cure it: {BUNDLE_CURE}")]
    NoAuthorities,
    #[error(
        "the virtual machine is emulated, since {why}; emulation is slow, and QEMU does not count it as a security boundary"
    )]
    Emulated { why: String },

    // Grants.
    #[error(
        "the working directory is not granted, so nothing written there is kept; --write . grants it"
    )]
    DirectoryNotGranted,
    #[error(
        "{} is an SQLite database, and its journal beside it is not granted, so changes can be missed or lost\n  \
         to cure it: grant its directory",
        shown_path(.0)
    )]
    DatabaseWithoutJournal(OsPath),
    #[error("{0} hides nothing: no granted path matches it")]
    HidesNothing(Source),
    #[error("{grant} follows the link {link} to {target}")]
    FollowsLink {
        grant: Source,
        link: OsPath,
        target: OsPath,
    },
    #[error(
        "ignored: {grant} may not {access} {path}, which is {}\n  only a flag or a trusted policy can uncover it",
        if *is_hidden { "hidden" } else { "protected" }
    )]
    NotUncovered {
        grant: Source,
        access: Access,
        path: OsPath,
        is_hidden: bool,
    },
    #[error("{} lies too deep to be searched for secrets, so it is hidden", shown_path(.0))]
    TooDeep(OsPath),

    #[error(
        "git needs {}, which is not granted\n  to allow it: --{access} {}",
        shown_path(path),
        one_line(&shell_word(&path.to_string()))
    )]
    GitDirectoryNotGranted { path: OsPath, access: Access },

    // The private HOME.
    #[error("what is added to {0} is not kept after this run: {LAYERS_CURE}")]
    BorrowedNotKept(OsPath),
    #[error("{path} is not shown inside ({named_by}): {why}")]
    DotfileNotShown {
        path: OsPath,
        named_by: Source,
        why: String,
    },
    #[error("your {file} is not used inside: {why}")]
    SettingsNotUsed { file: String, why: String },
    #[error("{grant} shows your {file} as it is, with any credentials in it; --hide hides it")]
    SettingsGranted { file: String, grant: Source },
    #[error("{path} was left as it is: {why}")]
    SettingsNotMerged { path: OsPath, why: String },
    #[error("git inside does not have your file {path}: {why}")]
    GitFileNotUsed { path: OsPath, why: String },

    #[error("the certificate authorities in {path} are not trusted inside: {why}")]
    AuthoritiesNotUsed { path: OsPath, why: String },
    #[error("{named_by} allows no login to {to}: {why}")]
    NoLogin {
        named_by: Source,
        to: String,
        why: String,
    },

    // During the run.
    #[error("the secret {name:?} has expired or was refused, and was not renewed: {why}")]
    NotRenewed { name: String, why: String },
    #[error("your ssh-agent cannot sign for this run: {why}")]
    NotSigned { why: String },
    #[error("`cofferdam review` cannot reach this run: {why}")]
    NoReviewSocket { why: String },
    #[error("role {role:?} has lost its network: its gateway {how}")]
    NetworkLost { role: String, how: String },
    #[error("{0}")]
    TunnelFailed(String),
    #[error("some of the output of role {role:?} was lost: {why}")]
    OutputLost { role: String, why: String },
    #[error("role {role:?} has reached {limit}")]
    AtCapacity { role: String, limit: Capacity },
    #[error("role {role:?} is denied so often that some denials are only counted in the audit log")]
    DenialsFlood { role: String },
    #[error("{count} further requests of role {role:?} were denied")]
    DenialsCounted { role: String, count: u64 },
    #[error("{tool} is left out: {why}")]
    ToolLeftOut { tool: String, why: String },
    #[error(
        "the labels of the session {0:?} are missing or damaged, so it is taken to be untrusted and private"
    )]
    LabelsLost(String),
    #[error(
        "the session {session:?} has read untrusted content, so its intent cannot grow, and it keeps only the allowances that are exactly as they were{}",
        left_out.iter().map(|allowance| format!("\n  left out: {}", one_line(allowance))).collect::<String>()
    )]
    IntentNotWidened {
        session: String,
        left_out: Vec<String>,
    },
    #[error(
        "the program has read untrusted content, so it gets neither the allowances nor the history of the session {0:?}"
    )]
    SessionWithheld(String),
    #[error(
        "the trusted_fields of role {0:?} are ignored, since it can read a place that a stranger could have written\n  \
         to see which: cofferdam review marks\n  \
         to cure it: keep what tools write out of what this role reads"
    )]
    TrustedFieldsIgnored(String),
    #[error("under `cofferdam run`, these parts of the policy do nothing:{}", .0.iter().map(|part| format!("\n  {part}")).collect::<String>())]
    IdleUnderRun(Vec<String>),
    #[error("the reader failed: {why}")]
    ReaderFailed { why: String },
    #[error(
        "there are too few inotify watches for the granted trees, so the host's changes are noticed late\n  \
         to cure it: grant less, or raise fs.inotify.max_user_watches and max_user_instances"
    )]
    TooFewWatches,
    #[error(
        "the command can read {}, which was written while it was writing too, and so is taken for its own\n  \
         if the file is yours: end the run, since the next one hides it",
        shown_path(.0)
    )]
    SecretNotHidden(OsPath),

    #[error("`cofferdam runs`, `ps` and `allow` may not find this run: {why}")]
    NotRecorded { why: String },
    #[error("this kernel forbids ptrace, so --learn finds hosts, but no files or programs")]
    NotTraced,
    #[error("this run cannot be undone: {why}")]
    NoCheckpoint { why: String },
    #[error("changes to these cannot be undone, since {why}: {}", listed(files))]
    NotStored { files: Vec<String>, why: String },

    // What the run has left.
    #[error("{} appeared during the run, and the host may take commands from it; read it first", shown_path(.0))]
    ProtectedAppeared(OsPath),
    #[error("{} changed during the run, and the host may take commands from it; read it first", shown_path(.0))]
    ProtectedChanged(OsPath),
    #[error("{} can no longer be listed, or lies too deep, so it was not checked", shown_path(.0))]
    DirectoryNotChecked(OsPath),
    #[error("files that the host would run were not checked: {0}")]
    NotChecked(SetupError),
    #[error(
        "{} gained a hard link during the run; {}",
        shown_path(path),
        if *is_parted { "it is now a separate copy" } else { "find and remove the other name" }
    )]
    HardLinked { path: OsPath, is_parted: bool },
    #[error(
        "{} did not get these settings, which were made inside and could have git run a command: {}\n  to have one: set it outside the sandbox",
        shown_path(config),
        listed(keys)
    )]
    GitSettingsRefused { config: OsPath, keys: Vec<String> },
    #[error(
        "{} did not get the settings that were made inside: {why}",
        shown_path(config)
    )]
    GitSettingsLost { config: OsPath, why: String },
    #[error(
        "{} was written during the run, and could have had git run a command, so these are now comments: {}\n  to have one: read it there, and remove the comment's start",
        shown_path(config),
        listed(keys)
    )]
    GitSettingsDisabled { config: OsPath, keys: Vec<String> },
    #[error(
        "a file that git would take commands from was written during the run, and is now {}\n  to have it: read it, and rename it back",
        shown_path(.0)
    )]
    Disabled(OsPath),
    #[error(
        "git's index has other versions of files that this run could not change: {}\n  \
         if a switch, pull or reset did that, finish it outside the sandbox: `git restore` each, or remove one that git no longer tracks\n  \
         to avoid it: {}",
        listed(files),
        one_line(cure)
    )]
    HalfSwitched { files: Vec<String>, cure: String },
    #[error("{} went to the sandbox's own directories, and not to yours\n  {}", listed(files), match now_in {
        Ok(directory) => format!("to find it: look in {}", shown_path(directory)),
        Err(why) => format!("it is gone, since {why}; --write grants a directory"),
    })]
    WrittenBeside {
        files: Vec<String>,
        now_in: Result<OsPath, String>,
    },
    #[error("{} is staged, and {why}", shown_path(path))]
    Staged { path: OsPath, why: String },
    #[error(
        "{count} files of another group, such as {first}, cannot be changed in this stage: only {} of them can be",
        show_size(*limit)
    )]
    OtherGroups {
        count: usize,
        first: OsPath,
        limit: u64,
    },
}

/// Something that the user may like to know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Note {
    #[error("{file} is shown without what may hold credentials: {}", left_out.join(", "))]
    SettingsFiltered { file: String, left_out: Vec<String> },
    #[error("compiling the parser for {format}, which happens only once")]
    Compiling { format: String },
    #[error("{} was written outside the sandbox, and is now hidden", shown_path(.0))]
    SecretHidden(OsPath),
    #[error(
        "held for review: {} (role {role:?}): {why}\n  to see it: cofferdam review show {id}\n  to allow it: cofferdam review approve {id}",
        one_line(&shortened(action, 200))
    )]
    Held {
        id: String,
        role: String,
        action: String,
        why: String,
    },
    #[error(
        "the command tried to set your clipboard\n  to allow it: set clipboard = true in roles.main"
    )]
    ClipboardDropped,
    #[error("storing your files for `cofferdam undo`; later runs store only what has changed")]
    Storing,
    #[error(
        "files changed in the run {id}: {count}\n  to see them: cofferdam runs show\n  to put them back: cofferdam undo"
    )]
    Undoable { id: String, count: usize },
    #[error("these lines would allow what the run tried; nothing has been granted\n{0}")]
    Learned(String),
    #[error(
        "there is no line of policy to draft; none is ever drafted for a private address or a hidden file"
    )]
    NothingLearned,
    #[error("this directory has no stage to go on in, so this is a new one")]
    NoStageYet,
    #[error("nothing was changed, so nothing is staged")]
    NothingStaged,
    #[error(
        "the changes{} are staged as {id}\n  to see them: cofferdam changes diff\n  to keep them: cofferdam changes apply",
        count.map(|count| format!(" ({count})")).unwrap_or_default()
    )]
    Staged { id: String, count: Option<usize> },

    #[error(
        "these changes have not reached your files, since the host acts on them: {}{}\n  to see them: cofferdam changes diff {id}\n  to accept them: cofferdam changes apply {id}",
        listed(changes),
        if *is_tracked { "\n  until they do, git outside takes your older files for edits, which `git commit -a` would record" } else { "" }
    )]
    Pending {
        id: String,
        changes: Vec<String>,
        is_tracked: bool,
    },
    #[error(
        "this run does not see some settings that an earlier run changed, since {}\n  to see them: cofferdam changes diff {id}\n  to drop them: cofferdam changes discard {id}",
        if conflicts.is_empty() { "they were for another branch, or were made beside another run's".into() } else { format!("you have changed {} too", listed(conflicts)) }
    )]
    PendingNotSeen { id: String, conflicts: Vec<String> },
    #[error(
        "{} was made during the run, and fetches from {}",
        shown_path(git),
        listed(urls)
    )]
    NewRemote { git: OsPath, urls: Vec<String> },
    #[error("{0}")]
    LeftOut(LeftOut),

    // Why a command probably failed.
    #[error(
        "probably {}{}",
        one_line(&.0.to_string()),
        .0.remedy().map(|remedy| format!("\n  to allow it: {}", one_line(&remedy))).unwrap_or_default()
    )]
    ProbablyDenied(Denial),
    #[error("{} cannot be removed or replaced inside, since it is hidden or protected; do that outside the sandbox", shown_path(.0))]
    NotRemovable(OsPath),
    #[error(
        "git could not change {} inside, and so has changed only some of the files; `git status` shows them\n  to avoid it: {}",
        shown_path(path),
        one_line(cure)
    )]
    GitStoppedHalfway { path: OsPath, cure: String },
    #[error(
        "a directory cannot be renamed in a stage or among protected settings; `mv` copies it instead, and `git add` then records that"
    )]
    NoRename,
    #[error("the command probably reached {limit}\n  to raise it: {}", limit.remedy(role))]
    ProbablyReached { role: String, limit: Limit },
    #[error(
        "role {role:?} has no network, and its loopback is its own\n  to allow a host: --net HOST, or for a server on this machine, --net 127.0.0.1:PORT"
    )]
    NoNetwork { role: String },
    #[error(
        "role {role:?} reaches only the hosts and ports that its rules name; a bare name means ports 80 and 443\n  to allow another: --net HOST:PORT"
    )]
    OtherHostOrPort { role: String },
    #[error(
        "the command seems to have a sandbox of its own\n  to allow it: set nested = true in roles.{role}"
    )]
    OwnSandbox { role: String },
    #[error(
        "a program was killed for a system call, which is what happens to a 32-bit program inside; use a 64-bit build"
    )]
    KilledForSystemCall,
}

/// The keys in one file of the user's settings that do not come into the sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    pub tool: String,
    pub file: String,
    /// Those that are credentials, or may be.
    pub secret: Vec<String>,
    /// Those that are not known to be harmless.
    pub unknown: Vec<String>,
}

impl fmt::Display for LeftOut {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let kinds = [
            (&self.secret, "for credentials"),
            (&self.unknown, "not known to be harmless"),
        ];
        let kinds = kinds.iter().filter(|(keys, _)| !keys.is_empty());
        let kinds: Vec<_> = kinds
            .map(|(keys, why)| format!("{} ({why})", one_line(&keys.join(", "))))
            .collect();
        write!(
            out,
            "your {} applies inside without {}",
            one_line(&self.file),
            kinds.join(" and ")
        )
    }
}

/// The first few of `items`, any of which a worker may have named.
fn listed(items: &[String]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<_> = items
        .iter()
        .take(SHOWN)
        .map(|item| one_line(&shortened(item, 200)).into_owned())
        .collect();
    match items.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
