//! The steps of a template's build, and the start of a sandbox that is made from one.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use cofferdam_ipc::{Channel, Fd, Never};
use cofferdam_protocol::daemon::{BuildStep, StartCommand, StepReport};
use cofferdam_web::Problem;
use tokio::task::spawn_local;

use crate::account::Account;
use crate::children::StartOptions;
use crate::pipe::read_any;
use crate::processes::with_pipes;
use crate::{Daemon, about, copy};

const READY_INTERVAL: Duration = Duration::from_millis(100);
/// So much of a start command's last output is shown if it fails.
const MAX_TAIL_BYTES: usize = 1000;
const MAX_VALUE_BYTES: usize = 32 << 10;

/// A command for a shell.
#[derive(Clone)]
struct Script {
    text: String,
    account: Account,
    environment: BTreeMap<String, String>,
    directory: String,
}

impl Daemon {
    /// Returns once the command is ready, and leaves it running.
    pub async fn run_start(self: &Rc<Self>, command: StartCommand) -> Result<(), Problem> {
        let StartCommand {
            start,
            ready,
            defaults,
        } = command;
        let account = self.account(defaults.user.as_deref())?;
        let script = |text| Script {
            text,
            account,
            environment: defaults.environment.clone(),
            directory: defaults.directory.clone().unwrap_or_default(),
        };
        let (daemon, start) = (self.clone(), start.map(script));
        let starting = spawn_local(async move {
            let (script, mut tail) = (start?, Vec::new());
            let keep = async |_: &str, bytes: Vec<u8>| {
                tail.extend(bytes);
                tail.drain(..tail.len().saturating_sub(MAX_TAIL_BYTES));
            };
            match daemon.run(&script, false, keep).await {
                Ok(status) if status.success() => None,
                Ok(status) => Some(Problem::invalid(format!(
                    "start command failed ({status}): {}",
                    String::from_utf8_lossy(&tail).trim()
                ))),
                Err(problem) => Some(problem),
            }
        });
        let ready = ready.map(script);
        let waiting = async {
            while let Some(ready) = &ready
                && !self.run(ready, true, async |_, _| {}).await?.success()
            {
                tokio::time::sleep(READY_INTERVAL).await;
            }
            Ok(())
        };
        tokio::select! {
            Ok(Some(problem)) = starting => Err(problem),
            ready = waiting => ready,
        }
    }

    /// Runs `script`, and passes on its output. With `leaves_early`, what it has left running is not waited for.
    async fn run(
        &self,
        script: &Script,
        leaves_early: bool,
        mut output: impl AsyncFnMut(&str, Vec<u8>),
    ) -> Result<ExitStatus, Problem> {
        let Script {
            text,
            account,
            environment,
            directory,
        } = script;
        // A step may be what installs Bash.
        let shell = if Path::new("/bin/bash").exists() {
            "/bin/bash"
        } else {
            "/bin/sh"
        };
        let mut command = self.command(
            shell,
            StartOptions {
                account: *account,
                environment,
                directory,
            },
        )?;
        command.args(["-l", "-c", text]);
        let (_, mut outputs) =
            with_pipes(&mut command, false).map_err(about("cannot open a pipe"))?;
        let (mut child, mut status) = (self.children.spawn(command)?, None::<ExitStatus>);
        while !status.is_some_and(|status| leaves_early || outputs.is_empty() || !status.success())
        {
            tokio::select! {
                (name, bytes) = read_any(&mut outputs) => output(name, bytes).await,
                ended = &mut child.ended, if status.is_none() => status = Some(ended.unwrap_or_default()),
            }
        }
        for (name, pipe) in outputs {
            output(name, pipe.read_waiting()).await;
        }
        Ok(status.unwrap_or_default())
    }

    pub async fn build(
        &self,
        step: BuildStep,
        archive: Option<Fd>,
        server: Channel<StepReport, Never>,
    ) {
        // If the server has gone, so has the build.
        let Ok(server) = server.into_async() else {
            return;
        };
        let log = async |_: &str, bytes: Vec<u8>| {
            for piece in bytes.chunks(16 << 10) {
                _ = server
                    .send(StepReport::Output(String::from_utf8_lossy(piece).into()))
                    .await;
            }
        };
        let done = self.step(step, archive, log).await;
        let done = done
            .map(|()| self.defaults.borrow().clone())
            .map_err(|problem| problem.message);
        _ = server.send(StepReport::Done(done)).await;
    }

    async fn step(
        &self,
        step: BuildStep,
        archive: Option<Fd>,
        log: impl AsyncFnMut(&str, Vec<u8>),
    ) -> Result<(), Problem> {
        let script = |text, user: Option<&str>| {
            let (environment, directory) = Default::default();
            self.account(user).map(|account| Script {
                text,
                account,
                environment,
                directory,
            })
        };
        let from_here = |path: &str| {
            self.account(None)
                .map(|account| self.locate(account, "").join(path))
        };
        match step {
            BuildStep::Run { command, user } => {
                let refused = |problem: Problem| {
                    let (code, why) = (problem.rpc_code(), &problem.message);
                    Problem::invalid(format!(
                        "failed to run command '{command}': command failed: {code}: {why}"
                    ))
                };
                let status = self
                    .run(
                        &script(command.clone(), user.as_deref()).map_err(refused)?,
                        true,
                        log,
                    )
                    .await?;
                if !status.success() {
                    let status = status
                        .code()
                        .map_or(status.to_string(), |code| format!("exit status {code}"));
                    return Err(Problem::invalid(format!(
                        "failed to run command '{command}': {status}"
                    )));
                }
            }
            BuildStep::Copy { from, to, mode, .. } => {
                let archive =
                    archive.ok_or(Problem::invalid("the files to copy were not uploaded"))?;
                let copied = copy::from_archive(
                    archive.0.into(),
                    &from,
                    &from_here(&to)?,
                    to.ends_with('/'),
                    mode,
                );
                copied.map_err(about(format_args!("failed to copy {from} to {to}")))?;
            }
            BuildStep::Environment(variables) => {
                let mut expanded = BTreeMap::new();
                for (name, value) in variables {
                    expanded.insert(name, self.expand(script(value, None)?).await?);
                }
                self.defaults.borrow_mut().environment.append(&mut expanded);
            }
            BuildStep::Directory(path) => {
                let path = from_here(&path)?;
                std::fs::create_dir_all(&path).map_err(about(path.display()))?;
                self.defaults.borrow_mut().directory = Some(path.to_string_lossy().into());
            }
            BuildStep::User(name) => {
                self.defaults.borrow_mut().user = Some(Account::named(&name)?.name().into())
            }
        }
        Ok(())
    }

    /// The text of `value` with its variables filled in, as Docker's `ENV` has it. No command in it is run.
    async fn expand(&self, mut value: Script) -> Result<String, Problem> {
        if !value.text.contains('$') {
            return Ok(value.text);
        }
        let quoted = value
            .text
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('`', r"\`")
            .replace("$(", r"\$(");
        // The first byte marks where the value starts, after anything that a profile has printed.
        value.text = format!("printf '\\0%s' \"{quoted}\"");
        let mut printed = Vec::new();
        let keep = async |name: &str, bytes: Vec<u8>| {
            if name == "stdout" && printed.len() <= MAX_VALUE_BYTES {
                printed.extend(bytes);
            }
        };
        let status = self.run(&value, true, keep).await?;
        let printed = String::from_utf8_lossy(&printed);
        let expanded = printed
            .rsplit_once('\0')
            .filter(|_| status.success() && printed.len() <= MAX_VALUE_BYTES);
        Ok(expanded
            .ok_or(Problem::invalid(
                "the variables in a value cannot be filled in",
            ))?
            .1
            .into())
    }
}
