//! The run's secrets: read at the start, and again when they are due, expired or refused.

mod command;
mod error;
mod setting;
mod source;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use cofferdam_plan::Planner;
use cofferdam_policy::{MODEL, Policy};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::setup::{SetupError, failure};
use cofferdam_state::HostEnv;
use tokio::sync::Mutex;

pub use self::command::HostCommand;
use self::error::SecretError;
pub use self::source::is_present;
use self::source::{Reading, Source, absence};

/// However often an origin answers 401, a secret is not read more often than this.
const MIN_AGE: Duration = Duration::from_secs(1);

/// A value that expires within this time is renewed, so that it outlasts the request.
const EXPIRY_MARGIN: Duration = Duration::from_secs(30);

/// A worker can provoke a 401 at will, and must not have the renewing program run again and again.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(10);

/// The program that renews a secret, or why there is none, and its input.
type Renewer = (Result<HostCommand, SecretError>, Vec<String>);

struct Secret {
    refresh: Option<Duration>,
    /// Locked for as long as one of its programs runs.
    state: Mutex<State>,
}

struct State {
    source: Source,
    renewers: Vec<Renewer>,
    current: Reading,
    read_at: Instant,
    was_read_again: bool,
    renewed_at: Option<Instant>,
}

impl State {
    fn commands(&mut self) -> impl Iterator<Item = &mut HostCommand> {
        let own = match &mut self.source {
            Source::Command(command) => Some(command),
            _ => None,
        };
        let renewers = self.renewers.iter_mut();
        renewers
            .filter_map(|(found, _)| found.as_mut().ok())
            .chain(own)
    }
}

/// The secrets that this run's roles use, and no others.
pub struct Secrets {
    read: BTreeMap<String, Secret>,
    /// The headers of a sandbox's client.
    given: RefCell<BTreeMap<String, SecretValue>>,
}

impl Secrets {
    /// Reads each one now, so that one that is missing stops the run before it starts.
    pub fn read(
        policy: &Policy,
        roles: &[&str],
        host_env: &HostEnv,
        planner: &Planner,
    ) -> Result<Self, SetupError> {
        let roles = roles
            .iter()
            .chain(&[MODEL])
            .filter_map(|name| policy.roles.get(*name));
        let used: BTreeMap<_, _> = roles.flat_map(|role| policy.secrets_of(role)).collect();
        let mut secrets = BTreeMap::new();
        for (name, secret) in used {
            let read = Source::locate(secret, host_env, planner)
                .and_then(|source| Ok((source.read()?, source)));
            let (current, source) = read.map_err(|why| {
                let absent = policy
                    .alternatives(name)
                    .skip(1)
                    .filter(|(_, other)| !is_present(other, host_env));
                let others: String = absent
                    .map(|(other, secret)| {
                        format!("\n  nor {other:?}: {}", absence(secret, host_env))
                    })
                    .collect();
                failure(
                    format_args!("read the secret {name:?}"),
                    format_args!("{why}{others}"),
                )
            })?;
            let renewers = secret
                .renew
                .iter()
                .map(|renew| {
                    (
                        HostCommand::find(&renew.command, host_env, planner.files()),
                        renew.input.clone(),
                    )
                })
                .collect();
            let state = Mutex::new(State {
                source,
                renewers,
                current,
                read_at: Instant::now(),
                was_read_again: false,
                renewed_at: None,
            });
            secrets.insert(
                name.into(),
                Secret {
                    refresh: secret.refresh,
                    state,
                },
            );
        }
        Ok(Self {
            read: secrets,
            given: RefCell::default(),
        })
    }

    /// Replaces those that a sandbox's client has given.
    pub fn give(&self, values: impl Iterator<Item = (String, SecretValue)>) {
        self.given.replace(values.collect());
    }

    /// Keeps each secret, and the programs that give it, from the further grants that `planner` has planned.
    /// Fails if that cannot be done.
    pub fn keep_from_workers(
        &self,
        policy: &Policy,
        host_env: &HostEnv,
        planner: &Planner,
    ) -> Result<(), SetupError> {
        for (name, read) in &self.read {
            let Some(secret) = policy.secrets.get(name) else {
                continue;
            };
            let checked = Source::locate(secret, host_env, planner).and_then(|_| {
                // A program that is running has the PATH that it began with.
                let mut state = read.state.try_lock().map_err(|_| SecretError::Busy)?;
                state
                    .commands()
                    .try_for_each(|command| command.keep_from_workers(host_env, planner.files()))
            });
            checked.map_err(|why| failure(format_args!("keep the secret {name:?} safe"), why))?;
        }
        Ok(())
    }

    /// The value of `name`. With `stale`, the origin has refused the last one. `warn` is told of a
    /// renewal that failed.
    pub async fn value(
        &self,
        name: &str,
        stale: bool,
        warn: impl Fn(Warning),
    ) -> Result<SecretValue, SetupError> {
        let unreadable =
            |error: SecretError| failure(format_args!("read the secret {name:?}"), error);
        if let Some(value) = self.given.borrow().get(name) {
            return Ok(value.clone());
        }
        let secret = self
            .read
            .get(name)
            .ok_or(SecretError::NotInRun)
            .map_err(unreadable)?;
        let mut state = secret.state.lock().await;
        let age = state.read_at.elapsed();
        let is_due = secret.refresh.is_some_and(|refresh| age >= refresh);
        let is_doubted = stale || is_expiring(&state.current);
        let refused = stale.then(|| state.current.value.clone());
        let may_have_moved_on =
            !state.renewers.is_empty() || !state.was_read_again || age >= MIN_AGE;
        if !(is_due || (is_doubted && may_have_moved_on)) {
            return Ok(state.current.value.clone());
        }

        // Another program may have renewed it already.
        state.current = blocking(state.source.clone(), |source| source.read())
            .await
            .map_err(unreadable)?;
        (state.read_at, state.was_read_again) = (Instant::now(), true);
        let is_useless =
            refused.as_ref() == Some(&state.current.value) || is_expiring(&state.current);
        let may_renew = state
            .renewed_at
            .is_none_or(|time| time.elapsed() >= MIN_RENEWAL_INTERVAL);
        if is_useless && may_renew && !state.renewers.is_empty() {
            let (renewers, old) = (state.renewers.clone(), state.current.value.clone());
            match blocking(state.source.clone(), move |source| {
                renew(source, &renewers, &old)
            })
            .await
            {
                Ok(renewed) => state.current = renewed,
                Err(why) => warn(Warning::NotRenewed {
                    name: name.into(),
                    why: why.to_string(),
                }),
            }
            state.renewed_at = Some(Instant::now());
        }
        Ok(state.current.value.clone())
    }
}

fn is_expiring(reading: &Reading) -> bool {
    reading
        .expires
        .is_some_and(|time| time <= SystemTime::now() + EXPIRY_MARGIN)
}

/// Only the vendor's program writes its file: a second writer would log the user out.
fn renew(source: &Source, renewers: &[Renewer], old: &SecretValue) -> Result<Reading, SecretError> {
    let renewed = || source.read().ok().filter(|reading| reading.value != *old);
    for (command, input) in renewers {
        command
            .as_ref()
            .map_err(Clone::clone)?
            .run_until(input, || renewed().is_some())?;
        if let Some(reading) = renewed() {
            return Ok(reading);
        }
    }
    Err(SecretError::NotRenewed)
}

async fn blocking(
    source: Source,
    work: impl FnOnce(&Source) -> Result<Reading, SecretError> + Send + 'static,
) -> Result<Reading, SecretError> {
    tokio::task::spawn_blocking(move || work(&source))
        .await
        .map_err(|_| SecretError::Interrupted)?
}
