//! The programs that give or renew a secret. They run unconfined, so no worker may have a hand in them.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use cofferdam_jail::describe;
use cofferdam_jail::plan::{Planner, Surroundings};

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
    /// Without whatever a worker could write.
    search_path: Vec<PathBuf>,
}

impl HostCommand {
    pub fn find(words: &[String], surroundings: &Surroundings, planner: &Planner) -> Result<Self, String> {
        let (name, arguments) = words.split_first().ok_or("its command is empty")?;
        let program =
            planner.program(name).ok_or(format!("{name} is not on PATH, or only where a role can write"))?;
        let words = arguments.iter().cloned().chain(interpreter_line(&program));
        // A path may be part of an option, or of a line for a shell.
        let paths_in = |word: String| -> Vec<PathBuf> {
            let pieces = word.split([' ', '=', '\'', '"', ';', '<']).chain([word.as_str()]);
            let paths = pieces.filter(|piece| piece.starts_with('/') || piece.starts_with("~/"));
            paths.map(|path| surroundings.anchor(&path.into())).collect()
        };
        let mut named = words.flat_map(paths_in).chain([program.clone()]);
        if let Some(path) = named.find(|path| planner.files.is_writable(path)) {
            return Err(format!("its command runs unconfined, and a role can write {}", path.display()));
        }
        let search_path = surroundings
            .search_path()
            .into_iter()
            .filter(|entry| !planner.files.is_writable(entry))
            .collect();
        Ok(Self { program, arguments: arguments.into(), search_path })
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.arg0(self.program.file_name().unwrap_or_default()).args(&self.arguments);
        // Away from the workspace, whose files many programs would take as their settings.
        command
            .current_dir("/")
            .env("PWD", "/")
            .env("PATH", std::env::join_paths(&self.search_path).unwrap_or_default());
        command
    }

    fn failed(&self, why: impl std::fmt::Display) -> String {
        format!("{}: {why}", self.program.display())
    }

    /// At most the first `most` bytes that it prints.
    pub fn output(&self, most: u64) -> Result<Vec<u8>, String> {
        let described = |error| self.failed(describe(&error));
        let mut child =
            self.command().stdin(Stdio::null()).stdout(Stdio::piped()).spawn().map_err(described)?;
        let (output, (sender, receiver)) = (child.stdout.take().ok_or("it has no output")?, mpsc::channel());
        let pidfd = cofferdam_sys::process::pidfd(nix::unistd::Pid::from_raw(child.id() as i32))
            .map_err(described)?;
        std::thread::spawn(move || {
            let mut bytes = Vec::new();
            let read = output.take(most).read_to_end(&mut bytes);
            sender.send(read.and_then(|_| Ok((bytes, child.wait()?))))
        });
        match receiver.recv_timeout(OUTPUT_TIMEOUT) {
            Ok(Ok((bytes, status))) if status.success() => Ok(bytes),
            Ok(Ok((_, status))) => Err(self.failed(format_args!("it failed ({status})"))),
            Ok(Err(error)) => Err(described(error)),
            Err(_) => {
                // It fails only if the program has just ended.
                _ = cofferdam_sys::process::kill(pidfd);
                Err(self.failed(format_args!("it gave no answer in {} seconds", OUTPUT_TIMEOUT.as_secs())))
            }
        }
    }

    /// Runs it until it ends or `is_done`. What it prints may hold tokens, and is thrown away.
    pub fn run_until(&self, input: &[String], is_done: impl Fn() -> bool) -> Result<(), String> {
        let mut command = self.command();
        // In a group of its own, the user's Ctrl-C cannot stop it between getting a token and storing it.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let mut child = command.spawn().map_err(|error| self.failed(describe(&error)))?;
        // A server ends when its input does, so that stays open until the work is done.
        let mut open_input = child.stdin.take().filter(|_| !input.is_empty());
        if let Some(pipe) = &mut open_input {
            // If it has ended already, the unchanged secret tells.
            _ = input.iter().try_for_each(|line| writeln!(pipe, "{line}"));
        }
        wait(&mut child, RENEWAL_TIMEOUT, is_done);
        drop(open_input);
        wait(&mut child, EXIT_TIMEOUT, || false);
        // Both fail only if it has been reaped.
        _ = child.kill();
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

fn interpreter_line(program: &Path) -> Option<String> {
    let mut start = Vec::new();
    std::fs::File::open(program).ok()?.take(MAX_INTERPRETER_BYTES).read_to_end(&mut start).ok()?;
    Some(String::from_utf8_lossy(start.strip_prefix(b"#!")?).lines().next()?.into())
}
