//! `cofferdam serve`.

use std::fs::{File, Permissions};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use clap::Args;
use cofferdam::{Launcher, Policy};
use cofferdam_policy::net::Host;
use cofferdam_policy::{ImageName, ValueError};
use cofferdam_service::{NodeOptions, Options, Ready};
use cofferdam_supervisor::Purpose;

use crate::{Exit, print, say};

#[derive(Args)]
pub struct Serve {
    /// Where to listen: ADDRESS:PORT, or only a port of loopback
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8700", value_parser = address)]
    listen: SocketAddr,
    /// The most that any sandbox may do; each role is a template. Without one, there is no network
    #[arg(long, value_name = "FILE|PRESET")]
    policy: Vec<PathBuf>,
    /// Offer an OCI image as a template; it is pulled if it is not stored
    #[arg(long, value_name = "NAME=IMAGE", value_parser = template)]
    template: Vec<(String, ImageName)>,
    /// How many sandboxes of each template to start ahead of requests
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u16).range(..=1000))]
    prepared: u16,
    /// What follows PORT-ID. in a sandbox's host name [default: localhost, and the port]
    #[arg(long, value_name = "NAME[:PORT]", value_parser = domain)]
    domain: Option<String>,
    /// Speak TLS, with the certificates in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key for that, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Be a node of a cluster, which the other nodes reach here; needs COFFERDAM_CLUSTER_KEY
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    node: Option<SocketAddr>,
    /// A name or an address that leads to another node
    #[arg(long, value_name = "HOST:PORT", requires = "node", value_parser = host_and_port)]
    join: Vec<String>,
}

/// A template in a chart cannot know whether an address is IPv6, so IPv4 may have brackets too.
fn without_needless_brackets(text: &str) -> String {
    let ipv4 = text.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    let ipv4 = ipv4.filter(|(address, _)| address.parse::<Ipv4Addr>().is_ok());
    ipv4.map_or(text.into(), |(address, port)| format!("{address}{port}"))
}

fn host_and_port(text: &str) -> Result<String, ValueError> {
    let text = without_needless_brackets(text);
    match Host::with_port(&text)? {
        (_, Some(_)) => Ok(text),
        (_, None) => Err("write it like first.example.com:8701".into()),
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = without_needless_brackets(text);
    let port = text
        .parse::<u16>()
        .ok()
        .map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let named = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    port.or_else(named)
        .ok_or("write it like 127.0.0.1:8700, [::]:8700 or 8700")
}

fn template(text: &str) -> Result<(String, ImageName), ValueError> {
    let (name, image) = text
        .split_once('=')
        .ok_or("write it like python=python:3.13")?;
    Ok((name.into(), image.parse()?))
}

fn domain(text: &str) -> Result<String, ValueError> {
    Host::with_port(text).map(|_| text.to_ascii_lowercase())
}

fn make_output_private() -> io::Result<()> {
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if output.metadata()?.is_file() {
        output.set_permissions(Permissions::from_mode(0o600))?;
    }
    Ok(())
}

pub fn main(serve: Serve, launcher: &Launcher) -> Exit {
    // Neither the project's policy nor the user's own applies, since those were not written for strangers.
    let launcher = launcher
        .clone()
        .policy(serve.policy.iter().fold(Policy::new(), Policy::file));
    let options = Options {
        listen: serve.listen,
        domain: serve.domain,
        tls: serve.tls_cert.zip(serve.tls_key),
        templates: serve.template,
        prepared: serve.prepared.into(),
        node: serve.node.map(|address| NodeOptions {
            address,
            join: serve.join,
        }),
    };
    let announce = |Ready { url, key }| {
        if key.is_some()
            && let Err(error) = make_output_private()
        {
            say(&format!(
                "warning: others may be able to read the key in the output: {error}"
            ));
        }
        let key = key
            .map(|key| format!("export E2B_API_KEY={key}\n"))
            .unwrap_or_default();
        // The server is of use even if nobody reads this.
        _ = print(format!(
            "export E2B_API_URL={url}\nexport E2B_SANDBOX_URL={url}\n{key}"
        ));
    };
    cofferdam_service::serve(
        launcher.resolve(Purpose::Command)?,
        launcher.executable(),
        options,
        announce,
    )?;
    Ok(0)
}
