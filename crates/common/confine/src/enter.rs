//! What a process does to confine itself. Every step that fails stops the launch.

use std::net::UdpSocket;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use cofferdam_ipc::Fd;
use cofferdam_policy::Access;
use cofferdam_protocol::confinement::{
    Admission, Ceilings, Confinement, Content, Entry, Layers, Profile, View, WorkerEndpoints,
};
use cofferdam_protocol::inside::{CALL_SOCKET, HOST_NAME, SSH_AGENT_SOCKET};
use cofferdam_protocol::setup::{SetupError, Step};
use cofferdam_protocol::widen::Namespaces;
use cofferdam_sys::interfaces::Interfaces;
use cofferdam_sys::privilege::{drop_capabilities, keep_only_file_override, keep_only_joining};
use nix::fcntl::OFlag;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::sys::socket::SockType;
use nix::unistd::{chdir, setsid};

use crate::namespaces::{self, Proc};
use crate::{landlock, scratch, seccomp, sockets};

/// When the host runs out of memory, the kernel should take a worker before the user's editor.
const OOM_PREFERENCE: &str = "500";

/// A worker that has every layer but seccomp.
#[must_use = "the worker is not confined until it is locked"]
pub struct Entered {
    layers: Layers,
    profile: Profile,
    pretends_root: bool,
    /// For the supervisor.
    pub endpoints: WorkerEndpoints,
    /// The worker's own terminal, if it asked for one.
    pub terminal: Option<OwnedFd>,
    /// Where DNS queries arrive, if no gateway answers them.
    pub resolver: Option<UdpSocket>,
}

impl Entered {
    /// Applies the last layer.
    pub fn lock(&self) -> Result<(), SetupError> {
        seccomp::restrict(self.layers, self.profile)?;
        if self.pretends_root {
            seccomp::pretend_root()?;
        }
        Ok(())
    }
}

/// Confines a newly forked worker. `view` is its role's mount namespace, unless there are none.
/// `streams` are the standard streams of the program that it will run.
pub fn worker(
    layers: Layers,
    view: Option<OwnedFd>,
    proc: Proc,
    confinement: Confinement,
    streams: &[BorrowedFd],
) -> Result<Entered, SetupError> {
    let Confinement {
        profile,
        worker_env,
        ..
    } = &confinement;
    let mut entered = Entered {
        layers,
        profile: *profile,
        pretends_root: worker_env.pretends_root,
        endpoints: WorkerEndpoints::default(),
        terminal: None,
        resolver: None,
    };
    for cgroup in &confinement.cgroups {
        nix::unistd::write(cgroup, b"0").step("join a cgroup")?;
    }
    if profile.runs_programs() {
        _ = proc.set("oom_score_adj", OOM_PREFERENCE);
    }
    setsid().step("start a session")?;
    let is_fork_server = *profile == Profile::ForkServer;
    if let Some(view) = view {
        enter_namespaces(view, &proc, &confinement, &mut entered)?;
        // Last, so that the worker's user namespace owns none of its others. A fork server stays in
        // its nested zygote's, which owns those of the workers that its children join.
        if !is_fork_server {
            namespaces::enter_user(&proc, worker_env.identity, CloneFlags::CLONE_NEWCGROUP)?;
        }
        if worker_env.is_tenant {
            proc.share_inotify();
        }
    }
    if confinement.has_terminal {
        let (master, terminal) =
            cofferdam_sys::terminal::open_controlling().step("open a terminal")?;
        (entered.endpoints.terminal, entered.terminal) = (Some(Fd(master)), Some(terminal));
    }
    // A command role may be called from a directory that it is not granted.
    chdir(&*worker_env.directory)
        .or_else(|_| chdir("/"))
        .step("change directory")?;
    cofferdam_sys::process::set_environment(&worker_env.environment).step("set the environment")?;
    set_ceilings(confinement.ceilings, layers)?;
    match is_fork_server {
        true => keep_only_joining(),
        false => drop_capabilities(),
    }
    .step("drop capabilities")?;

    let terminal = entered.terminal.as_ref().map(std::os::fd::AsFd::as_fd);
    let rules = landlock::restrict(
        layers,
        *profile,
        &worker_env.rights,
        &[streams, terminal.as_slice()].concat(),
    )?;
    entered.endpoints.calls = worker_env
        .takes_calls
        .then(|| sockets::open_unix(CALL_SOCKET, SockType::SeqPacket))
        .transpose()?;
    entered.endpoints.ssh_agent = worker_env
        .has_ssh_agent
        .then(|| sockets::open_unix(SSH_AGENT_SOCKET, SockType::Stream))
        .transpose()?;
    if let Some(rules) = rules.filter(|_| confinement.is_nested && !is_fork_server) {
        entered.endpoints.admission = Some(admission(&proc, rules, confinement.cgroups)?);
    }
    Ok(entered)
}

fn admission(proc: &Proc, landlock: OwnedFd, cgroups: Vec<Fd>) -> Result<Admission, SetupError> {
    let open = |kind: &str| {
        let namespace = proc.own(&format!("ns/{kind}"), OFlag::O_RDONLY);
        Ok(Fd(namespace.step("open the worker's namespaces")?.into()))
    };
    let kinds = ["pid", "mnt", "net", "ipc", "uts", "cgroup", "user"];
    Ok(Admission {
        namespaces: kinds
            .into_iter()
            .map(open)
            .collect::<Result<_, SetupError>>()?,
        landlock: Fd(landlock),
        cgroups,
    })
}

fn enter_namespaces(
    view: OwnedFd,
    proc: &Proc,
    confinement: &Confinement,
    entered: &mut Entered,
) -> Result<(), SetupError> {
    let Confinement {
        profile,
        worker_env,
        ceilings,
        ..
    } = confinement;
    setns(view, CloneFlags::CLONE_NEWNS).step("join the role's mount namespace")?;
    let mut own = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS;
    own.set(CloneFlags::CLONE_NEWNET, *profile != Profile::Dialer);
    unshare(own).step("create the worker's namespaces")?;
    // It gets the masks that are later added to the view, and gives the view none of its own mounts.
    namespaces::set_propagation(nix::mount::MsFlags::MS_SLAVE).step("follow the view's mounts")?;
    if worker_env.is_tenant {
        nix::unistd::sethostname(HOST_NAME).step("set the host name")?;
    }
    if !profile.runs_programs() {
        return Ok(());
    }
    entered.endpoints.scratch = Some(Fd(scratch::mount_scratch(
        worker_env,
        ceilings.scratch,
        confinement.is_nested,
    )?));
    scratch::mount_terminals()?;
    if entered.layers.own_proc {
        scratch::mount_proc(*profile)?;
    }
    // A nested sandbox could not mount a /proc of its own if a part of this one were covered.
    if worker_env.is_tenant && *profile == Profile::Programs {
        scratch::mount_boot_id().step("give the sandbox a boot id")?;
    }
    let interfaces = Interfaces::open().step("bring up lo")?;
    let resolver = sockets::open_resolver()?;
    let mut gateway = None;
    match &worker_env.network {
        Some(listening) => {
            let opened = sockets::open_for_gateway(listening, &interfaces, resolver, proc)?;
            (entered.endpoints.network, gateway) = (Some(opened.0), opened.1);
        }
        None => entered.resolver = Some(resolver),
    }
    if worker_env.can_be_widened {
        const STEP: &str = "hand over the namespaces";
        let own = |name| {
            proc.own(name, OFlag::O_RDONLY)
                .map(|file| Fd(file.into()))
                .step(STEP)
        };
        let resolver = entered
            .resolver
            .as_ref()
            .map(UdpSocket::try_clone)
            .transpose()
            .step(STEP)?;
        entered.endpoints.namespaces = Some(Namespaces {
            mount: own("ns/mnt")?,
            network: own("ns/net")?,
            gateway,
            resolver: resolver.map(|socket| Fd(socket.into())),
        });
    }
    Ok(())
}

fn set_ceilings(ceilings: Ceilings, layers: Layers) -> Result<(), SetupError> {
    let lower = |resource, most: u64| {
        let most = most.min(getrlimit(resource)?.1);
        setrlimit(resource, most, most)
    };
    // Only for our own workers, which are one process. Programs are sampled instead.
    ceilings
        .memory
        .map_or(Ok(()), |bytes| lower(Resource::RLIMIT_DATA, bytes))
        .step("limit memory")?;
    // Outside a user namespace of the worker's own, this would count all of the user's processes.
    let processes = ceilings.processes.filter(|_| layers.namespaces);
    processes
        .map_or(Ok(()), |count| lower(Resource::RLIMIT_NPROC, count))
        .step("limit processes")?;
    let restore = |soft| {
        setrlimit(
            Resource::RLIMIT_NOFILE,
            soft,
            getrlimit(Resource::RLIMIT_NOFILE)?.1,
        )
    };
    ceilings
        .open_files
        .map_or(Ok(()), restore)
        .step("limit open files")?;
    lower(Resource::RLIMIT_CORE, 0).step("forbid core dumps")
}

/// Confines a part that needs nothing but its channels. It gets `on_orphaning` when its parent ends.
pub fn alone(layers: Layers, on_orphaning: Option<Signal>) -> Result<(), SetupError> {
    if layers.namespaces {
        namespaces::isolate()?;
    }
    keep_memory_private()?;
    drop_capabilities().step("drop capabilities")?;
    nix::sys::prctl::set_pdeathsig(on_orphaning).step("tie this process to the supervisor")?;
    landlock::restrict(layers, Profile::Messages, &[], &[])?;
    seccomp::restrict(layers, Profile::Messages)
}

/// Confines a part that needs nothing but `trees`: each a path of the host's, where it is to be, and
/// the access to it. It can open the user's files there whatever their modes.
pub fn with_trees(trees: &[(&Path, &str, Access)]) -> Result<(), SetupError> {
    let entry = |(source, path, access): &(&Path, &str, Access)| Entry {
        path: (*path).into(),
        content: Content::Host {
            source: (*source).into(),
            access: *access,
        },
    };
    let view = View {
        entries: trees.iter().map(entry).collect(),
        ..View::default()
    };
    namespaces::leave_host()?;
    crate::view::enter(&view)?;
    keep_only_file_override().step("drop capabilities")?;
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).step("tie this process to its parent")?;
    let right = |(_, path, access): &(&Path, &str, Access)| ((*path).into(), *access);
    let rights: Vec<_> = trees.iter().map(right).collect();
    landlock::restrict(Layers::ALL, Profile::Trees, &rights, &[])?;
    seccomp::restrict(Layers::ALL, Profile::Trees)
}

/// Keeps this process's memory from the user's other processes, and out of core dumps.
pub fn keep_memory_private() -> Result<(), SetupError> {
    nix::sys::prctl::set_dumpable(false).step("forbid tracing")
}

/// All that a confined worker holds.
pub struct WorkerHandles {
    /// Its channel to the broker.
    pub channel: OwnedFd,
    /// Its own terminal, if it runs a program on one.
    pub terminal: Option<OwnedFd>,
    /// Where its programs' DNS queries arrive, if it has no gateway.
    pub resolver: Option<UdpSocket>,
}
