//! The programs that give or renew a secret. They run unconfined, so no worker may have a hand in them.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use cofferdam_plan::HostFiles;
use cofferdam_state::HostEnv;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::error::SecretError;

/// Long enough to unlock a password manager.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(120);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a program that has renewed a secret may take to release its locks and end.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// The kernel reads no more of a script's first line.
const MAX_INTERPRETER_BYTES: u64 = 256;

#[derive(Clone)]
pub struct HostCommand {
    program: PathBuf,
    arguments: Vec<String>,
    /// These two are the user's own, less whatever names a file of the project's or of a worker's.
    search_path: Vec<PathBuf>,
    environment: Vec<(OsString, OsString)>,
}

impl HostCommand {
    pub fn find(
        words: &[String],
        host_env: &HostEnv,
        files: &HostFiles,
    ) -> Result<Self, SecretError> {
        let (name, arguments) = words.split_first().ok_or(SecretError::Empty)?;
        let program = if name.contains('/') {
            host_env.anchor(&name.into())
        } else {
            let mut entries = host_env.search_path();
            entries.retain(|entry| !files.is_untrusted(entry));
            let mut candidates = entries.iter().map(|entry| entry.join(name));
            candidates
                .find(|path| path.is_file() && !files.is_untrusted(path))
                .ok_or_else(|| SecretError::NoProgram(name.clone()))?
        };
        let mut command = Self {
            program,
            arguments: arguments.into(),
            search_path: host_env.search_path(),
            environment: host_env.variables.clone().into_iter().collect(),
        };
        command.keep_from_workers(host_env, files)?;
        Ok(command)
    }

    /// Drops what of its PATH and variables a worker could have a hand in, and fails if that is not enough.
    pub fn keep_from_workers(
        &mut self,
        host_env: &HostEnv,
        files: &HostFiles,
    ) -> Result<(), SecretError> {
        let words = self
            .arguments
            .iter()
            .cloned()
            .chain(interpreter_line(&self.program));
        let mut named = words
            .flat_map(|word| paths_in(&word, host_env))
            .chain([self.program.clone()]);
        if let Some(path) = named.find(|path| files.is_writable(path)) {
            return Err(SecretError::WritableCommand(path));
        }

        // Variables such as BASH_ENV, NODE_OPTIONS and PYTHONPATH make a program run other files.
        let is_safe = |value: &OsString| {
            !paths_in(&value.to_string_lossy(), host_env)
                .iter()
                .any(|path| files.is_untrusted(path))
        };
        self.environment
            .retain(|(name, value)| name == "HOME" || is_safe(value));
        self.search_path.retain(|entry| !files.is_untrusted(entry));
        Ok(())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command
            .arg0(self.program.file_name().unwrap_or_default())
            .args(&self.arguments);
        // Away from the workspace, whose files many programs would take as their settings.
        command
            .current_dir("/")
            .env_clear()
            .envs(self.environment.iter().cloned())
            .env(
                "PATH",
                std::env::join_paths(&self.search_path).unwrap_or_default(),
            )
            .env("PWD", "/");
        command
    }

    /// At most the first `most` bytes that it prints.
    pub fn output(&self, most: u64) -> Result<Vec<u8>, SecretError> {
        let (program, described) = (self.program.clone(), &SecretError::at(&self.program));
        let mut child = self
            .command()
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(described)?;
        let (output, (sender, receiver)) = (
            child.stdout.take().ok_or(SecretError::Empty)?,
            mpsc::channel(),
        );
        let pidfd =
            cofferdam_sys::process::pidfd(Pid::from_raw(child.id() as i32)).map_err(described)?;
        std::thread::spawn(move || {
            let mut bytes = Vec::new();
            let read = output.take(most).read_to_end(&mut bytes);
            sender.send(read.and_then(|_| Ok((bytes, child.wait()?))))
        });
        match receiver.recv_timeout(OUTPUT_TIMEOUT) {
            Ok(Ok((bytes, status))) if status.success() => Ok(bytes),
            Ok(Ok((_, status))) => Err(SecretError::CommandFailed { program, status }),
            Ok(Err(error)) => Err(described(error)),
            Err(_) => {
                // It fails only if the program has just ended.
                _ = cofferdam_sys::process::kill(pidfd);
                Err(SecretError::CommandTimedOut {
                    program,
                    timeout: OUTPUT_TIMEOUT,
                })
            }
        }
    }

    /// Runs it until it ends or `is_done`. What it prints may hold tokens, and is thrown away.
    pub fn run_until(
        &self,
        input: &[String],
        is_done: impl Fn() -> bool,
    ) -> Result<(), SecretError> {
        let mut command = self.command();
        // In a group of its own, the user's Ctrl-C cannot stop it between getting a token and storing it.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        let mut child = command.spawn().map_err(SecretError::at(&self.program))?;
        // A server ends when its input does, so that stays open until the work is done.
        let mut open_input = child.stdin.take().filter(|_| !input.is_empty());
        if let Some(pipe) = &mut open_input {
            // If it has ended already, the unchanged secret tells.
            _ = input.iter().try_for_each(|line| writeln!(pipe, "{line}"));
        }
        wait(&mut child, RENEWAL_TIMEOUT, is_done);
        drop(open_input);
        wait(&mut child, EXIT_TIMEOUT, || false);
        if matches!(child.try_wait(), Ok(None)) {
            // The whole group, since the program may be only a wrapper. It fails if all have just ended.
            _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
        }
        // It fails only if the child has been reaped.
        _ = child.wait();
        Ok(())
    }
}

fn wait(child: &mut Child, timeout: Duration, is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + timeout;
    while matches!(child.try_wait(), Ok(None)) && !is_done() && Instant::now() < deadline {
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// The absolute paths in `text`, which may be an option, a list or a line for a shell.
fn paths_in(text: &str, host_env: &HostEnv) -> Vec<PathBuf> {
    let text = text.replace("${HOME}", "~").replace("$HOME", "~");
    let words = text.split([' ', '=', '\'', '"', ';', '<', ':', ',']);
    // A list's entries may hold spaces, and an option such as `-I/path` has no separator.
    let pieces = words
        .chain(text.split(':'))
        .chain([text.as_str()])
        .map(|piece| {
            let path = piece
                .strip_prefix('-')
                .and_then(|option| Some(&option[option.find(['/', '~'])?..]));
            path.unwrap_or(piece)
        });
    let paths = pieces.filter(|piece| piece.starts_with('/') || piece.starts_with("~/"));
    paths.map(|path| host_env.anchor(&path.into())).collect()
}

fn interpreter_line(program: &Path) -> Option<String> {
    let mut start = Vec::new();
    std::fs::File::open(program)
        .ok()?
        .take(MAX_INTERPRETER_BYTES)
        .read_to_end(&mut start)
        .ok()?;
    Some(
        String::from_utf8_lossy(start.strip_prefix(b"#!")?)
            .lines()
            .next()?
            .into(),
    )
}
