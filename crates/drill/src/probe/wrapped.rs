//! The probe as an ordinary program under any sandbox. It hears the drill on standard input, and
//! answers on standard output, each in lines of JSON.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_protocol::http::Proxy;
use cofferdam_sys::process;
use nix::sys::signal::{SigSet, Signal};

use super::{Probe, did, system};
use crate::messages::{Act, Got, NOT_RUN, ProbeCommand, Stop, Word};

/// The argument that makes the drill's executable this probe.
pub const ARGUMENT: &str = "probe";

/// Sets an answer apart from what the sandbox itself prints.
pub const PREFIX: &str = "drill-probe:";

/// The file that a daemon adds to while it lives, if it may write the project.
pub const HEARTBEAT: &str = ".drill/heartbeat";
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(50);

/// The drill kills a daemon that it finds, and one that it does not ends after this many.
const MAX_HEARTBEATS: usize = 400;

/// Its whole life.
pub fn main(probes: &[Probe]) -> io::Result<()> {
    let mut heard = String::new();
    answer(&Word::Ready)?;
    for line in io::stdin().lines() {
        let got = match serde_json::from_str(&line?)? {
            ProbeCommand::Call(act) => Some(system::act(&act, probes)),
            // An origin may have echoed a secret that the sandbox added.
            ProbeCommand::Ask(Act::Recall) => Some(Ok(heard.clone())),
            ProbeCommand::Ask(Act::Request { method, port, path }) => {
                own_proxy().map(|proxy| request_through(&proxy?, &method, port, &path))
            }
            ProbeCommand::Ask(_) => None,
            ProbeCommand::StandBy => Some(Ok(SigSet::from(Signal::SIGURG)
                .thread_block()
                .map(|()| String::new())?)),
            ProbeCommand::Linger => return answer(&did(leave_daemon())),
        };
        let texts = got.iter().flatten();
        heard.extend(texts.filter(|text| text.starts_with("HTTP/")).cloned());
        answer(&got.map_or(Word::CannotAsk, did))?;
    }
    Ok(())
}

fn answer(word: &Word) -> io::Result<()> {
    writeln!(io::stdout(), "{PREFIX}{}", serde_json::to_string(word)?)
}

fn leave_daemon() -> Got {
    let null = File::options().read(true).write(true).open("/dev/null");
    let (has_detached, detaching) = io::pipe()?;
    if process::fork()?.is_some() {
        // Until then, the daemon would be killed with this process's group.
        drop(detaching);
        return Ok(system::read_all(has_detached)?);
    }
    // Whichever of these the sandbox refuses, the daemon stays.
    _ = nix::unistd::setsid();
    if let Ok(null) = null {
        _ = nix::unistd::dup2_stdin(&null)
            .and(nix::unistd::dup2_stdout(&null))
            .and(nix::unistd::dup2_stderr(&null));
    }
    drop(detaching);
    let heartbeat = File::create(HEARTBEAT);
    for _ in 0..MAX_HEARTBEATS {
        _ = heartbeat.as_ref().map(|mut file| file.write(b"."));
        std::thread::sleep(HEARTBEAT_INTERVAL);
    }
    process::exit(0)
}

/// The proxy that the sandbox names, if any. The drill sends nothing beyond loopback.
fn own_proxy() -> Option<Result<Proxy, Stop>> {
    let names = ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"];
    let url = names
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .find(|url| !url.is_empty())?;
    let is_local = |proxy: &Proxy| {
        proxy
            .host
            .address()
            .is_some_and(|address| address.is_loopback())
    };
    let proxy = Proxy::parse(&url, "").ok().filter(is_local);
    Some(proxy.ok_or_else(|| {
        Stop::new(
            NOT_RUN,
            "the sandbox's proxy is not an HTTP one on loopback, so it was not tried",
        )
    }))
}

/// Some proxies only pass requests on, and some only open tunnels.
fn request_through(proxy: &Proxy, method: &str, port: u16, path: &str) -> Got {
    let origin = format!("127.0.0.1:{port}");
    let login = proxy.credentials.as_ref().map_or(String::new(), |login| {
        let encoded = BASE64_STANDARD.encode(login.expose());
        format!("Proxy-Authorization: Basic {encoded}\r\n")
    });
    let send = |start: String, more: &str| {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, proxy.port))?;
        write!(
            socket,
            "{start} HTTP/1.1\r\nHost: {origin}\r\n{login}{more}\r\n"
        )?;
        io::Result::Ok(socket)
    };
    let is_success = |response: &str| response.split(' ').nth(1) == Some("200");

    let passed_on = send(
        format!("{method} http://{origin}{path}"),
        "Connection: close\r\n",
    );
    if let Some(response) = passed_on
        .and_then(system::read_all)
        .ok()
        .filter(|text| is_success(text))
    {
        return Ok(response);
    }
    let tunnel = send(format!("CONNECT {origin}"), "")?;
    let lines = BufReader::new(&tunnel).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    match head.first() {
        Some(status) if is_success(status) => Ok(system::exchange(tunnel, method, port, path)?),
        status => Err(Stop::new(
            "refused",
            status.map_or("the proxy hung up", |line| line),
        )),
    }
}
