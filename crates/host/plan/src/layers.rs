//! Which layers this machine can apply, what is lost without each, and the cure.

use std::fs;

use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::helper::{Finding, Question};
use cofferdam_protocol::setup::SetupError;
use cofferdam_sys::privilege::landlock_abi;

use crate::helper;

/// The outcome of trying each layer.
#[expect(missing_docs)]
pub struct LayerProbe {
    pub namespaces: Result<(), SetupError>,
    pub own_proc: Result<(), SetupError>,
    pub seccomp: Result<(), SetupError>,
    /// Zero if there is no Landlock.
    pub landlock: u32,
}

/// A layer that this machine cannot apply.
#[derive(Clone, Debug, thiserror::Error)]
pub enum MissingLayer {
    /// Too little would be left to keep an ungranted file unreadable.
    #[error("{cause}\n  to cure it: {cure}")]
    #[expect(missing_docs)]
    Essential { cause: String, cure: &'static str },
    /// The user can choose to go on without it.
    #[error(
        "{cause}\n  to cure it: {cure}\n  or, to go on with less confinement: --allow-degraded"
    )]
    #[expect(missing_docs)]
    Optional { cause: String, cure: &'static str },
}

/// What to do about a kernel without Landlock.
pub const LANDLOCK_CURE: &str =
    "use Linux 5.19 or later, with landlock in its lsm= list; under WSL, run: wsl --update";

/// Landlock's first version refuses every rename between directories.
pub const MIN_LANDLOCK: u32 = 2;

impl LayerProbe {
    /// Tries the layers in a helper.
    pub fn run() -> Result<Self, SetupError> {
        match helper::ask(Question::Probe)? {
            Finding::Probed {
                namespaces,
                own_proc,
                seccomp,
            } => Ok(Self {
                namespaces,
                own_proc,
                seccomp,
                landlock: landlock_abi() as u32,
            }),
            _ => Err(helper::wrong_answer()),
        }
    }

    /// The layers that work.
    pub fn working(&self) -> Layers {
        Layers {
            namespaces: self.namespaces.is_ok(),
            own_proc: self.own_proc.is_ok(),
            landlock: self.landlock >= MIN_LANDLOCK,
            seccomp: self.seccomp.is_ok(),
        }
    }

    /// The same, if they are enough to keep an ungranted file shut.
    pub fn layers(&self) -> Result<Layers, MissingLayer> {
        let layers = self.working();
        match (&self.seccomp, &self.namespaces) {
            (Err(error), _) => Err(MissingLayer::Essential {
                cause: error.to_string(),
                cure: "use a kernel with CONFIG_SECCOMP_FILTER",
            }),
            (_, Err(error)) if !layers.landlock => Err(MissingLayer::Essential {
                cause: format!("{error}, and there is no Landlock either"),
                cure: namespaces_cure(),
            }),
            _ => Ok(layers),
        }
    }
}

/// What to do about a `/proc` that cannot be mounted afresh.
pub fn proc_cure() -> &'static str {
    match std::path::Path::new(cofferdam_protocol::inside::OWN).exists() {
        true => {
            "the outer Cofferdam was started by root, so it masks parts of /proc; start it as an ordinary user"
        }
        false => {
            "parts of /proc are masked, as in a container; in Docker, use --security-opt systempaths=unconfined"
        }
    }
}

/// Why user namespaces are refused here, as far as the system says, and what to do about it.
pub fn namespaces_cure() -> &'static str {
    let is = |name: &str, value: &str| {
        fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|text| text.trim() == value)
    };
    let exists = |path: &str| std::path::Path::new(path).exists();
    if exists(cofferdam_protocol::inside::OWN) {
        "this is inside another Cofferdam; set nested = true on the role that runs it"
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1")
        && (exists("/.dockerenv") || exists("/run/.containerenv"))
    {
        "the host's AppArmor restricts user namespaces in unconfined containers; on the host, load a profile that has `userns,` and flags=(unconfined), and start the container with --security-opt apparmor=ITS_NAME --security-opt seccomp=unconfined"
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts user namespaces; run: cofferdam doctor --apparmor | sudo tee /etc/apparmor.d/cofferdam && sudo apparmor_parser -r /etc/apparmor.d/cofferdam"
    } else if is("user/max_user_namespaces", "0") {
        "user namespaces are switched off; run: sudo sysctl user.max_user_namespaces=15000"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "user namespaces are for root only; run: sudo sysctl kernel.unprivileged_userns_clone=1"
    } else {
        "something forbids user namespaces; in Docker, use --security-opt seccomp=unconfined --security-opt apparmor=unconfined"
    }
}

/// After a failure: the missing layer that explains it, if one of those `assumed` is missing.
pub fn diagnose(assumed: Layers) -> Option<MissingLayer> {
    let probe = LayerProbe::run().ok()?;
    let (cause, cure) = match (probe.layers(), probe.namespaces, probe.own_proc) {
        (Err(hopeless), ..) => return Some(hopeless),
        (_, Err(error), _) if assumed.namespaces => (error.to_string(), namespaces_cure()),
        (_, _, Err(error)) if assumed.own_proc => (error.to_string(), proc_cure()),
        (Ok(layers), ..) if assumed.landlock && !layers.landlock => (
            "cannot use Landlock: the kernel lacks it, or has only its first version".into(),
            LANDLOCK_CURE,
        ),
        _ => return None,
    };
    Some(MissingLayer::Optional { cause, cure })
}

/// What a run with only `layers` does not have.
pub fn losses(layers: Layers) -> Vec<String> {
    let without_namespaces = [
        "no user namespaces, so Landlock and seccomp are the only layers",
        "files inside a grant cannot be hidden or protected, git's hooks and config among them",
        "the names and sizes of ungranted files can be seen, and /tmp is replaced by $TMPDIR",
        "the modes, times and attributes of your ungranted files can be changed",
        "programs have no network, loopback, Unix sockets or command roles",
        "scratch space is not limited, and processes only where there is a cgroup",
    ];
    let losses = [
        (!layers.namespaces, &without_namespaces[..]),
        (
            !layers.namespaces && landlock_abi() < 3,
            &["your ungranted files can be emptied"],
        ),
        (
            !layers.namespaces && landlock_abi() < 6,
            &["your other processes can be sent signals"],
        ),
        (
            layers.namespaces && !layers.own_proc,
            &["no /proc inside, which some programs need"],
        ),
        (
            !layers.landlock,
            &["no Landlock, so mounts alone keep ungranted files shut"],
        ),
    ];
    losses
        .into_iter()
        .filter(|(is_lost, _)| *is_lost)
        .flat_map(|(_, lines)| lines)
        .map(ToString::to_string)
        .collect()
}
