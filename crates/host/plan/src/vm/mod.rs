//! From one role to two plans: its monitor's on the host, and its worker's in the guest.

mod equipment;
mod error;
mod initramfs;
mod kernel;

use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_policy::{Access, Limits, OsPath, Policy};
use cofferdam_protocol::confinement::{Content, Entry, Layers, Needs, Profile, View, WorkerEnv};
use cofferdam_protocol::job::{Guest, Hardware, Job, Machine};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_protocol::vm::{INITRAMFS, KERNEL, SHARE};
use nix::unistd::{SysconfVar, sysconf};

pub use self::equipment::{Equipment, has_kvm};
pub use self::error::VmError;
use crate::Plan;
use crate::planner::Planner;
use crate::scan::base::PROCESSORS;
use crate::scan::own_root::host_system;

/// For the guest's kernel and first process, beside the role's memory limit.
const OWN_MEMORY: u64 = 320 << 20;

/// Without a limit, a guest may grow to this, or to half of the host's memory.
const USUAL_MEMORY: u64 = 4 << 30;

/// Where a monitor has the root of a guest that has one of its own.
const GUESTS_ROOT: &str = "/.cofferdam/root";
const BOOT_TIMEOUT: Duration = Duration::from_secs(60);

/// The devices that a guest has of its own.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

/// What each of a role's virtual machines is to be.
pub struct Blueprint {
    hardware: Hardware,
    view: View,
    worker_env: WorkerEnv,
    profile: Profile,
}

/// Plans the role `name`. If it has a virtual machine, the plan is its monitor's.
pub fn plan(
    planner: &mut Planner,
    policy: &Policy,
    name: &str,
    needs: Needs,
) -> Result<(Plan, Option<Blueprint>), SetupError> {
    if !policy.roles[name].is_in_vm() {
        return Ok((planner.plan(name, needs)?, None));
    }
    let step = format!("give role {name:?} a virtual machine");
    let (host_env, layers) = planner.circumstances();
    if layers != Layers::ALL {
        return Err(failure(
            step,
            "its monitor must not run degraded, since the guest can name any file that it can",
        ));
    }
    let named = policy.vm.kernel.as_ref().map(|path| host_env.anchor(path));
    let Equipment {
        qemu,
        virtiofsd,
        kernel,
    } = Equipment::find(named.as_deref(), |name| planner.host_program(name))
        .map_err(|why| failure(&step, why))?;
    if let Some(path) = named
        .iter()
        .chain(&kernel.modules)
        .chain([&virtiofsd])
        .find(|path| planner.files().is_writable(path))
    {
        return Err(failure(
            step,
            format_args!(
                "a role can write {}; keep it outside the grants",
                path.display()
            ),
        ));
    }
    let initramfs =
        initramfs::cached(&kernel, &host_env.cache).step("assemble the guest's initramfs")?;

    let is_function = needs == Needs::Nothing;
    let mut monitor = planner.plan(name, if is_function { Needs::Programs } else { needs })?;
    let own = is_function.then(|| planner.plan(name, needs)).transpose()?;
    let worker = own.as_ref().unwrap_or(&monitor);
    let entries = worker
        .view
        .entries
        .iter()
        .filter_map(|entry| seen_from_guest(entry).transpose());
    let view = View {
        root: worker.view.root.as_ref().map(|_| Content::Host {
            source: Path::new(SHARE).join(&GUESTS_ROOT[1..]).into(),
            access: Access::Write,
        }),
        entries: entries
            .collect::<Result<_, _>>()
            .map_err(|why| failure(step, why))?,
        ..View::default()
    };
    let host_memory = [SysconfVar::_PHYS_PAGES, SysconfVar::PAGE_SIZE]
        .map(|name| sysconf(name).ok().flatten().unwrap_or(0) as u64);
    let hardware = Hardware {
        qemu: qemu.into(),
        virtiofsd: virtiofsd.into(),
        memory: USUAL_MEMORY.min(host_memory[0] * host_memory[1] / 2),
        has_kvm: has_kvm(),
        boot_timeout: policy
            .vm
            .boot_timeout
            .as_ref()
            .map_or(BOOT_TIMEOUT, |time| time.value),
    };
    let blueprint = Blueprint {
        hardware,
        view,
        worker_env: worker.worker_env.clone(),
        profile: worker.profile,
    };
    set_root_aside(&mut monitor);
    equip(
        &mut monitor,
        [(KERNEL, kernel.image), (INITRAMFS, initramfs)],
        blueprint.hardware.has_kvm,
    );
    Ok((
        Plan {
            rules: own.map_or(monitor.rules, |own| own.rules),
            ..monitor
        },
        Some(blueprint),
    ))
}

/// The host has already put masks, stand-ins and pins in place, so the guest only binds the trees.
fn seen_from_guest(Entry { path, content }: &Entry) -> Result<Option<Entry>, VmError> {
    let shared = |access| {
        let source = Path::new(SHARE).join(path.strip_prefix("/").unwrap_or(path));
        Content::Host {
            source: source.into(),
            access,
        }
    };
    let content = match content {
        Content::Masked
        | Content::StandIn { .. }
        | Content::Redirect(_)
        | Content::LinkToCopy(_) => return Ok(None),
        Content::Host { .. }
            if **path == *Path::new("/proc") || path.ends_with("sys/devices/system/cpu") =>
        {
            content.clone()
        }
        Content::Host { source, .. } if !source.is_dir() && !source.is_file() => {
            return Err(VmError::Socket(path.clone()));
        }
        Content::Device
            if !DEVICES
                .iter()
                .any(|name| **path == Path::new("/dev").join(name)) =>
        {
            return Err(VmError::Device(path.clone()));
        }
        Content::Host { access, .. } => shared(*access),
        Content::Borrowed(_) | Content::BorrowedForRun(_) | Content::Layered(_) => {
            shared(Access::Write)
        }
        other => other.clone(),
    };
    Ok(Some(Entry {
        path: path.clone(),
        content,
    }))
}

/// A monitor runs the host's QEMU, so it has the host's system, and the guest's root beside that.
fn set_root_aside(
    Plan {
        view, worker_env, ..
    }: &mut Plan,
) {
    let Some(root) = view.root.take() else { return };
    let mut entries = host_system();
    let trees = entries
        .iter()
        .filter(|entry| !matches!(entry.content, Content::Link(_)));
    let rights = &mut worker_env.rights;
    rights.retain(|(path, _)| **path != *Path::new("/"));
    rights.extend(trees.map(|entry| (entry.path.clone(), Access::Read)));
    rights.extend([
        (PROCESSORS.into(), Access::Read),
        (GUESTS_ROOT.into(), Access::Write),
    ]);
    view.entries.retain(|entry| !entries.contains(entry));
    entries.append(&mut view.entries);
    entries.push(crate::entry(GUESTS_ROOT, root));
    view.entries = entries;
    (worker_env.pretends_root, worker_env.is_tenant) = (false, false);
}

fn equip(monitor: &mut Plan, files: [(&str, PathBuf); 2], has_kvm: bool) {
    let Plan {
        view,
        worker_env,
        profile,
        ..
    } = monitor;
    let file = |(path, source): (&str, PathBuf)| Entry {
        path: path.into(),
        content: Content::Host {
            source: source.into(),
            access: Access::Read,
        },
    };
    view.entries.extend(files.map(file));
    if has_kvm {
        view.entries.push(Entry {
            path: "/dev/kvm".into(),
            content: Content::Device,
        });
        worker_env.rights.push(("/dev/kvm".into(), Access::Write));
    }
    // virtiofsd serves the guest's root whatever it can open, and its own memory is there.
    worker_env
        .rights
        .retain(|(path, _)| **path != *Path::new("/proc"));
    worker_env.rights.push(("/proc/sys".into(), Access::Read));
    (worker_env.identity, worker_env.environment, *profile) = (
        cofferdam_sys::privilege::identity(),
        Vec::new(),
        Profile::Monitor,
    );
}

impl Blueprint {
    /// The monitor's job and limits, for a worker that has these. The guest's size is its memory limit.
    pub fn enclose(&self, job: Job, directory: &OsPath, limits: Limits) -> (Job, Limits) {
        let memory = limits.memory.map_or(self.hardware.memory, |limit| {
            limit.saturating_add(OWN_MEMORY + limit / 32)
        });
        let worker_env = WorkerEnv {
            directory: directory.clone(),
            ..self.worker_env.clone()
        };
        let guest = Guest {
            job,
            view: self.view.clone(),
            worker_env,
            profile: self.profile,
            limits,
        };
        let machine = Machine {
            hardware: Hardware {
                memory,
                ..self.hardware.clone()
            },
            guest,
        };
        (
            Job::Monitor(Box::new(machine)),
            Limits {
                scratch: limits.scratch,
                ..Limits::default()
            },
        )
    }
}
