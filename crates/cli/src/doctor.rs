//! `cofferdam doctor`.

use std::os::unix::fs::MetadataExt;

use cofferdam_confine::cgroup::Hierarchy;
use cofferdam_confine::seccomp::LANDLOCK_SHUTS_SOCKETS;
use cofferdam_plan::layers::{LANDLOCK_CURE, LayerProbe, MIN_LANDLOCK, namespaces_cure, proc_cure};
use cofferdam_plan::{can_hold_layers, system_bundle};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::notice::{BUNDLE_CURE, LAYERS_CURE, LeftOut, Warning};
use cofferdam_protocol::setup::SetupError;
use cofferdam_protocol::text::one_line;
use cofferdam_state::HostEnv;
use cofferdam_supervisor::users_settings;
use serde_json::{Value, json};

use crate::{Exit, cannot, print, say};

const APPARMOR_PROFILE: &str = include_str!("apparmor.profile");

struct Feature {
    name: &'static str,
    /// Without it, `run` needs `--allow-degraded`.
    is_required: bool,
    gives: &'static str,
    /// What is wrong or lost, and the cure.
    lack: Option<(String, String)>,
}

pub fn main(json: bool, apparmor: bool) -> Exit {
    if apparmor {
        let program = std::env::current_exe().map_err(cannot("find this executable"))?;
        if program.ancestors().any(|path| {
            path.metadata()
                .is_ok_and(|file| file.uid() != 0 || file.mode() & 0o022 != 0)
        }) {
            say(&format!(
                "warning: {0} can be replaced without root, and this profile would give whatever is put there user namespaces\n  \
   to cure it: sudo install {0} /usr/local/bin/cofferdam, and run this again from there",
                program.display()
            ));
        }
        return print(
            APPARMOR_PROFILE.replace("/usr/local/bin/cofferdam", &program.to_string_lossy()),
        );
    }
    let probe = LayerProbe::run()?;
    let cgroup = Hierarchy::find().map(|hierarchy| hierarchy.version);
    let mut features = features(&probe, cgroup.is_some());
    features.extend(host_features(HostEnv::discover()));
    let (is_whole, verdict) = match probe.layers() {
        Ok(layers) if layers == Layers::ALL => (true, "Every required layer is here."),
        Ok(_) => (false, "Commands run here only with --allow-degraded."),
        Err(_) => (false, "Nothing can be confined here."),
    };
    let limits = match cgroup {
        Some(version) => {
            format!(
                "cgroup v{version} for memory and processes, and a sized tmpfs for scratch space"
            )
        }
        None => "sampling for memory, an rlimit for processes, and a sized tmpfs for scratch space"
            .into(),
    } + "; writes to granted directories are not limited";

    let (left_out, warnings) = settings_left_out(&probe);
    let text = if json {
        let features: Value = features.iter().map(Feature::to_json).collect();
        format!(
            "{:#}\n",
            json!({ "version": 1, "ok": is_whole, "landlock_abi": probe.landlock, "cgroup": cgroup, "limits": limits, "features": features, "settings_left_out": left_out })
        )
    } else {
        let lines: String = features.iter().map(Feature::to_text).collect();
        let settings = left_out
            .iter()
            .map(ToString::to_string)
            .chain(warnings.iter().map(ToString::to_string));
        let settings: String = settings
            .map(|line| format!("{:9}{}\n", "note", one_line(&line)))
            .collect();
        format!(
            "{lines}{settings}\nLandlock ABI: {}\nLimits: {limits}.\n{verdict}\n",
            probe.landlock
        )
    };
    print(text).map(|_| u8::from(!is_whole))
}

fn features(probe: &LayerProbe, has_cgroup: bool) -> Vec<Feature> {
    let tried = |name, gives, result: &Result<(), SetupError>, cure: &str| Feature {
        name,
        is_required: true,
        gives,
        lack: result
            .as_ref()
            .err()
            .map(|error| (error.to_string(), cure.into())),
    };
    let landlock = |name, abi: u32, gives, lost: &str| {
        let cure = if abi == MIN_LANDLOCK {
            LANDLOCK_CURE.into()
        } else {
            format!(
                "use a kernel with Landlock ABI {abi} or later{}",
                if is_wsl() { "; run: wsl --update" } else { "" }
            )
        };
        Feature {
            name,
            is_required: abi == MIN_LANDLOCK,
            gives,
            lack: (probe.landlock < abi).then(|| (lost.into(), cure)),
        }
    };
    let no_cgroup =
        "memory is sampled, so a worker can go over its limit for a moment before it is killed";
    let cgroup_cure =
        "start it in a delegated cgroup: systemd-run --user --scope -p Delegate=yes cofferdam ...";
    vec![
        tried(
            "user namespaces",
            "each worker's own files, processes and network",
            &probe.namespaces,
            namespaces_cure(),
        ),
        tried(
            "fresh /proc",
            "a /proc that shows only the worker",
            &probe.own_proc,
            if probe.namespaces.is_ok() { proc_cure() } else { "get user namespaces first" },
        ),
        tried(
            "seccomp",
            "a shorter list of system calls",
            &probe.seccomp,
            "use a kernel with CONFIG_SECCOMP_FILTER",
        ),
        landlock(
            "Landlock",
            MIN_LANDLOCK,
            "a second lock on every ungranted file",
            "mounts alone keep ungranted files shut",
        ),
        landlock(
            "Landlock truncation",
            3,
            "that lock on truncating a file, too",
            "mounts alone stop truncation, and a file given as standard input can be emptied",
        ),
        landlock(
            "Landlock scopes",
            6,
            "a second lock on signals and abstract sockets",
            "namespaces alone keep other processes and abstract sockets out of reach",
        ),
        landlock(
            "Landlock sockets",
            LANDLOCK_SHUTS_SOCKETS,
            "shuts the host's Unix sockets inside a grant",
            "sockets that are in a grant at launch are masked, but one that the host makes there later is reachable",
        ),
        Feature {
            name: "cgroup",
            is_required: false,
            gives: "exact limits on all of a worker's processes together",
            lack: (!has_cgroup).then(|| (no_cgroup.into(), cgroup_cure.into())),
        },
        Feature {
            name: "virtual machine",
            is_required: false,
            gives: "--vm: a kernel of its own for a role",
            lack: vm_lack().map(|lack| ("--vm stops with an error".into(), lack)),
        },
        Feature {
            name: "KVM",
            is_required: false,
            gives: "a hardware boundary for --vm, if a guest boots on it",
            lack: (!cofferdam_plan::vm::has_kvm()).then(|| {
                let lost =
                    "guests are emulated, which is slow and which QEMU does not count as a security boundary";
                (lost.into(), "get access to /dev/kvm, usually by joining the group kvm".into())
            }),
        },
    ]
}

/// What the user's settings for git and for package managers lack inside.
fn settings_left_out(probe: &LayerProbe) -> (Vec<LeftOut>, Vec<Warning>) {
    let read = |host_env| {
        users_settings::inspect(&host_env, probe.working(), |found| {
            (found.left_out.clone(), found.warnings.clone())
        })
    };
    // Whatever keeps a helper from starting is among the features.
    HostEnv::discover().and_then(read).unwrap_or_default()
}

fn is_wsl() -> bool {
    std::fs::read_to_string("/proc/sys/kernel/osrelease")
        .is_ok_and(|release| release.contains("WSL"))
}

/// What depends on the machine's files, and not on its kernel.
fn host_features(host_env: Result<HostEnv, SetupError>) -> [Feature; 2] {
    let lacks_bundle = host_env
        .as_ref()
        .is_ok_and(|found| system_bundle(found).is_none());
    let state_lack = match &host_env {
        Err(error) => Some((
            error.to_string(),
            "set XDG_STATE_HOME to a directory that you can write".into(),
        )),
        Ok(found) => (!can_hold_layers(&found.state)).then(|| {
            (
                "--stage stops with an error, and borrowed caches last for one run".into(),
                LAYERS_CURE.into(),
            )
        }),
    };
    [
        Feature {
            name: "certificates",
            is_required: false,
            gives: "the authorities that TLS to an origin is checked against",
            lack: lacks_bundle.then(|| {
                (
                    "none were found, so every https origin is refused".into(),
                    BUNDLE_CURE.into(),
                )
            }),
        },
        Feature {
            name: "state directory",
            is_required: false,
            gives: "room for stages and borrowed caches",
            lack: state_lack,
        },
    ]
}

fn vm_lack() -> Option<String> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let program = |name: &str| {
        std::env::split_paths(&path)
            .map(|entry| entry.join(name))
            .find(|path| path.is_file())
    };
    cofferdam_plan::vm::Equipment::find(None, program)
        .err()
        .map(|error| error.to_string())
}

impl Feature {
    fn to_json(&self) -> Value {
        let (problem, cure) = self.lack.clone().unzip();
        json!({ "name": self.name, "available": self.lack.is_none(), "required": self.is_required, "gives": self.gives, "problem": problem, "cure": cure })
    }

    fn to_text(&self) -> String {
        let (mark, more) = match &self.lack {
            None => ("ok", String::new()),
            Some((problem, cure)) => (
                if self.is_required {
                    "MISSING"
                } else {
                    "absent"
                },
                format!("{:9}{problem}\n{:9}to cure it: {cure}\n", "", ""),
            ),
        };
        format!("{mark:9}{:21}{}\n{more}", self.name, self.gives)
    }
}
