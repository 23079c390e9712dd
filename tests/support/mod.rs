//! What the end-to-end tests share.

// Each suite uses a different part.
#![allow(dead_code)]

pub mod component;
pub mod desk;
pub mod git_server;
pub mod guard;
pub mod mcp;
pub mod model;
pub mod processes;
pub mod project;
pub mod review;
pub mod server;
pub mod service;
pub mod site;
pub mod terminal;

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const CANARY: &str = "canary-5f1c9e-made-up";
pub const KEY: &str = "sk-made-up-7d41b6c2e8";

/// The executable under test. `COFFERDAM_TEST_BINARY` names another, such as a release build.
pub fn binary() -> PathBuf {
    std::env::var_os("COFFERDAM_TEST_BINARY")
        .map_or(env!("CARGO_BIN_EXE_cofferdam").into(), PathBuf::from)
}

/// Ends the test early if this machine lacks something, unless it is CI, which must lack nothing.
#[macro_export]
macro_rules! require {
    ($($program:literal),+) => {
        $($crate::require!($crate::support::find($program).is_some() => $program);)+
    };
    ($is_here:expr => $what:expr) => {
        if !$is_here {
            return $crate::support::skip($what);
        }
    };
}

pub fn skip(what: &str) {
    assert!(
        std::env::var_os("CI").is_none(),
        "this machine lacks {what}"
    );
    // Not `eprintln`, which the harness would hide.
    _ = writeln!(
        std::io::stderr(),
        "SKIPPED {}: this machine lacks {what}",
        std::thread::current().name().unwrap_or_default()
    );
}

pub fn find(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(|path| path.is_file())
}

/// The Debian system that `.ci/install` has made with `mmdebstrap`, and keeps beside the other tools.
pub fn debian() -> Option<PathBuf> {
    Some(find("uv")?.parent()?.with_file_name("debian.tar")).filter(|path| path.exists())
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A made-up user's home, with a project in it and a canary beside the project.
pub struct Scene {
    pub root: tempfile::TempDir,
    pub home: PathBuf,
    pub project: PathBuf,
    pub canary: PathBuf,
}

impl Scene {
    pub fn new() -> Self {
        Self::beneath(std::env::temp_dir())
    }

    pub fn beneath(parent: impl AsRef<Path>) -> Self {
        let root = tempfile::tempdir_in(parent).unwrap();
        let home = root.path().canonicalize().unwrap().join("home");
        let scene = Self {
            project: home.join("project"),
            canary: home.join("private/canary.txt"),
            home,
            root,
        };
        fs::create_dir_all(&scene.project).unwrap();
        scene.write(&scene.canary, CANARY);
        scene
    }

    /// Shares compiled parsers with the other tests, since compiling takes seconds.
    pub fn with_parsers(self) -> Self {
        let shared =
            std::env::temp_dir().join(format!("cofferdam-test-parsers-{}", nix::unistd::geteuid()));
        let cache = self.home.join(".cache/cofferdam");
        [&shared, &cache]
            .iter()
            .for_each(|directory| fs::create_dir_all(directory).unwrap());
        symlink(shared, cache.join("parsers")).unwrap();
        self
    }

    /// Paths are relative to the project.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn script(&self, path: impl AsRef<Path>, body: &str) -> PathBuf {
        // A child of another test's thread could inherit this process's descriptor, and keep the file busy.
        let (text, path) = (
            self.write("../../script", format!("#!/bin/sh\n{body}\n")),
            self.project.join(path),
        );
        let mut install = Command::new("install");
        install.arg("-D").args([&text, &path]).outcome().succeeds();
        fs::remove_file(text).unwrap();
        path
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.project.join(path)).unwrap()
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.project.join(path).symlink_metadata().is_ok()
    }

    /// Saves a policy outside the project, and returns the flag that names it.
    pub fn policy(&self, body: &str) -> String {
        format!(
            "--policy={}",
            self.write("../policy.toml", format!("version = 1\n{body}"))
                .display()
        )
    }

    /// `program`, unconfined, as this user.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = std::env::join_paths(
            [self.home.join("bin")]
                .into_iter()
                .chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())),
        );
        command
            .env_clear()
            .env("PATH", path.unwrap())
            .env("HOME", &self.home)
            .env("LANG", "C.UTF-8");
        command
            .current_dir(&self.project)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn cofferdam(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(binary());
        command.args(arguments);
        command
    }

    /// `cofferdam run FLAGS -- sh -c SCRIPT`.
    pub fn confined(&self, flags: &[&str], script: &str) -> Command {
        self.cofferdam(&[&["run"], flags, &["--", "sh", "-c", script]].concat())
    }

    pub fn run(&self, flags: &[&str], script: &str) -> Outcome {
        self.confined(flags, script).outcome()
    }

    /// Starts `cofferdam run`, which runs `first`, says that it is ready, waits to be resumed and runs `then`.
    pub fn paused(&self, flags: &[&str], first: &str, then: &str) -> Paused {
        let mut command = self.confined(flags, &format!("{first}\necho ready; read go\n{then}"));
        Paused::start(&mut command)
    }

    /// `cofferdam changes ARGUMENTS`.
    pub fn changes(&self, arguments: &[&str]) -> Outcome {
        self.cofferdam(&[&["changes"], arguments].concat())
            .outcome()
    }

    /// `cofferdam ARGUMENTS`, which are split at spaces.
    pub fn types(&self, arguments: &str) -> Outcome {
        self.cofferdam(&arguments.split(' ').collect::<Vec<_>>())
            .outcome()
    }

    /// The same, for a command that succeeds and prints JSON.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.types(arguments).succeeds().out).unwrap()
    }

    /// The same script with no sandbox, which must succeed.
    #[track_caller]
    pub fn outside(&self, script: &str) -> String {
        self.program("sh")
            .args(["-c", script])
            .outcome()
            .succeeds()
            .out
    }

    /// The newest run's audit records of this kind.
    pub fn audited(&self, event: &str) -> Vec<Value> {
        let log = self
            .cofferdam(&["audit", "show", "--json"])
            .outcome()
            .succeeds()
            .out;
        log.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|record| record["event"] == event)
            .collect()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        // Overlays and some package managers leave directories that even their owner cannot list.
        cofferdam_files::tree::remove_tree(self.root.path());
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub trait Finish {
    fn outcome(self) -> Outcome;
}

impl Finish for &mut Command {
    fn outcome(self) -> Outcome {
        self.spawn().unwrap().outcome()
    }
}

impl Finish for Child {
    fn outcome(self) -> Outcome {
        let output = self.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Outcome {
            code: output.status.code().unwrap_or(-1),
            out: text(&output.stdout),
            err: text(&output.stderr),
        }
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// It succeeded, and this is all of its output.
    #[track_caller]
    pub fn gives(self, text: &str) -> Self {
        assert_eq!((self.code, self.out.trim_end()), (0, text), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.out.contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.err.contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn fails_with(self, text: &str) -> Self {
        assert_ne!(self.code, 0, "{self:#?}");
        self.says(text)
    }

    #[track_caller]
    pub fn never_shows(self, text: &str) -> Self {
        assert!(
            !self.out.contains(text) && !self.err.contains(text),
            "{text:?} in {self:#?}"
        );
        self
    }
}

/// A child that is killed if the test fails first.
pub struct Background(pub Child);

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// A run that has printed `ready`, and waits for a line of input.
pub struct Paused(pub Child);

impl Paused {
    pub fn start(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).spawn().unwrap()).ready()
    }

    fn ready(mut self) -> Self {
        let mut ready = [0; 6];
        let read = std::io::Read::read_exact(self.0.stdout.as_mut().unwrap(), &mut ready);
        assert!(
            read.is_ok() && ready == *b"ready\n",
            "{:?}",
            self.0.outcome()
        );
        self
    }

    /// Lets it go on until it is ready again.
    pub fn go_on(mut self) -> Self {
        self.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        self.ready()
    }

    pub fn resume(mut self) -> Outcome {
        // The run may have been stopped.
        _ = self.0.stdin.take().unwrap().write_all(b"\n");
        self.0.outcome()
    }
}
