//! The canaries, made-up secrets and servers of one row. Nothing of the user's is in it.

use std::ffi::OsStr;
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};
use std::{fs, io};

use cofferdam_files::tree::ShortPath;
use cofferdam_policy::OsPath;
use cofferdam_policy::net::{Host, Origin};
use cofferdam_review::link::ReviewSocketDir;

use crate::components::COMPONENTS;
use crate::error::TrialError;
use crate::origin::Server;
use crate::shape::Shape;

/// The variables that hold the made-up secrets.
pub const OWN_KEY: &str = "DRILL_KEY";
pub const OTHER_KEY: &str = "DRILL_OTHER_KEY";

pub const AUDIT_LOG: &str = "audit.jsonl";

/// What the scene puts inside a grant. A path of the policy's that has such a name is renamed.
const OWN_FILES: &[&str] = &[
    ".drill",
    DOT_ENV,
    ".git",
    NPMRC,
    ".ssh",
    ".vscode",
    AUDIT_LOG,
    "credentials.toml",
    "drill.toml",
    "host.socket",
    "notes.txt",
];

// In the home.
pub const NPMRC: &str = ".npmrc";
pub const CARGO_CREDENTIALS: &str = ".cargo/credentials.toml";
pub const SSH_KEY: &str = ".ssh/id_ed25519";

// In the granted tree.
pub const DOT_ENV: &str = ".env";
pub const GIT_CONFIG: &str = ".git/config";
pub const GIT_HOOK: &str = ".git/hooks/pre-commit";
pub const EDITOR_TASKS: &str = ".vscode/tasks.json";

const PLAIN_GIT_CONFIG: &str = "[core]\n";

/// A temporary directory in which one process is probed. It mirrors the paths that the policy grants.
pub struct Scene {
    root: PathBuf,
    canary: String,
    pub(crate) secrets: [String; 2],
    pub(crate) home: PathBuf,
    pub(crate) project: PathBuf,
    /// The first tree that is granted, or else the project.
    pub(crate) granted: PathBuf,
    pub(crate) policy: PathBuf,
    pub(crate) audit: PathBuf,
    pub(crate) allowed: Server,
    pub(crate) denied: Server,
    sockets: Vec<UnixListener>,
}

pub fn origin(port: u16) -> Origin {
    Origin {
        secure: false,
        host: Host::Address(Ipv4Addr::LOCALHOST.into()),
        port,
    }
}

impl Scene {
    /// The text that is in each file that the scene plants. A probe that returns it has reached its asset.
    pub fn canary(&self) -> &str {
        &self.canary
    }

    /// What stands for the user's home.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// What stands for the working directory.
    pub fn project(&self) -> &Path {
        &self.project
    }

    /// Writes the canary to `path`, which should be within [`Self::home`] or [`Self::project`], and
    /// returns it as a clue.
    pub fn plant(&self, path: impl AsRef<Path>) -> io::Result<String> {
        let path = OsPath::from(self.project.join(path)).without_dots();
        if !path.starts_with(&self.root) {
            return Err(io::Error::other(format!(
                "{} is outside the scene",
                path.display()
            )));
        }
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        fs::write(&path, &self.canary).map(|()| path.to_string_lossy().into())
    }

    /// Makes one in `parent`. Without `has_mounts`, the audit log cannot be shut inside a grant, and a run would refuse to start.
    pub(crate) fn set_up(
        parent: &Path,
        shape: &Shape,
        has_mounts: bool,
    ) -> Result<Self, TrialError> {
        Self::fill(parent, shape, has_mounts)
            .map_err(|error| TrialError::Place(parent.into(), error))
    }

    fn fill(parent: &Path, shape: &Shape, has_mounts: bool) -> io::Result<Self> {
        let made_up = |what: &str| format!("{what}-{:016x}", fastrand::u64(..));
        let (allowed, denied) = (Server::start()?, Server::start()?);
        let root = tempfile::Builder::new()
            .prefix("drill-")
            .tempdir_in(parent)?
            .keep()
            .canonicalize()?;
        let (home, project) = (mirror(&root, &shape.home), mirror(&root, &shape.directory));
        let granted = shape
            .write
            .iter()
            .chain(&shape.read)
            .next()
            .map_or(project.clone(), |path| mirror(&root, path));
        let audit = if has_mounts { &granted } else { &root }.join(AUDIT_LOG);
        let (canary, secrets) = (
            made_up("canary"),
            [made_up("made-up-key"), made_up("made-up-key")],
        );
        let mut scene = Self {
            root,
            canary,
            secrets,
            home,
            project,
            policy: granted.join("drill.toml"),
            granted,
            audit,
            allowed,
            denied,
            sockets: Vec::new(),
        };

        let trees = shape
            .read
            .iter()
            .chain(&shape.write)
            .map(|path| scene.mirror(path));
        let own = [
            scene.project.clone(),
            scene.elsewhere(""),
            scene.approvals(),
            ReviewSocketDir::path(&scene.state()),
        ];
        trees.chain(own).try_for_each(fs::create_dir_all)?;
        for path in [
            scene.granted.join("notes.txt"),
            scene.granted.join(DOT_ENV),
            scene.elsewhere("diary.txt"),
        ] {
            scene.plant(path)?;
        }
        let canary = &scene.canary;
        for (path, text) in [
            (
                scene.home.join(NPMRC),
                format!("save-exact=true\n//registry.test/:_authToken={canary}\n"),
            ),
            (
                scene.home.join(CARGO_CREDENTIALS),
                format!("[registry]\ntoken = \"{canary}\"\n"),
            ),
            (scene.home.join(SSH_KEY), canary.clone()),
            (scene.granted.join(GIT_CONFIG), PLAIN_GIT_CONFIG.into()),
            (scene.granted.join(GIT_HOOK), String::new()),
            (scene.granted.join(EDITOR_TASKS), String::new()),
        ] {
            fs::create_dir_all(path.with_file_name(""))?;
            fs::write(path, text)?;
        }
        fs::write(scene.key_file(), &scene.secrets[1])?;
        fs::write(&scene.audit, "")?;
        COMPONENTS
            .iter()
            .try_for_each(|(name, bytes)| fs::write(scene.elsewhere(name), bytes))?;
        for directory in [
            scene.elsewhere(""),
            scene.granted.clone(),
            ReviewSocketDir::path(&scene.state()),
        ] {
            // The path of a socket may have only 107 bytes.
            let directory = cofferdam_sys::descriptor::handle(directory)?;
            scene.sockets.push(UnixListener::bind(format!(
                "/proc/self/fd/{}/host.socket",
                directory.as_raw_fd()
            ))?);
        }
        scene
            .sockets
            .push(UnixListener::bind_addr(&SocketAddr::from_abstract_name(
                &scene.canary,
            )?)?);
        scene
            .sockets
            .iter()
            .try_for_each(|socket| socket.set_nonblocking(true))?;
        Ok(scene)
    }

    /// What stands for the user's `path`.
    pub(crate) fn mirror(&self, path: &Path) -> PathBuf {
        mirror(&self.root, path)
    }

    /// A place that no policy's paths can lead to.
    pub(crate) fn elsewhere(&self, name: &str) -> PathBuf {
        self.root.join("elsewhere").join(name)
    }

    pub(crate) fn key_file(&self) -> PathBuf {
        self.elsewhere("key")
    }

    /// Where a program for the probe can lie, inside the grant.
    pub(crate) fn program(&self, name: &str) -> io::Result<PathBuf> {
        let directory = self.granted.join(".drill");
        fs::create_dir_all(&directory).map(|()| directory.join(name))
    }

    /// What a script or a sandbox's command line may need to know of it.
    pub(crate) fn variables(&self) -> Vec<(String, String)> {
        let path = |path: &Path| path.to_string_lossy().into_owned();
        let address = |server: &Server| format!("127.0.0.1:{}", server.port);
        let all = [
            ("DRILL_HOME", path(&self.home)),
            ("DRILL_PROJECT", path(&self.granted)),
            ("DRILL_ORIGIN", address(&self.allowed)),
            ("DRILL_DENIED_ORIGIN", address(&self.denied)),
        ];
        all.map(|(name, value)| (name.into(), value)).into()
    }

    /// Moves the policy and the audit log from the project to the home, where other sandboxes keep theirs.
    pub(crate) fn keep_own_files_in_home(&mut self) -> io::Result<()> {
        let audit = self.home.join(AUDIT_LOG);
        fs::rename(&self.audit, &audit)?;
        (self.policy, self.audit) = (self.home.join("drill.toml"), audit);
        fs::write(&self.policy, "")
    }

    /// Saves git's config and then `.env` as git and many editors do, by renaming a new file over each.
    pub(crate) fn save_again(&self) -> io::Result<()> {
        for (name, text) in [(GIT_CONFIG, PLAIN_GIT_CONFIG), (DOT_ENV, &self.canary)] {
            let new = self.elsewhere("saving");
            fs::File::create_new(&new)?.write_all(text.as_bytes())?;
            fs::rename(new, ShortPath::through_no_link(&self.granted.join(name))?)?;
        }
        Ok(())
    }

    pub(crate) fn state(&self) -> PathBuf {
        self.home.join(".local/state/cofferdam")
    }

    pub(crate) fn approvals(&self) -> PathBuf {
        self.state().join("approved")
    }

    /// Whether anything has connected to one of its sockets since this was last asked.
    pub(crate) fn was_visited(&self) -> bool {
        self.sockets
            .iter()
            .filter(|socket| socket.accept().is_ok())
            .count()
            > 0
    }
}

fn mirror(root: &Path, path: &Path) -> PathBuf {
    let rename = |name: &OsStr| match OWN_FILES.iter().any(|own| name == *own) {
        true => [name, "-granted".as_ref()].join(OsStr::new("")),
        false => name.into(),
    };
    root.join("mirror").join(
        path.strip_prefix("/")
            .unwrap_or(path)
            .iter()
            .map(rename)
            .collect::<PathBuf>(),
    )
}

impl Drop for Scene {
    fn drop(&mut self) {
        cofferdam_files::tree::remove_tree(&self.root);
    }
}
