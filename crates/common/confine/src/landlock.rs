//! Landlock: a second lock on the same files, which does not depend on the mounts being right.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cofferdam_policy::{Access, OsPath};
use cofferdam_protocol::confinement::{Layers, Profile};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_sys::descriptor::handle;
use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::fstat;

/// The newest ABI whose rights have been thought through. An older kernel enforces those it has.
const NEWEST: ABI = ABI::V9;

/// Before this ABI, Landlock forbids every rename between directories.
pub const OLDEST: u32 = 2;

/// Returns the rules, by which another process can be restricted in the same way.
pub fn restrict(
    layers: Layers,
    profile: Profile,
    rights: &[(OsPath, Access)],
    streams: &[BorrowedFd],
) -> Result<Option<OwnedFd>, SetupError> {
    if !layers.landlock {
        return Ok(None);
    }
    match cofferdam_sys::privilege::landlock_abi() {
        0 => {
            return Err(failure(
                "apply Landlock",
                "this kernel does not have it switched on",
            ));
        }
        abi @ ..OLDEST => {
            return Err(failure(
                "apply Landlock",
                format!("this kernel has ABI {abi}, and {OLDEST} is needed"),
            ));
        }
        _ => {}
    }
    // Any rule about files forbids mounting, which a nested sandbox must do. A fork server's would
    // pass to its children, and shut them out of their own scratch directories.
    let has_file_rules = !matches!(profile, Profile::NestedPrograms | Profile::ForkServer);
    let mut ruleset = create(layers, profile, has_file_rules)
        .map_err(io::Error::other)
        .step("create Landlock rules")?;
    if has_file_rules {
        for (path, access) in rights {
            match allow_path(&mut ruleset, path, *access) {
                // Without namespaces, a file that the view would have made is there only if the host has one.
                Err(error) if error.kind() == io::ErrorKind::NotFound && !layers.namespaces => {}
                added => added.step(format_args!("add a Landlock rule for {path}"))?,
            }
        }
        if layers.namespaces && profile != Profile::Messages {
            // The root holds nothing but the way to the grants.
            handle("/")
                .and_then(|root| allow(&mut ruleset, root, AccessFs::ReadDir.into()))
                .step("let / be listed")?;
        }
        streams
            .iter()
            .for_each(|stream| allow_reopening(&mut ruleset, *stream));
    }
    let rules = ruleset.try_clone().step("apply Landlock")?;
    ruleset
        .restrict_self()
        .map(|_| rules.into())
        .map_err(io::Error::other)
        .step("apply Landlock")
}

fn create(
    layers: Layers,
    profile: Profile,
    has_file_rules: bool,
) -> Result<RulesetCreated, RulesetError> {
    let mut ruleset = Ruleset::default().scope(Scope::from_all(NEWEST))?;
    if has_file_rules {
        ruleset = ruleset.handle_access(AccessFs::from_all(NEWEST))?;
    }
    let may_use_tcp = profile == Profile::Dialer || (profile.runs_programs() && layers.namespaces);
    if !may_use_tcp {
        ruleset = ruleset.handle_access(AccessNet::from_all(NEWEST))?;
    }
    ruleset.create()
}

fn allow(
    ruleset: &mut RulesetCreated,
    place: impl AsFd,
    rights: BitFlags<AccessFs>,
) -> io::Result<()> {
    ruleset
        .add_rule(PathBeneath::new(place, rights))
        .map(drop)
        .map_err(io::Error::other)
}

fn allow_path(ruleset: &mut RulesetCreated, path: &OsPath, access: Access) -> io::Result<()> {
    let place = handle(path)?;
    // A socket of the host's is reachable only if it is granted by name. The worker's own always are.
    let rights = match access {
        _ if fstat(&place)?.st_mode & libc::S_IFMT == libc::S_IFSOCK => {
            AccessFs::ResolveUnix | AccessFs::ReadFile
        }
        Access::Read => AccessFs::from_read(NEWEST),
        Access::Write => {
            AccessFs::from_all(NEWEST)
                & !(AccessFs::ResolveUnix | AccessFs::MakeChar | AccessFs::MakeBlock)
        }
    };
    allow(ruleset, place, rights)
}

/// Lets `> /dev/stdout` work when that is a file, in the direction that it is already open for.
fn allow_reopening(ruleset: &mut RulesetCreated, stream: BorrowedFd) {
    let mode = fcntl(stream, FcntlArg::F_GETFL)
        .map(|flags| OFlag::from_bits_truncate(flags) & OFlag::O_ACCMODE);
    let mut rights = match mode {
        Ok(OFlag::O_WRONLY) => AccessFs::WriteFile | AccessFs::Truncate,
        Ok(OFlag::O_RDWR) => AccessFs::WriteFile | AccessFs::Truncate | AccessFs::ReadFile,
        _ => AccessFs::ReadFile.into(),
    };
    // A terminal that is opened afresh is not known for one without its ioctls.
    rights.set(AccessFs::IoctlDev, stream.is_terminal());
    // Pipes and sockets take no rule, and need none.
    _ = allow(ruleset, stream, rights);
}
