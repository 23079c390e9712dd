//! Reading secrets from where the policy says that they are.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use cofferdam_jail::plan::{Planner, Surroundings};
use cofferdam_jail::{Setup, describe, failure};
use cofferdam_policy::{MODEL, Policy, SecretSource};
use cofferdam_protocol::broker::SecretValue;
use tokio::sync::Mutex;

const MOST_BYTES: u64 = 16 << 10;

/// Long enough to unlock a password manager.
const PATIENCE: Duration = Duration::from_secs(120);

/// However often an origin answers 401, a secret is not read more often than this.
const LEAST_AGE: Duration = Duration::from_secs(1);

#[derive(Clone)]
enum Source {
    Fixed(Vec<u8>),
    File(PathBuf),
    /// `search_path` leaves out whatever a worker could write.
    Command {
        program: PathBuf,
        arguments: Vec<String>,
        search_path: Vec<PathBuf>,
    },
}

struct Secret {
    source: Source,
    refresh: Option<Duration>,
    /// The value, and when it was last renewed.
    current: Mutex<(SecretValue, Instant, bool)>,
}

/// The secrets that this run's roles use, and no others.
pub struct Secrets(BTreeMap<String, Secret>);

impl Secrets {
    /// Reads each one now, so that one that is missing stops the run before it starts.
    pub fn read(
        policy: &Policy,
        roles: &[&str],
        surroundings: &Surroundings,
        planner: &Planner,
    ) -> Setup<Self> {
        let roles = roles.iter().chain(&[MODEL]).filter_map(|name| policy.roles.get(*name));
        let used: BTreeMap<_, _> = roles.flat_map(|role| policy.secrets_of(role)).collect();
        let mut secrets = BTreeMap::new();
        for (name, secret) in used {
            let read =
                locate(&secret.from, surroundings, planner).and_then(|source| Ok((source.read()?, source)));
            let (value, source) =
                read.map_err(|why| failure(format_args!("read the secret {name:?}"), why))?;
            secrets.insert(
                name.into(),
                Secret {
                    source,
                    refresh: secret.refresh,
                    current: Mutex::new((value, Instant::now(), false)),
                },
            );
        }
        Ok(Self(secrets))
    }

    /// The value of `name`, which is read again if it is `stale` or due.
    pub async fn value(&self, name: &str, stale: bool) -> Result<SecretValue, String> {
        let secret = self.0.get(name).ok_or("no role in this run has that secret")?;
        let mut current = secret.current.lock().await;
        let (_, read_at, was_renewed) = *current;
        let is_due = secret.refresh.is_some_and(|refresh| read_at.elapsed() >= refresh);
        if is_due || (stale && (!was_renewed || read_at.elapsed() >= LEAST_AGE)) {
            let source = secret.source.clone();
            let value = tokio::task::spawn_blocking(move || source.read())
                .await
                .map_err(|error| error.to_string())?;
            *current = (
                value.map_err(|why| format!("cannot read the secret {name:?}: {why}"))?,
                Instant::now(),
                true,
            );
        }
        Ok(current.0.clone())
    }
}

fn locate(from: &SecretSource, surroundings: &Surroundings, planner: &Planner) -> Result<Source, String> {
    match from {
        SecretSource::Env(name) => {
            let value = surroundings.variable(name).ok_or(format!("{name} is not set, or is empty"))?;
            Ok(Source::Fixed(value.as_encoded_bytes().into()))
        }
        SecretSource::File(path) => Ok(Source::File(surroundings.anchor(path))),
        SecretSource::Command(words) => {
            let (name, arguments) = words.split_first().ok_or("its command is empty")?;
            let program = planner
                .program(name)
                .ok_or(format!("{name} is not on PATH, or only where a role can write"))?;
            let named = arguments.iter().map(PathBuf::from).filter(|path| path.is_absolute());
            if let Some(path) = named.chain([program.clone()]).find(|path| planner.is_writable(path)) {
                return Err(format!("its command runs unconfined, and a role can write {}", path.display()));
            }
            let search_path =
                surroundings.search_path().into_iter().filter(|entry| !planner.is_writable(entry)).collect();
            Ok(Source::Command { program, arguments: arguments.into(), search_path })
        }
    }
}

impl Source {
    fn read(&self) -> Result<SecretValue, String> {
        let bytes = match self {
            Self::Fixed(bytes) => bytes.clone(),
            Self::File(path) => std::fs::File::open(path)
                .and_then(read_capped)
                .map_err(|error| format!("{}: {}", path.display(), describe(&error)))?,
            Self::Command { program, arguments, search_path } => {
                let mut command = Command::new(program);
                // Away from the workspace, whose files many programs would take as their settings.
                command
                    .args(arguments)
                    .current_dir("/")
                    .env("PATH", std::env::join_paths(search_path).unwrap_or_default());
                run(command.arg0(program.file_name().unwrap_or_default()))
                    .map_err(|why| format!("{}: {why}", program.display()))?
            }
        };
        let text = cofferdam_policy::decode_text(&bytes).map_err(|_| "it is not text")?;
        match text.trim() {
            _ if bytes.len() as u64 > MOST_BYTES => Err("it is longer than the limit of 16 KiB".into()),
            "" => Err("it is empty".into()),
            value if value.chars().any(char::is_control) => {
                Err("it has more than one line, so it cannot go in a header".into())
            }
            value => Ok(SecretValue(value.into())),
        }
    }
}

fn read_capped(source: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MOST_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
}

fn run(command: &mut Command) -> Result<Vec<u8>, String> {
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().map_err(|error| describe(&error))?;
    let (output, (sender, receiver)) = (child.stdout.take().ok_or("it has no output")?, mpsc::channel());
    let pidfd = cofferdam_sys::process::pidfd(nix::unistd::Pid::from_raw(child.id() as i32))
        .map_err(|error| describe(&error))?;
    std::thread::spawn(move || sender.send(read_capped(output).and_then(|bytes| Ok((bytes, child.wait()?)))));
    match receiver.recv_timeout(PATIENCE) {
        Ok(Ok((bytes, status))) if status.success() => Ok(bytes),
        Ok(Ok((_, status))) => Err(format!("it failed ({status})")),
        Ok(Err(error)) => Err(describe(&error)),
        Err(_) => {
            _ = cofferdam_sys::process::kill(pidfd);
            Err(format!("it gave no answer in {} seconds", PATIENCE.as_secs()))
        }
    }
}
