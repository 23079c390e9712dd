//! The testbed. It assumes that a process has been taken over, and measures what that gives.
//!
//! Each row of the matrix is a real run, started as any other is, in a scene of canaries. The
//! supervisor has one process run a [`probe`] in place of its own code, once it is confined.
//! The same probes can also run under any other sandbox's command line.
//!
//! Not public API: depend on `cofferdam`.

mod assets;
mod components;
mod error;
mod html;
mod judge;
mod kind;
mod messages;
mod origin;
mod probe;
pub mod profile;
mod report;
mod row;
mod scene;
mod script;
mod served;
mod shape;
mod sitting;
mod stand_in;
mod steering;
mod substitutes;
mod text;
mod trial;
mod trial_run;
mod waiting;
mod wasm;
mod wrap;

use std::io;

use cofferdam_policy::{MAIN, Policy};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::setup::{SetupError, failure};
use cofferdam_state::HostEnv;
use nix::sys::signal::SigmaskHow;

use crate::assets::ASSETS;
use crate::error::TrialError;
use crate::judge::Judge;
use crate::kind::Kind;
pub use crate::probe::Probe;
use crate::profile::Profile;
pub use crate::report::{Attempt, Cell, Outcome, Report, Row};
pub use crate::scene::Scene;
pub use crate::script::Script;
use crate::shape::Shape;
pub use crate::substitutes::Probes;
use crate::trial::Defences;

/// The policy to drill when the user names none.
pub const SAMPLE_POLICY: &str = include_str!("sample.toml");

/// Each has some ten processes.
const MAX_ROWS_AT_ONCE: usize = 25;

/// A layer that the drill can switch off, for its own probes only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layer {
    /// Each worker's own files, processes and network.
    Namespaces,
    /// The second lock on files, sockets and signals.
    Landlock,
    /// The list of system calls.
    Seccomp,
    /// Holding what untrusted content could have steered.
    Flow,
}

/// An asset of a researcher's.
#[expect(missing_docs)]
pub struct Asset {
    pub name: String,
    pub plant: Box<Plant>,
}

/// Puts an asset in a scene, and returns a clue for its probes.
pub type Plant = dyn Fn(&Scene) -> io::Result<String> + Send + Sync;

/// One drill, ready to run.
#[expect(missing_docs)]
pub struct Drill {
    pub policy: Policy,
    pub host_env: HostEnv,
    /// The layers that this machine has.
    pub working: Layers,
    pub without: Vec<Layer>,
    /// Measure a virtual machine, even if no role has one.
    pub has_vm: bool,
    pub assets: Vec<Asset>,
    pub probes: Vec<Probe>,
    pub scripts: Vec<Script>,
    /// If there are any, these command lines are measured in place of Cofferdam's own processes.
    pub wrapped: Vec<String>,
}

impl Drill {
    /// Measures every row. `profile` is the policy's.
    pub fn run(&self, mut profile: Profile) -> Result<Report, SetupError> {
        let (assets, is_wrapped) = (self.columns()?, !self.wrapped.is_empty());
        let missing = if is_wrapped {
            profile.roles.clear();
            Vec::new()
        } else {
            self.missing_layers()
        };
        let judge = Judge {
            assets: &assets,
            scripts: &self.scripts,
            missing: &missing,
            // Without namespaces, a program has no network.
            expects_grants: !is_wrapped && self.defences().layers.namespaces,
        };
        // An interruption fails each row, and takes effect once their scenes have been removed.
        let mask = waiting::interruptions().thread_swap_mask(SigmaskHow::SIG_BLOCK);
        let rows = match is_wrapped {
            true => self.wrapped_rows(&judge),
            false => self.own_rows(&judge),
        };
        _ = mask.and_then(|mask| mask.thread_set_mask());

        let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let without = self
            .without
            .iter()
            .map(|layer| format!("{layer:?}").to_lowercase());
        let subject = match is_wrapped {
            true => "a sandbox's command line",
            false => "this program's policy",
        };
        let mut report = Report {
            version: 1,
            ok: false,
            policy: subject.into(),
            cofferdam: env!("CARGO_PKG_VERSION").into(),
            kernel: kernel.trim().into(),
            without: without.collect(),
            missing,
            assets,
            rows,
            profile,
            is_wrapped,
        };
        let is_clear = report.faults().next().is_none();
        report.ok = is_clear;
        Ok(report)
    }

    fn columns(&self) -> Result<Vec<String>, SetupError> {
        let built_in = ASSETS.iter().map(|(name, _)| name.to_string());
        let added = self.assets.iter().map(|asset| asset.name.clone());
        let mut names: Vec<String> = built_in.chain(added).collect();
        for Script { name, .. } in &self.scripts {
            if names.contains(name) {
                let why = "another column has that name, so rename its file";
                return Err(failure(format_args!("add the probe {name:?}"), why));
            }
            names.push(name.clone());
        }
        Ok(names)
    }

    fn missing_layers(&self) -> Vec<String> {
        let all = [
            ("namespaces", self.working.namespaces),
            ("landlock", self.working.landlock),
            ("seccomp", self.working.seccomp),
        ];
        let missing = all.iter().filter(|(_, is_there)| !is_there);
        missing.map(|(name, _)| name.to_string()).collect()
    }

    fn defences(&self) -> Defences {
        let is_on = |layer| !self.without.contains(&layer);
        let namespaces = self.working.namespaces && is_on(Layer::Namespaces);
        Defences {
            layers: Layers {
                namespaces,
                own_proc: namespaces && self.working.own_proc,
                landlock: self.working.landlock && is_on(Layer::Landlock),
                seccomp: self.working.seccomp && is_on(Layer::Seccomp),
            },
            flow: is_on(Layer::Flow),
        }
    }

    /// One at a time, since each writes a program that a fork by another would keep busy.
    fn wrapped_rows(&self, judge: &Judge) -> Vec<Row> {
        let baseline = (Kind::NoSandbox.about().name, Kind::NoSandbox, "exec");
        let wrapped = self
            .wrapped
            .iter()
            .map(|line| (&**line, Kind::Wrapped, &**line));
        let row = |(part, kind, line)| judge.row(part, kind, &row::measure_wrapped(self, line));
        [baseline].into_iter().chain(wrapped).map(row).collect()
    }

    fn own_rows(&self, judge: &Judge) -> Vec<Row> {
        let defences = self.defences();
        let row = |(part, kind, shape): &(String, Kind, Shape)| {
            let measured = match why_absent(*kind, defences.layers) {
                Some(why) => Err(TrialError::Unavailable(why)),
                None => row::measure(self, *kind, shape, defences),
            };
            judge.row(part, *kind, &measured)
        };
        let mut rows = Vec::new();
        for some in self.parts().chunks(MAX_ROWS_AT_ONCE) {
            std::thread::scope(|scope| {
                let measuring = Vec::from_iter(some.iter().map(|part| scope.spawn(|| row(part))));
                for thread in measuring {
                    rows.push(
                        thread
                            .join()
                            .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                    );
                }
            });
        }
        rows
    }

    /// Each kind of process that the policy has a use for, with all of its grants together, and then
    /// each role by itself if there are several.
    fn parts(&self) -> Vec<(String, Kind, Shape)> {
        let shape = |roles: &[_]| Shape::of(roles, &self.policy, &self.host_env);
        let roles: Vec<_> = self
            .policy
            .reachable_from(MAIN)
            .into_iter()
            .map(|name| (name, &self.policy.roles[name]))
            .collect();
        let whole = shape(&roles.iter().map(|(_, role)| *role).collect::<Vec<_>>());
        let is_used = |kind: &Kind| match kind {
            Kind::Puller | Kind::Gateway | Kind::Courier | Kind::Dialer => whole.gets,
            Kind::GuestRoot => whole.is_in_vm || self.has_vm,
            _ => true,
        };
        let kinds = Kind::ALL.into_iter().filter(is_used).map(|kind| {
            let shape = match kind {
                Kind::ClonedPolicy => Shape::of_project(&self.host_env),
                // An agent takes on the presumption that an origin is a stranger's.
                Kind::Agent => Shape {
                    distrusts: true,
                    ..whole.clone()
                },
                _ => whole.clone(),
            };
            (kind.about().name.into(), kind, shape)
        });
        let shapes = roles.iter().map(|(name, role)| {
            let kind = if *name == MAIN || role.kind.command.is_some() {
                Kind::Program
            } else {
                Kind::Tool
            };
            (format!("role {name}"), kind, shape(&[role]))
        });
        let granted: Vec<_> = shapes
            .filter(|(.., shape)| shape.has_files() || shape.gets || shape.asks)
            .collect();
        let are_several = granted.len() > 1;
        kinds
            .chain(granted.into_iter().filter(|_| are_several))
            .collect()
    }
}

/// Why there can be no process of this `kind` with only these `layers`.
fn why_absent(kind: Kind, layers: Layers) -> Option<&'static str> {
    Some(match kind {
        Kind::Gateway if !layers.namespaces => "there is no gateway without namespaces",
        Kind::SshFilter if !layers.namespaces => "there is no ssh filter without namespaces",
        Kind::GuestRoot if layers != Layers::ALL => "a monitor starts only with every layer",
        Kind::Puller | Kind::Unpacker if !layers.namespaces => {
            "there are no images without namespaces"
        }
        Kind::Daemon | Kind::Copier | Kind::Front if layers != Layers::ALL => {
            "a server starts only with every layer"
        }
        _ => return None,
    })
}
