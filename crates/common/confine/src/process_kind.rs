//! One executable is every kind of process. This is how it is told which, and how it finds out.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use cofferdam_ipc::{Channel, channel};

/// A test harness rejects an option that it does not know, so one that lacks the entry point
/// fails at once and does not run its tests again.
const OPTION: &str = "--cofferdam-part=";

/// A kind of process that starts by executing this program afresh. Workers are forked from the zygote instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessKind {
    /// Forks the workers.
    Zygote,
    /// Decides.
    Broker,
    /// Reads one hostile input for the supervisor.
    Helper,
    /// Stands on a worker's PATH for a command role.
    Stub,
    /// Confines one command for a `Sandbox`.
    Supervisor,
    /// Runs code that the program has registered, with no confinement.
    Extension,
    /// Process 1 of a virtual machine.
    Guest,
    /// The HTTP front of `cofferdam serve`.
    Api,
    /// The supervisor of one sandbox of that server.
    Sandbox,
    /// Measures or copies what such a sandbox wrote.
    Copier,
    /// Stands for `sudo` in a worker with a root of its own.
    Sudo,
    /// What a confined program's SDK runs, inside that program's worker.
    Sdk,
}

/// Set in the processes of a `Sandbox`, and of a program whose `main` starts threads before it enters.
/// They have another option, which the library notices by itself before `main`.
static IS_BARE: AtomicBool = AtomicBool::new(false);
const BARE_OPTION: &str = "--cofferdam-bare-part=";

impl ProcessKind {
    /// The first argument, which selects this kind.
    pub fn argument(self) -> String {
        let is_bare = self == Self::Supervisor || IS_BARE.load(Ordering::Relaxed);
        format!("{}{self:?}", if is_bare { BARE_OPTION } else { OPTION }).to_lowercase()
    }

    /// The kind that this process was started as, if any.
    pub fn current() -> Option<Self> {
        let first = std::env::args_os().nth(1)?;
        [
            Self::Zygote,
            Self::Broker,
            Self::Helper,
            Self::Stub,
            Self::Supervisor,
            Self::Extension,
            Self::Guest,
            Self::Api,
            Self::Sandbox,
            Self::Copier,
            Self::Sudo,
            Self::Sdk,
        ]
        .into_iter()
        .find(|kind| *kind.argument() == first)
    }

    /// Has the processes that this one starts from now on begin before `main`.
    pub fn start_all_bare() {
        IS_BARE.store(true, Ordering::Relaxed);
    }

    /// The kind that this process is to be from before `main`, if any.
    pub fn current_bare() -> Option<Self> {
        let is_bare = std::env::args_os()
            .nth(1)?
            .as_encoded_bytes()
            .starts_with(BARE_OPTION.as_bytes());
        IS_BARE.store(is_bare, Ordering::Relaxed);
        Self::current().filter(|_| is_bare)
    }

    /// Starts such a process with an empty environment, and a channel in place of standard input.
    pub fn start<Out, In>(self) -> io::Result<(Child, Channel<Out, In>)> {
        self.start_with(&[])
    }

    /// The same, with only these `variables`.
    pub fn start_with<Out, In>(
        self,
        variables: &[(&str, &OsStr)],
    ) -> io::Result<(Child, Channel<Out, In>)> {
        let (near, far) = channel::<Out, In>()?;
        let child = Command::new("/proc/self/exe")
            .arg0("cofferdam")
            .arg(self.argument())
            .env_clear()
            .envs(variables.iter().copied())
            .stdin(OwnedFd::from(far))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok((child, near))
    }
}

/// In such a process: leaves the user's terminal and descriptors behind, and returns the supervisor's channel.
pub fn begin<Out, In>(name: &str) -> io::Result<Channel<Out, In>> {
    cofferdam_sys::descriptor::close_inherited()?;
    // Before `main`, as under a test harness, the runtime has not done this yet.
    cofferdam_sys::process::ignore(nix::sys::signal::Signal::SIGPIPE);
    nix::unistd::setsid()?;
    let channel = io::stdin().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    name_process(name);
    Ok(channel.into())
}

/// Sets the name that `ps` and `top` show.
pub fn name_process(name: &str) {
    if let Ok(name) = std::ffi::CString::new(format!("cd:{name}")) {
        _ = nix::sys::prctl::set_name(&name);
    }
}

/// Lets this process open as many descriptors as it may, and returns the limit that it had.
pub fn raise_open_files() -> io::Result<u64> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    // A later run of the same process would find it raised.
    static FIRST: OnceLock<u64> = OnceLock::new();
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let first = *FIRST.get_or_init(|| soft);
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    Ok(first)
}

/// Makes this process's allocations fail beyond `bytes`, or beyond a lower limit that it already has.
pub fn limit_memory(bytes: u64) -> io::Result<()> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let most = getrlimit(Resource::RLIMIT_DATA)?.0.min(bytes);
    Ok(setrlimit(Resource::RLIMIT_DATA, most, most)?)
}
