//! The plan of a worker whose root is an overlay: a command with an image, or a sandbox of the server's.

use std::ffi::OsString;
use std::path::Path;

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_policy::Access;
use cofferdam_protocol::confinement::{Content, Entry, Listening, View, WorkerEnv};
use cofferdam_protocol::image::Root;
use cofferdam_protocol::inside::{
    ACCOUNT_HOME, ACCOUNT_ID, HOST_NAME, OWN, PATH_VARIABLE, PRIVATE, PROGRAMS, TRUST_PEM,
};

use super::{Builder, environment, script};
use crate::entry;
use crate::scan::network::hosts;
use crate::scan::own_root::OwnRoot;
use crate::scan::{RoleFacts, base};

const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Last on PATH, for what programs expect of a system and Debian lacks.
const FALLBACKS: &str = "/.cofferdam/fallbacks";
const APT_CONFIG: &str = "/.cofferdam/apt.conf";

impl OwnRoot {
    /// Makes it the root of `view`.
    pub(super) fn install(&self, view: &mut View, worker_env: &mut WorkerEnv) {
        let Root {
            image,
            changes,
            own,
            ..
        } = &self.root;
        let image = image.clone().unwrap_or(own.join(Root::EMPTY).into());
        view.root = Some(Content::Stack {
            lower: changes.iter().cloned().chain([image]).collect(),
            upper: own.join(Root::UPPER).into(),
            work: own.join(Root::WORK).into(),
        });
        worker_env.rights.push(("/".into(), Access::Write));
    }

    /// The image's variables, and those that let package managers work with no root on the host.
    pub(super) fn variables(&self) -> Vec<(&str, OsString)> {
        let images = self.root.environment.iter();
        let mut variables: Vec<(&str, OsString)> = images
            .filter(|(name, _)| name != "HOME")
            .map(|(name, value)| (&**name, value.into()))
            .collect();
        let path = self
            .root
            .environment
            .iter()
            .rfind(|(name, _)| name == "PATH");
        let mut path = format!("{PROGRAMS}:{}", path.map_or(USUAL_PATH, |(_, path)| path));
        if self.root.image.is_none() {
            // /usr is read-only, so npm and pip install into the home, also for root.
            let prefix = format!("{ACCOUNT_HOME}/.local");
            path = format!("{PROGRAMS}:{prefix}/bin:{USUAL_PATH}:{FALLBACKS}");
            variables.extend(
                ["NPM_CONFIG_PREFIX", "PYTHONUSERBASE"].map(|name| (name, prefix.clone().into())),
            );
        }
        variables.extend([
            ("PATH", path.clone().into()),
            (PATH_VARIABLE, path.into()),
            ("APT_CONFIG", APT_CONFIG.into()),
            // The system that pip would spare is a private copy.
            ("PIP_BREAK_SYSTEM_PACKAGES", "1".into()),
            ("PIP_ROOT_USER_ACTION", "ignore".into()),
        ]);
        variables
    }
}

impl Builder<'_> {
    /// All that is laid over the root, but for the grants and the kernel's own filesystems.
    pub(super) fn own_root_entries(
        &self,
        own_root: &OwnRoot,
        host_name: &str,
        listening: Option<&Listening>,
    ) -> Vec<Entry> {
        let generated =
            |path: &str, text: String| entry(path, Content::Generated(text.into_bytes().into()));
        // apt would otherwise insist on becoming a second user, and there is only one.
        let mut apt = "APT::Sandbox::User \"root\";\n".to_owned();
        if listening.is_some_and(|listening| listening.is_inspected) {
            apt += &format!("Acquire::https::CaInfo \"{TRUST_PEM}\";\n");
        }
        let restore_path =
            format!("[ -z \"${{{PATH_VARIABLE}-}}\" ] || export PATH=\"${PATH_VARIABLE}\"\n");
        let mut entries = own_root.system.clone();
        if own_root.root.image.is_none() {
            entries.push(entry(
                Path::new(FALLBACKS).join("python"),
                Content::Link("/usr/bin/python3".into()),
            ));
        }
        entries.extend(own_program(own_root));
        entries.extend([
            generated("/etc/hosts", hosts("", host_name, self.role)),
            generated("/etc/resolv.conf", "nameserver 127.0.0.1\n".into()),
            generated("/etc/profile.d/zz-cofferdam.sh", restore_path),
            entry(
                APT_CONFIG,
                Content::File {
                    bytes: apt.into_bytes().into(),
                    executable: false,
                },
            ),
            script(
                Path::new(PROGRAMS).join("sudo"),
                &format!("{OWN}/self {}", ProcessKind::Sudo.argument()),
                "",
            ),
            entry(
                base::PROCESSORS,
                Content::Host {
                    source: base::PROCESSORS.into(),
                    access: Access::Read,
                },
            ),
        ]);
        entries
    }

    /// A sandbox has nothing of the user's who runs the server, but for what its role grants.
    pub(super) fn for_sandbox(
        &self,
        facts: &RoleFacts,
        own_root: &OwnRoot,
        listening: Option<Listening>,
        devices: Vec<Entry>,
    ) -> (View, WorkerEnv) {
        let mut layout = self.grants(facts);
        layout.add_scratch("/dev/shm");
        for Entry { path, content } in
            self.own_root_entries(own_root, HOST_NAME, listening.as_ref())
        {
            layout.fill(&path, content);
        }
        let opened = devices
            .iter()
            .filter(|each| each.content == Content::Device);
        let opened = opened.map(|device| (device.path.clone(), Access::Write));
        layout.rights.extend(opened);
        layout
            .rights
            .extend([(OWN.into(), Access::Read), (PRIVATE.into(), Access::Write)]);
        layout.extend(
            devices
                .into_iter()
                .chain([entry(PRIVATE, Content::Directory)]),
        );
        let (mut view, mut worker_env) = layout.finish(facts.masks.pins.iter().cloned());
        own_root.install(&mut view, &mut worker_env);

        let mut variables = vec![("LANG", "C.UTF-8".into())];
        variables.extend(own_root.variables());
        variables.extend([
            ("COFFERDAM_SANDBOX", "1".into()),
            ("E2B_SANDBOX", "true".into()),
        ]);
        let is_inspected = listening.is_some();
        let worker_env = WorkerEnv {
            environment: environment::build(
                self.policy,
                self.role,
                self.host_env,
                variables,
                is_inspected,
            ),
            identity: (ACCOUNT_ID, ACCOUNT_ID),
            network: listening,
            is_tenant: true,
            ..worker_env
        };
        (view, worker_env)
    }
}

/// This executable, as `/.cofferdam/self`, with the libraries that it was linked to.
fn own_program(own_root: &OwnRoot) -> Vec<Entry> {
    let shown = |path: String, source: &Path| {
        let (source, access) = (source.into(), Access::Read);
        entry(&*path, Content::Host { source, access })
    };
    let libraries = own_root.libraries.iter().map(|library| {
        let name = library.file_name().unwrap_or_default().to_string_lossy();
        shown(format!("{OWN}/lib/{}", linked_name(&name)), library)
    });
    let command = format!("exec {OWN}/lib/loader --library-path {OWN}/lib {OWN}/program \"$@\"\n");
    let mut entries = vec![
        shown(format!("{OWN}/program"), &own_root.executable),
        shown(format!("{OWN}/lib/loader"), &own_root.loader),
        script(Path::new(OWN).join("self"), "/bin/sh", &command),
    ];
    entries.extend(libraries);
    entries
}

/// The name by which programs ask for a library: `libz.so.1` for `libz.so.1.2.13`.
fn linked_name(file: &str) -> String {
    match file.split_once(".so.") {
        Some((name, version)) => format!(
            "{name}.so.{}",
            version.split('.').next().unwrap_or_default()
        ),
        None => file.into(),
    }
}
