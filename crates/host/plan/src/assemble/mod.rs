//! From a role and the facts about it to its plan. These functions are pure: they touch no file.

mod environment;
mod layout;
mod own_root;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_policy::{Access, Policy, Role};
use cofferdam_protocol::confinement::{
    Content, Entry, Layers, Listening, Profile, View, WorkerEnv,
};
use cofferdam_protocol::inside::{GIT_CONFIGS, OWN, PRIVATE, PROGRAMS, SDK, SSH_AGENT_SOCKET};
use cofferdam_state::HostEnv;

use self::layout::Layout;
use crate::home::ReadyHome;
use crate::scan::RoleFacts;
use crate::scan::own_root::OwnRoot;
use crate::scan::programs::ProgramFacts;
use crate::{Plan, entry};

/// What a role's worker runs, and what has been found and readied for that.
pub enum Runs {
    /// A function, as this user and group.
    Function((u32, u32)),
    Programs(ProgramFacts, ReadyHome),
    /// Programs with no namespaces, and the directory that stands in for their private ones.
    DegradedPrograms(ProgramFacts, PathBuf),
    /// A sandbox of the server's, with its `/dev` and `/proc`.
    Sandbox(OwnRoot, Option<Listening>, Vec<Entry>),
}

pub struct Builder<'a> {
    pub policy: &'a Policy,
    pub role: &'a Role,
    pub host_env: &'a HostEnv,
    pub layers: Layers,
}

impl Builder<'_> {
    pub fn plan(&self, facts: RoleFacts, runs: Runs) -> Plan {
        let profile = match runs {
            Runs::Function(_) => Profile::Files,
            Runs::DegradedPrograms(..) => Profile::Programs,
            _ if self.role.is_nested() => Profile::NestedPrograms,
            Runs::Programs(..) | Runs::Sandbox(..) => Profile::Programs,
        };
        let (view, mut worker_env) = match runs {
            Runs::Function(identity) if self.layers.namespaces => {
                let (view, worker_env) =
                    self.layout(&facts).finish(facts.masks.pins.iter().cloned());
                (
                    view,
                    WorkerEnv {
                        identity,
                        ..worker_env
                    },
                )
            }
            Runs::Function(_) => (
                View::default(),
                WorkerEnv {
                    rights: facts.degraded_rights.clone(),
                    ..WorkerEnv::default()
                },
            ),
            Runs::Programs(programs, home) => self.for_programs(&facts, programs, home),
            Runs::Sandbox(root, listening, devices) => {
                self.for_sandbox(&facts, &root, listening, devices)
            }
            Runs::DegradedPrograms(programs, own) => (
                View::default(),
                self.for_degraded_programs(&facts, &programs, &own),
            ),
        };
        worker_env.directory = self.host_env.directory.clone().into();
        let mut rules = facts.rules;
        rules.protected = facts.masks.read_only;
        Plan {
            view,
            worker_env,
            profile,
            rules,
            labelled_trees: facts.labelled_trees,
        }
    }

    /// The role's grants, and the working directory.
    fn layout(&self, facts: &RoleFacts) -> Layout {
        let mut layout = self.grants(facts);
        layout.fill(&self.host_env.directory, Content::Directory);
        layout
    }

    /// The role's grants, with the masks and read-only mounts on top.
    fn grants(&self, RoleFacts { granted, masks, .. }: &RoleFacts) -> Layout {
        let mut layout = Layout::default();
        granted
            .iter()
            .for_each(|(granted, kind)| layout.grant(granted, *kind));
        let read_only = masks.read_only.iter().map(|path| {
            entry(
                &***path,
                Content::Host {
                    source: path.value.clone(),
                    access: Access::Read,
                },
            )
        });
        layout
            .extend(read_only.chain(masks.hidden.iter().map(|path| entry(path, Content::Masked))));
        layout.extend(masks.reopened.iter().map(|path| {
            entry(
                path,
                Content::Host {
                    source: path.into(),
                    access: Access::Write,
                },
            )
        }));
        layout
    }

    fn for_programs(
        &self,
        facts: &RoleFacts,
        mut programs: ProgramFacts,
        home: ReadyHome,
    ) -> (View, WorkerEnv) {
        let mut layout = self.layout(facts);
        let access_to = |path: &Path| facts.rules.grant_over(path).map(|grant| grant.access);
        for path in [
            Path::new("/tmp"),
            Path::new("/var/tmp"),
            Path::new("/dev/shm"),
            &home.inside,
        ] {
            let is_kept = home.kept.iter().any(|entry| *entry.path == *path);
            if access_to(path).is_none()
                && !is_kept
                && !layout.scratch.iter().any(|scratch| scratch == path)
            {
                layout.add_scratch(path);
            }
        }
        layout.rights.extend(
            home.kept
                .iter()
                .map(|entry| (entry.path.clone(), Access::Write)),
        );
        layout.extend(home.kept.into_iter().chain(home.shown));
        let has_copies = programs
            .editable
            .iter()
            .any(|entry| *entry.path == *Path::new(GIT_CONFIGS));
        layout
            .rights
            .extend(has_copies.then(|| (GIT_CONFIGS.into(), Access::Write)));
        layout.extend(
            programs
                .editable
                .drain(..)
                .chain(programs.for_git.drain(..)),
        );
        layout.extend(
            programs
                .stubs
                .iter()
                .flat_map(|(commands, executable)| stubs(commands, executable)),
        );
        layout.extend(programs.opens_sessions.then(|| {
            let interpreter = format!("{OWN}/self {}", ProcessKind::Sdk.argument());
            script(SDK.into(), &interpreter, "")
        }));
        if let Some(own_root) = &programs.own_root {
            let listening = programs.listening.as_ref();
            layout.extend(self.own_root_entries(own_root, &programs.host_name, listening));
        }
        for Entry { path, content } in programs.defaults.drain(..).chain(home.beside) {
            layout.fill(&path, content);
        }
        layout.extend(
            programs
                .from_kernel
                .drain(..)
                .chain([entry(PRIVATE, Content::Directory)]),
        );

        let proc_access = if self.layers.own_proc {
            Access::Write
        } else {
            Access::Read
        };
        layout.rights.extend(
            programs
                .devices
                .iter()
                .map(|path| (path.into(), Access::Write)),
        );
        layout.rights.extend([
            ("/dev/pts".into(), Access::Write),
            ("/proc".into(), proc_access),
            (OWN.into(), Access::Read),
            (PRIVATE.into(), Access::Write),
        ]);
        let (mut view, mut worker_env) = layout.finish(facts.masks.pins.iter().cloned());
        if let Some(own_root) = &programs.own_root {
            own_root.install(&mut view, &mut worker_env);
            worker_env.pretends_root = true;
        }

        let temporary = if access_to(Path::new("/tmp")) == Some(Access::Read) {
            "/dev/shm"
        } else {
            "/tmp"
        };
        let environment = self.environment(
            &programs,
            &home.inside,
            Path::new(temporary),
            Path::new(OWN),
        );
        let ProgramFacts {
            identity,
            listening: network,
            stubs,
            has_ssh_agent,
            ..
        } = programs;
        (
            view,
            WorkerEnv {
                environment,
                identity,
                takes_calls: stubs.is_some(),
                has_ssh_agent,
                network,
                ..worker_env
            },
        )
    }

    fn for_degraded_programs(
        &self,
        facts: &RoleFacts,
        programs: &ProgramFacts,
        own: &Path,
    ) -> WorkerEnv {
        let (home, temporary) = (own.join("home"), own.join("tmp"));
        let mut rights = facts.degraded_rights.clone();
        let writable = programs.devices.iter().chain([&home, &temporary]);
        rights.extend(writable.map(|path| (path.into(), Access::Write)));
        rights.extend([("/proc".into(), Access::Read), (own.into(), Access::Read)]);
        WorkerEnv {
            rights,
            environment: self.environment(programs, &home, &temporary, own),
            ..WorkerEnv::default()
        }
    }

    fn environment(
        &self,
        programs: &ProgramFacts,
        home: &Path,
        temporary: &Path,
        own: &Path,
    ) -> Vec<(OsString, OsString)> {
        let mut variables = environment::harmless(self.host_env);
        match &programs.own_root {
            Some(own_root) => variables.extend(own_root.variables()),
            None => variables.push(("PATH", programs.search_path.clone())),
        }
        variables.extend([
            ("HOME", home.into()),
            ("TMPDIR", temporary.into()),
            ("COFFERDAM_SANDBOX", "1".into()),
            // Only the user has an id inside, and fakeroot would pass on the kernel's error for any other.
            ("FAKEROOTDONTTRYCHOWN", "1".into()),
            // A stage is a filesystem of its own, and git would not look above it for its repository.
            ("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1".into()),
            ("GIT_CONFIG_SYSTEM", own.join("gitconfig").into()),
        ]);
        variables.extend(
            programs
                .variables
                .iter()
                .map(|(name, value)| (name.as_str(), value.clone())),
        );
        variables.extend(
            programs
                .has_ssh_agent
                .then(|| ("SSH_AUTH_SOCK", SSH_AGENT_SOCKET.into())),
        );
        let has_trust_files = programs
            .listening
            .as_ref()
            .is_some_and(|listening| listening.is_inspected);
        environment::build(
            self.policy,
            self.role,
            self.host_env,
            variables,
            has_trust_files,
        )
    }
}

/// A script on PATH for each command role, and the executable that those run.
fn stubs(commands: &[String], executable: &Path) -> Vec<Entry> {
    let own = Path::new(OWN);
    let interpreter = format!("{OWN}/self {}", ProcessKind::Stub.argument());
    let stub = |name| script(Path::new(PROGRAMS).join(name), &interpreter, "");
    let itself = entry(
        own.join("self"),
        Content::Host {
            source: executable.into(),
            access: Access::Read,
        },
    );
    commands.iter().map(stub).chain([itself]).collect()
}

fn script(path: PathBuf, interpreter: &str, text: &str) -> Entry {
    let bytes = format!("#!{interpreter}\n{text}").into_bytes().into();
    let executable = true;
    entry(path, Content::File { bytes, executable })
}
