//! How a worker is confined, as data. The supervisor plans it; the zygote and the worker apply it.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr};

use cofferdam_ipc::Fd;
use cofferdam_policy::{Access, OsPath};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::widen::Namespaces;

/// Inside a networked worker, each allowed name gets one of the addresses that follow this one.
/// They exist only on its loopback. They are not from a reserved range, since agents refuse to fetch
/// from those, but from one whose holder serves nothing on the internet.
pub const NAME_BLOCK: Ipv4Addr = Ipv4Addr::new(11, 254, 0, 1);
pub const NAME_BLOCK_PREFIX: u8 = 15;

/// The layers that a run applies. One is off only under `--allow-degraded`, or in a testbed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layers {
    pub namespaces: bool,
    /// A `/proc` that shows the worker's processes only.
    pub own_proc: bool,
    pub landlock: bool,
    /// Only a testbed goes without this.
    pub seccomp: bool,
}

impl Layers {
    pub const ALL: Self = Self {
        namespaces: true,
        own_proc: true,
        landlock: true,
        seccomp: true,
    };
}

/// The file tree of one role. It is built once in a run, and each worker starts from a copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    /// What is mounted at `/`, and can be changed. Otherwise the root is empty and read-only.
    pub root: Option<Content>,
    /// Parents come before their children.
    pub entries: Vec<Entry>,
    /// Paths in writable grants that cannot be renamed or removed.
    pub pins: Vec<OsPath>,
    /// It shows files of the host's, so masks may be added while its workers run.
    pub is_guarded: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub path: OsPath,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// A tree or a file of the host's.
    Host {
        source: OsPath,
        access: Access,
    },
    /// The host's device, or directory of them, at the same path.
    Device,
    Borrowed(Overlay),
    /// The same, with the changes in memory.
    BorrowedForRun(OsPath),
    /// A read-only file with these bytes, which hides whatever a kept HOME has there.
    Generated(ByteBuf),
    Directory,
    Link(OsPath),
    File {
        bytes: ByteBuf,
        executable: bool,
    },
    /// Covers what is there with something that cannot be opened.
    Masked,
    /// Covers the file that is there with a read-only one of `length` bytes that starts with these.
    StandIn {
        bytes: ByteBuf,
        length: u64,
        executable: bool,
        /// In seconds since 1970.
        modified: u32,
    },
    /// Covers the file that is there with a link.
    Redirect(OsPath),
    /// The same, for a protected file. The link leads to a copy that can be changed.
    LinkToCopy(OsPath),
    /// A protected directory whose changes go to a stage. If it cannot have an overlay, it is read-only.
    Layered(Overlay),
    /// The host's directories `lower`, the first on top, with changes going to `upper`.
    Stack {
        lower: Vec<OsPath>,
        upper: OsPath,
        work: OsPath,
    },
}

/// The host's directory `lower`, with changes going to `upper` instead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overlay {
    pub lower: OsPath,
    pub upper: OsPath,
    pub work: OsPath,
}

/// What differs between two workers of one role, or can only be applied from inside.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkerEnv {
    /// Directories that are empty and private in each worker.
    pub scratch: Vec<OsPath>,
    /// Entries of the view that lie in scratch directories, and are carried up into them.
    pub carried: Vec<Entry>,
    /// Landlock's rules.
    pub rights: Vec<(OsPath, Access)>,
    pub environment: Vec<(OsString, OsString)>,
    pub directory: OsPath,
    /// The user and group that the worker sees itself as.
    pub identity: (u32, u32),
    /// Listen for calls to command roles.
    pub takes_calls: bool,
    /// Listen for requests to sign, on an ssh filter's behalf.
    pub has_ssh_agent: bool,
    /// Listen for the worker's connections, on a gateway's behalf.
    pub network: Option<Listening>,
    /// Hand over its namespaces, for `cofferdam allow`.
    pub can_be_widened: bool,
    /// It seems to be root, so the calls that change owners and ids succeed and do nothing.
    pub pretends_root: bool,
    /// It is one of many tenants, and may use only a part of what the kernel gives each user.
    pub is_tenant: bool,
}

impl WorkerEnv {
    /// What the scratch directory at this position is called in the worker's scratch space.
    pub fn scratch_name(position: usize) -> String {
        format!(".{position}")
    }
}

/// Where a worker's resolver is, on its loopback.
pub const DNS_PORT: u16 = 53;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listening {
    pub ports: Vec<u16>,
    /// Those of them whose rule names a loopback or an IPv6 address. Only the worker's own namespace has those.
    pub local_ports: Vec<u16>,
    /// Addresses that rules name, and that must therefore lead to the gateway.
    pub addresses: Vec<IpAddr>,
    /// Create the files that will hold the gateway's certificate authority.
    pub is_inspected: bool,
}

impl Listening {
    pub fn has_ipv6(&self) -> bool {
        self.addresses.iter().any(IpAddr::is_ipv6)
    }

    /// Whether a listener in the worker's own namespace would needlessly keep a server there from its port.
    pub fn would_take_a_servers_port(&self) -> bool {
        // No worker may listen on a lower one.
        self.ports
            .iter()
            .any(|port| *port >= 1024 && !self.local_ports.contains(port))
    }
}

/// Which system calls a process keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Profile {
    /// Channels and memory: the broker, the helper, the model client, couriers and gateways.
    Messages,
    /// Also threads and files: the agent, and tools that run no programs.
    Files,
    /// Also links and modes, for the unpacker and the copier.
    Trees,
    /// Also the host's network.
    Dialer,
    /// All but the calls that are known to be dangerous, for programs that we did not write.
    Programs,
    /// Also namespaces and mounts, for programs with a sandbox of their own.
    NestedPrograms,
    /// As for programs, but for QEMU and virtiofsd.
    Monitor,
    /// As for programs, and also joining the workers that a nested zygote forks.
    ForkServer,
}

impl Profile {
    pub fn runs_programs(self) -> bool {
        matches!(
            self,
            Self::Programs | Self::NestedPrograms | Self::Monitor | Self::ForkServer
        )
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Confinement {
    pub profile: Profile,
    pub worker_env: WorkerEnv,
    pub ceilings: Ceilings,
    /// Files to write `0` to, in order to join cgroups.
    pub cgroups: Vec<Fd>,
    pub has_terminal: bool,
    /// A nested zygote forks it.
    pub is_nested: bool,
}

/// Limits that the worker sets on itself, because no cgroup does.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ceilings {
    pub memory: Option<u64>,
    pub processes: Option<u64>,
    pub open_files: Option<u64>,
    pub scratch: u64,
}

/// What a worker made inside its namespaces for others to serve.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WorkerEndpoints {
    /// The master of its terminal, for the supervisor.
    pub terminal: Option<Fd>,
    /// Its scratch space, for the supervisor to see whether it filled up.
    pub scratch: Option<Fd>,
    /// Where it calls command roles, for the broker.
    pub calls: Option<Fd>,
    /// For its ssh filter.
    pub ssh_agent: Option<Fd>,
    /// For its gateway.
    pub network: Option<Sockets>,
    /// It is a monitor, and this is why it could not use KVM.
    pub emulation: Option<String>,
    /// For the supervisor.
    pub namespaces: Option<Namespaces>,
    /// For the worker itself, to give to its fork server.
    pub admission: Option<Admission>,
}

/// What a fork server's child needs in order to be confined as one worker is.
#[derive(Debug, Serialize, Deserialize)]
pub struct Admission {
    /// The pid namespace first, and the user namespace last.
    pub namespaces: Vec<Fd>,
    pub landlock: Fd,
    pub cgroups: Vec<Fd>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sockets {
    pub resolver: Fd,
    pub listeners: Vec<Fd>,
    pub trust: Option<TrustFiles>,
}

/// Empty files that the worker's TLS clients will read their authorities from.
#[derive(Debug, Serialize, Deserialize)]
pub struct TrustFiles {
    pub pem: Fd,
    pub java: Fd,
}

/// What a role's code needs, besides what its policy grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    /// Nothing: it is a function that works on its grants and its channel.
    Nothing,
    /// The base: it runs programs, or may open connections by itself.
    Programs,
    /// Its own root, and nothing of the user's: it is process 1 of a server's sandbox.
    Daemon,
}
