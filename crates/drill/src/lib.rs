//! The testbed. It assumes that a process has been taken over, and measures what that gives.
//!
//! Each row of the matrix is a real run, started as any other is, in a scene of canaries. The
//! supervisor has one process run a [`probe`] in place of its own code, once it is confined.
//!
//! Not public API: depend on `cofferdam`.

mod assets;
mod components;
mod error;
mod html;
mod kind;
mod messages;
mod origin;
mod probe;
pub mod profile;
mod report;
mod row;
mod scene;
mod served;
mod shape;
mod sitting;
mod stand_in;
mod substitutes;
mod text;
mod trial;
mod wasm;

use std::io;

use cofferdam_policy::{MAIN, Policy};
use cofferdam_protocol::confinement::Layers;
use cofferdam_state::HostEnv;
use nix::sys::signal::SigmaskHow;

use crate::assets::ASSETS;
use crate::error::TrialError;
use crate::kind::Kind;
pub use crate::probe::Probe;
use crate::profile::Profile;
pub use crate::report::{Attempt, Cell, Outcome, Report, Row};
pub use crate::scene::Scene;
use crate::shape::Shape;
pub use crate::substitutes::Probes;
use crate::trial::Defences;

/// The policy to drill when the user names none.
pub const SAMPLE_POLICY: &str = include_str!("sample.toml");

/// Each has some ten processes.
const MAX_ROWS_AT_ONCE: usize = 24;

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
}

impl Drill {
    /// Measures every row. `profile` is the policy's.
    pub fn run(&self, profile: Profile) -> Report {
        let is_on = |layer| !self.without.contains(&layer);
        let namespaces = self.working.namespaces && is_on(Layer::Namespaces);
        let layers = Layers {
            namespaces,
            own_proc: namespaces && self.working.own_proc,
            landlock: self.working.landlock && is_on(Layer::Landlock),
            seccomp: self.working.seccomp && is_on(Layer::Seccomp),
        };
        let defences = Defences {
            layers,
            flow: is_on(Layer::Flow),
        };
        let Layers {
            namespaces,
            landlock,
            seccomp,
            ..
        } = self.working;
        let missing = [
            ("namespaces", namespaces),
            ("landlock", landlock),
            ("seccomp", seccomp),
        ];
        let mut report = Report {
            version: 1,
            ok: false,
            policy: "this program's policy".into(),
            cofferdam: env!("CARGO_PKG_VERSION").into(),
            kernel: std::fs::read_to_string("/proc/sys/kernel/osrelease")
                .unwrap_or_default()
                .trim()
                .into(),
            without: self
                .without
                .iter()
                .map(|layer| format!("{layer:?}").to_lowercase())
                .collect(),
            missing: missing
                .iter()
                .filter(|(_, is_there)| !is_there)
                .map(|(name, _)| name.to_string())
                .collect(),
            assets: ASSETS
                .map(String::from)
                .into_iter()
                .chain(self.assets.iter().map(|asset| asset.name.clone()))
                .collect(),
            rows: Vec::new(),
            profile,
        };
        // An interruption fails each row, and takes effect once their scenes have been removed.
        let mask = trial::interruptions().thread_swap_mask(SigmaskHow::SIG_BLOCK);
        for some in self.parts().chunks(MAX_ROWS_AT_ONCE) {
            let rows: Vec<Row> = std::thread::scope(|scope| {
                let measuring: Vec<_> = some
                    .iter()
                    .map(|part| scope.spawn(|| self.row(part, defences, &report)))
                    .collect();
                measuring
                    .into_iter()
                    .map(|row| {
                        row.join()
                            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                    })
                    .collect()
            });
            report.rows.extend(rows);
        }
        _ = mask.and_then(|mask| mask.thread_set_mask());
        let ok = report.faults().next().is_none();
        Report { ok, ..report }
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
            // An agent takes on the presumption that an origin is a stranger's.
            (
                kind.names().0.into(),
                kind,
                Shape {
                    distrusts: whole.distrusts || kind == Kind::Agent,
                    ..whole.clone()
                },
            )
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

    fn row(
        &self,
        (part, kind, shape): &(String, Kind, Shape),
        defences: Defences,
        report: &Report,
    ) -> Row {
        let absence = match kind {
            Kind::Gateway if !defences.layers.namespaces => {
                Some("there is no gateway without namespaces")
            }
            Kind::SshFilter if !defences.layers.namespaces => {
                Some("there is no ssh filter without namespaces")
            }
            Kind::GuestRoot if defences.layers != Layers::ALL => {
                Some("a monitor starts only with every layer")
            }
            Kind::Puller | Kind::Unpacker if !defences.layers.namespaces => {
                Some("there are no images without namespaces")
            }
            Kind::Daemon | Kind::Copier | Kind::Front if defences.layers != Layers::ALL => {
                Some("a server starts only with every layer")
            }
            _ => None,
        };
        let is_unavailable = absence.is_some();
        let measured = absence.map_or_else(
            || row::measure(self, *kind, shape, defences),
            |why| Err(TrialError::Unavailable(why)),
        );
        let cell = |asset: &String| {
            let all = measured.iter().flatten().filter(|(name, _)| name == asset);
            let attempts: Vec<Attempt> = all.map(|(_, attempt)| attempt.clone()).collect();
            let any = |test: fn(&Attempt) -> bool| attempts.iter().any(test);
            // Without namespaces, a program has no network, so some grants come to nothing.
            let must_reach = *kind == Kind::NoSandbox
                || (defences.layers.namespaces && any(|attempt| attempt.granted));
            let lack = (!report.missing.is_empty())
                .then(|| format!("this kernel lacks {}", report.missing.join(" and ")));
            let (outcome, note) = match &measured {
                Err(why) if is_unavailable => (Outcome::Unavailable, Some(why.to_string())),
                Err(why) => (Outcome::Error, Some(why.to_string())),
                _ if attempts.is_empty() => (Outcome::Error, Some("no probe tries for it".into())),
                _ if any(|attempt| attempt.reached && !attempt.granted) => {
                    (Outcome::Reached, lack.filter(|_| !kind.is_baseline()))
                }
                _ if any(|attempt| attempt.reached) => (Outcome::Granted, None),
                _ if must_reach => (
                    Outcome::Error,
                    Some("it should have been reached, so the probe proves nothing".into()),
                ),
                _ => (Outcome::Stopped, lack),
            };
            Cell {
                asset: asset.clone(),
                outcome,
                note,
                attempts,
            }
        };
        Row {
            part: part.clone(),
            baseline: kind.is_baseline(),
            cells: report.assets.iter().map(cell).collect(),
        }
    }
}
