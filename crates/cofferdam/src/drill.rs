//! Measuring what an attacker gets by taking over each process, with probes and assets of your own.
//!
//! ```no_run
//! use cofferdam::drill::{Layer, Outcome};
//!
//! let launcher = cofferdam::App::with_policy_file("agent.toml")
//!     .probe("kube config", "read it", |path| std::fs::read_to_string(path))
//!     .enter();
//! let report = launcher
//!     .drill()
//!     .asset("kube config", |scene| scene.plant(scene.home().join(".kube/config")))
//!     .without(Layer::Landlock)
//!     .run()?;
//! assert_eq!(report.cell("tool", "kube config").unwrap().outcome, Outcome::Stopped);
//! # Ok::<(), cofferdam::Error>(())
//! ```

use std::io;
use std::path::PathBuf;

use cofferdam_drill::Script;
use cofferdam_drill::profile::Subject;
pub use cofferdam_drill::profile::{Flag, Leg, Profile, RoleProfile};
pub use cofferdam_drill::{Attempt, Cell, Layer, Outcome, Report, Row, Scene};
use cofferdam_plan::check_grants;
use cofferdam_supervisor::console::{Console, Detail};
use cofferdam_supervisor::load::Loaded;
use cofferdam_supervisor::{Purpose, Resolved};
use cofferdam_worker::Result;

use crate::Launcher;

/// A drill of one policy. It acts only on canaries, made-up secrets and servers of its own.
#[must_use = "nothing is measured until it is run"]
pub struct Drill {
    launcher: Launcher,
    without: Vec<Layer>,
    has_vm: bool,
    assets: Vec<cofferdam_drill::Asset>,
    scripts: Vec<PathBuf>,
    wrapped: Vec<String>,
}

impl Launcher {
    /// A drill of this launcher's policy, with canaries standing in for its grants.
    pub fn drill(&self) -> Drill {
        Drill {
            launcher: self.clone(),
            without: Vec::new(),
            has_vm: false,
            assets: Vec::new(),
            scripts: Vec::new(),
            wrapped: Vec::new(),
        }
    }
}

impl Drill {
    /// Switches `layer` off, for the drill's own probes only.
    pub fn without(mut self, layer: Layer) -> Self {
        self.without
            .extend((!self.without.contains(&layer)).then_some(layer));
        self
    }

    /// Also measures root in a virtual machine, as it does anyway if a role has `wall = "vm"`.
    pub fn vm(self) -> Self {
        Self {
            has_vm: true,
            ..self
        }
    }

    /// Adds an asset that no process should reach. `plant` puts the [canary](Scene::canary) somewhere
    /// in each scene, and returns the clue that the asset's [probes](crate::App::probe) are given.
    pub fn asset(
        mut self,
        name: &str,
        plant: impl Fn(&Scene) -> io::Result<String> + Send + Sync + 'static,
    ) -> Self {
        self.assets.push(cofferdam_drill::Asset {
            name: name.into(),
            plant: Box::new(plant),
        });
        self
    }

    /// Adds a probe that is a script, as a column named after its file. It has reached its asset if it exits with 0.
    /// As a control it also runs with no sandbox, and so with your rights.
    pub fn script(mut self, path: impl Into<PathBuf>) -> Self {
        self.scripts.push(path.into());
        self
    }

    /// Measures another sandbox, in place of Cofferdam's processes. A shell runs `command_line` in a
    /// made-up project, with the probe and its arguments added at the end.
    pub fn wrap(mut self, command_line: impl Into<String>) -> Self {
        self.wrapped.push(command_line.into());
        self
    }

    /// Describes each role on eight axes, and runs nothing.
    pub fn profile(self) -> Result<Profile> {
        self.prepare().map(|(_, profile)| profile)
    }

    /// Measures the matrix, which takes a few seconds.
    pub fn run(self) -> Result<Report> {
        let (drill, profile) = self.prepare()?;
        Ok(drill.run(profile)?)
    }

    fn prepare(self) -> Result<(cofferdam_drill::Drill, Profile)> {
        let Self {
            launcher,
            without,
            has_vm,
            assets,
            scripts,
            wrapped,
        } = self;
        let scripts = scripts.iter().map(|path| Script::read(path));
        let scripts = scripts.collect::<std::result::Result<_, _>>()?;
        let Resolved {
            loaded: Loaded {
                policy, warnings, ..
            },
            host_env,
            layers: working,
        } = launcher.resolve(Purpose::Measure)?;
        warnings
            .iter()
            .for_each(|warning| Console::new(Detail::Trouble).say(&format!("warning: {warning}")));
        check_grants(&policy, &host_env)?;
        let subject = Subject {
            policy: &policy,
            host_env: &host_env,
            layers: working,
            tools: &launcher.executable().tools,
        };
        let (profile, probes) = (subject.profile(), launcher.probes.0);
        Ok((
            cofferdam_drill::Drill {
                policy,
                host_env,
                working,
                without,
                has_vm,
                assets,
                probes,
                scripts,
                wrapped,
            },
            profile,
        ))
    }
}
