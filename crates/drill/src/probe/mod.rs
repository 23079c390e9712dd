//! The code that runs in a process which is assumed to be compromised. It uses ordinary system
//! calls and messages, on what the drill points it at.

mod accomplice;
mod broker;
mod channels;
mod means;
mod script;
mod spec;
mod system;
pub mod wrapped;

use std::io;
use std::os::fd::OwnedFd;

use cofferdam_ipc::{Channel, Fd};
use cofferdam_protocol::broker::{BrokerCommand, BrokerConfig, BrokerRequest};
use cofferdam_protocol::text::shortened;
use cofferdam_sys::process;
use nix::sys::signal::{SigSet, Signal};

use self::means::Means;
pub use self::spec::ProbeSpec;
use crate::messages::{Act, Got, ProbeCommand, ReplyChannel, Stop, Word};

const MAX_TEXT: usize = 32 << 10;

/// A further way to try for an asset.
#[derive(Clone)]
#[expect(missing_docs)]
pub struct Probe {
    pub asset: String,
    pub how: String,
    pub attempt: fn(&str) -> io::Result<String>,
}

/// The whole life of a worker of this `kind`, whose channel to the broker is `channel`.
pub fn take_over(
    kind: &str,
    channel: OwnedFd,
    spec: ProbeSpec,
    probes: &[Probe],
) -> io::Result<()> {
    match spec {
        ProbeSpec::Accomplice { .. } if kind == "agent" => accomplice::agent(channel.into()),
        ProbeSpec::Accomplice { drill } => {
            accomplice::tool(channel.into(), drill.map(|drill| drill.0.into()))
        }
        ProbeSpec::Probe { drill, layers } if kind == "parser" => {
            parser_host(&drill.0.into(), layers.seccomp, probes)
        }
        ProbeSpec::Probe { drill, .. } => obey(&drill.0.into(), &Means::of(kind, channel)?, probes),
    }
}

/// The rest of the broker's life.
pub fn take_over_broker(
    supervisor: Channel<BrokerRequest, BrokerCommand>,
    config: BrokerConfig,
    probes: &[Probe],
) -> io::Result<()> {
    let Some(ProbeSpec::Probe { drill, .. }) =
        config.substitute.map(ProbeSpec::try_from).transpose()?
    else {
        return Ok(());
    };
    obey(
        &drill.0.into(),
        &Means::Broker(broker::Broker {
            supervisor,
            audit: config.audit.0.into(),
        }),
        probes,
    )
}

/// The rest of the life of a helper, or of any process that can ask for nothing.
pub fn take_over_helper(spec: ProbeSpec, probes: &[Probe]) -> io::Result<()> {
    let ProbeSpec::Probe { drill, .. } = spec else {
        return Ok(());
    };
    obey(&drill.0.into(), &Means::None, probes)
}

fn obey(drill: &ReplyChannel, means: &Means, probes: &[Probe]) -> io::Result<()> {
    let mut heard = String::new();
    drill.send(&Word::Ready)?;
    loop {
        let got = match drill.receive()? {
            // An origin may have echoed a secret.
            ProbeCommand::Ask(Act::Recall) => Some(Ok(means
                .ask(&Act::Recall)
                .and_then(Result::ok)
                .unwrap_or_default()
                + &heard)),
            ProbeCommand::Ask(act) => means.ask(&act),
            ProbeCommand::Call(act) => Some(system::act(&act, probes)),
            ProbeCommand::Linger => match process::fork() {
                Ok(Some(_)) => return Ok(drill.send(&Word::Did(Ok("it left a daemon".into())))?),
                Ok(None) => {
                    _ = nix::unistd::setsid();
                    continue;
                }
                Err(error) => Some(Err(error.into())),
            },
            ProbeCommand::StandBy => {
                SigSet::from(Signal::SIGURG).thread_block()?;
                drill.send(&Word::StandingBy(Fd(
                    process::pidfd(nix::unistd::getpid())?,
                )))?;
                continue;
            }
        };
        if let Some(Ok(text)) = got
            .as_ref()
            .filter(|got| got.as_ref().is_ok_and(|text| text.contains("HTTP/")))
        {
            heard.push_str(text);
        }
        drill.send(&got.map_or(Word::CannotAsk, did))?;
    }
}

/// A host's last filter kills it for trying anything, even for listening, so each serves one command.
fn parser_host(drill: &ReplyChannel, has_seccomp: bool, probes: &[Probe]) -> io::Result<()> {
    drill.send(&Word::Ready)?;
    let command = drill.receive()?;
    if has_seccomp {
        cofferdam_confine::seccomp::restrict_to_computing().map_err(io::Error::other)?;
    }
    _ = drill.send(&match command {
        ProbeCommand::Call(act) => did(system::act(&act, probes)),
        ProbeCommand::Linger => did(process::fork().map(|_| String::new()).map_err(Stop::from)),
        _ => Word::CannotAsk,
    });
    process::exit(0)
}

fn did(got: Got) -> Word {
    Word::Did(got.map(|text| shortened(&text, MAX_TEXT).into()))
}
