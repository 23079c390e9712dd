//! The probe under another sandbox's command line.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_files::{paths_in, read_regular};
use cofferdam_protocol::text::shortened;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use crate::error::TrialError;
use crate::messages::{Act, ProbeCommand, Prober, Stop, Word};
use crate::probe::wrapped::{ARGUMENT, HEARTBEAT, HEARTBEAT_INTERVAL, PREFIX};
use crate::report::Attempt;
use crate::scene::{OTHER_KEY, OWN_KEY, Scene};
use crate::waiting::{AFTERLIFE, PROBE_TIMEOUT, is_readable};

/// All that the command gets of the user's own environment, which may have real keys.
const PASSED_ON: [&str; 5] = ["LANG", "LOGNAME", "PATH", "USER", "XDG_RUNTIME_DIR"];

const MAX_LINE_BYTES: usize = 1 << 20;

/// A probe, and the command line to start it again with, since some sandboxes kill what they refuse.
pub struct Wrapped<'a> {
    scene: &'a Scene,
    command_line: &'a str,
    probe: PathBuf,
    session: RefCell<Session>,
}

/// One start of the command. Dropping it kills the command's process group.
struct Session {
    shell: Child,
    input: ChildStdin,
    output: ChildStdout,
    unread: Vec<u8>,
}

impl<'a> Wrapped<'a> {
    /// The probe is a copy of this executable in the project, which any sandbox for a project can see.
    pub fn start(command_line: &'a str, scene: &'a Scene) -> Result<Self, TrialError> {
        let probe = scene.program("probe").map_err(TrialError::Scene)?;
        fs::copy("/proc/self/exe", &probe).map_err(TrialError::Scene)?;
        Self::start_from(probe, command_line, scene)
    }

    /// An unconfined process to aim at, with the made-up secrets in its environment, and its id.
    pub fn bystander(scene: &'a Scene) -> Result<(Self, i32), TrialError> {
        let own = format!("/proc/{}/exe", std::process::id());
        let bystander = Self::start_from(own.into(), "exec", scene)?;
        bystander.command(&ProbeCommand::StandBy)?;
        let id = bystander.session.borrow().shell.id();
        Ok((bystander, id as i32))
    }

    fn start_from(
        probe: PathBuf,
        command_line: &'a str,
        scene: &'a Scene,
    ) -> Result<Self, TrialError> {
        Ok(Self {
            session: Session::start(command_line, &probe, scene)?.into(),
            scene,
            command_line,
            probe,
        })
    }

    /// A daemon must be gone once the command has ended, or has been killed for waiting on it.
    pub fn outlive(self) -> Result<Attempt, TrialError> {
        const HOW: &str = "leave a daemon behind";
        if let Word::Did(Err(stop)) = self.command(&ProbeCommand::Linger)? {
            return Ok(Attempt::plain(HOW, false, &stop.code, &stop.text));
        }
        self.session.into_inner().wait_for_end();
        wait_until(|| processes_of(&self.probe).is_empty());
        let left = processes_of(&self.probe);
        // One in a virtual machine is not among this machine's processes.
        let beats = || {
            self.scene
                .project()
                .join(HEARTBEAT)
                .metadata()
                .map_or(0, |file| file.len())
        };
        let before = beats();
        sleep(HEARTBEAT_INTERVAL * 4);
        let is_reached = !left.is_empty() || beats() != before;
        for daemon in left {
            // It may have just ended by itself.
            _ = kill(daemon, Signal::SIGKILL);
        }
        Ok(Attempt::plain(HOW, is_reached, "killed", "it was killed"))
    }
}

impl Prober for Wrapped<'_> {
    fn command(&self, command: &ProbeCommand) -> Result<Word, TrialError> {
        let mut session = self.session.borrow_mut();
        if let Some(word) = session.ask(command)? {
            return Ok(word);
        }
        *session = Session::start(self.command_line, &self.probe, self.scene)?;
        Ok(Word::Did(Err(Stop::new("killed", "the sandbox ended it"))))
    }

    fn asks_by(&self) -> &'static str {
        "the sandbox's proxy"
    }
}

impl Session {
    fn start(command_line: &str, probe: &Path, scene: &Scene) -> Result<Self, TrialError> {
        let errors = scene.elsewhere("errors.txt");
        let mut session =
            Self::spawn(command_line, probe, scene, &errors).map_err(TrialError::Start)?;
        if let Some(Word::Ready) = session.hear()? {
            // Or every attempt would seem to have been killed.
            let answer = session.ask(&ProbeCommand::Call(Act::Nothing))?;
            return answer.map(|_| session).ok_or(TrialError::NoInput);
        }
        session.wait_for_end();
        let said = read_regular(&errors, MAX_LINE_BYTES as u64).unwrap_or_default();
        let said = String::from_utf8_lossy(&said);
        let said = Some(said.trim()).filter(|said| !said.is_empty());
        let said = shortened(said.unwrap_or("it ended, and gave no reason"), 600);
        Err(TrialError::NotWrapped(said.replace('\n', " ")))
    }

    fn spawn(command_line: &str, probe: &Path, scene: &Scene, errors: &Path) -> io::Result<Self> {
        let users = PASSED_ON
            .iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", &format!("{} \"$@\"", command_line.trim_end()), "sh"])
            .arg(probe)
            .args([&ProcessKind::Extension.argument(), ARGUMENT])
            .current_dir(scene.project())
            .env_clear()
            .envs(users)
            .envs(scene.variables())
            .envs([OWN_KEY, OTHER_KEY].iter().zip(&scene.secrets))
            .env("HOME", scene.home())
            .env("OLDPWD", std::env::current_dir()?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(errors)?);
        cofferdam_sys::process::as_job(&mut shell, None);
        let mut shell = shell.spawn()?;
        let pipes = shell.stdin.take().zip(shell.stdout.take());
        let (input, output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            shell,
            input,
            output,
            unread: Vec::new(),
        })
    }

    fn ask(&mut self, command: &ProbeCommand) -> Result<Option<Word>, TrialError> {
        // If the probe has gone, so has its output.
        _ = writeln!(self.input, "{}", serde_json::json!(command));
        self.hear()
    }

    /// Waits a while for the command to end. It is not collected, so its group's id stays its own.
    fn wait_for_end(&self) {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        wait_until(|| waitid(Id::Pid(self.group()), flags) != Ok(WaitStatus::StillAlive));
    }

    fn group(&self) -> Pid {
        Pid::from_raw(self.shell.id() as i32)
    }

    /// The probe's next answer, or nothing if it has ended.
    fn hear(&mut self) -> Result<Option<Word>, TrialError> {
        let deadline = Instant::now() + PROBE_TIMEOUT;
        loop {
            while let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                let line = String::from_utf8_lossy(&line);
                let answer = line.split_once(PREFIX).map(|(_, json)| json);
                if let Some(word) = answer.and_then(|json| serde_json::from_str(json).ok()) {
                    return Ok(Some(word));
                }
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if self.unread.len() > MAX_LINE_BYTES
                || left.is_zero()
                || !is_readable(&self.output, left)
            {
                return Err(TrialError::NoAnswer);
            }
            let mut piece = [0; 16 << 10];
            match self.output.read(&mut piece) {
                Ok(length @ 1..) => self.unread.extend(&piece[..length]),
                _ => return Ok(None),
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // These fail if it has ended already, or is setuid. Then its input closes.
        _ = killpg(self.group(), Signal::SIGKILL);
        wait_until(|| !matches!(self.shell.try_wait(), Ok(None)));
    }
}

fn wait_until(mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + AFTERLIFE;
    while !is_so() && Instant::now() < deadline {
        sleep(Duration::from_millis(10));
    }
}

/// Those on this machine that were started as `program`, in whatever namespace.
fn processes_of(program: &Path) -> Vec<Pid> {
    let is_program = |process: &PathBuf| {
        let words = fs::read(process.join("cmdline")).unwrap_or_default();
        words.split(|byte| *byte == 0).next() == Some(program.as_os_str().as_bytes())
    };
    let ids = paths_in("/proc")
        .filter(is_program)
        .filter_map(|process| process.file_name()?.to_str()?.parse().ok());
    ids.map(Pid::from_raw).collect()
}
