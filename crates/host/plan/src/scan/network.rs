//! The files and sockets that the network needs, inside a worker and inside the dialer.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use cofferdam_policy::net::Host;
use cofferdam_policy::{Access, Policy, Role};
use cofferdam_protocol::confinement::{Content, DNS_PORT, Entry, Listening, View, WorkerEnv};
use cofferdam_protocol::inside::{TRUST_JAVA, TRUST_PEM};
use cofferdam_protocol::setup::{SetupError, failure};
use cofferdam_state::HostEnv;

use crate::entry;

/// Where distributions keep the authorities that they trust.
const BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/var/lib/ca-certificates/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// What glibc's resolver reads of the host's.
pub const RESOLVER_FILES: [&str; 3] = ["/etc/gai.conf", "/etc/hosts", "/etc/resolv.conf"];

/// A message carries a listening socket for each.
const MAX_PORTS: usize = 200;

/// The file of authorities that the user's own programs trust.
pub fn system_bundle(host_env: &HostEnv) -> Option<PathBuf> {
    let chosen = host_env.variable("SSL_CERT_FILE").map(PathBuf::from);
    chosen
        .into_iter()
        .chain(BUNDLES.iter().map(PathBuf::from))
        .find(|path| path.is_file())
}

/// Whether `path` is the file of authorities that came with the system.
pub fn is_system_bundle(path: &Path) -> bool {
    BUNDLES.iter().any(|usual| path == Path::new(usual))
}

/// With `has_authorities`, the user's settings name certificate authorities of their own.
pub fn listening(
    policy: &Policy,
    name: &str,
    role: &Role,
    host_env: &HostEnv,
    has_authorities: bool,
) -> Result<Listening, SetupError> {
    let ports: BTreeSet<u16> = role
        .ways_out()
        .flat_map(|rule| rule.ports())
        .copied()
        .chain(role.grants.asks_for_hosts.iter().flat_map(|_| [80, 443]))
        .collect();
    let addresses: BTreeSet<_> = role.ways_out().filter_map(|rule| rule.address()).collect();
    let is_local = |address: IpAddr| address.is_loopback() || address.is_ipv6();
    let local_rules = role
        .ways_out()
        .filter(|rule| rule.address().is_some_and(is_local));
    let local_ports: BTreeSet<u16> = local_rules.flat_map(|rule| rule.ports()).copied().collect();
    if ports.len() + role.grants.publish.len() > MAX_PORTS {
        return Err(failure(
            format_args!("give role {name:?} its network"),
            format_args!("it names more than the limit of {MAX_PORTS} ports"),
        ));
    }
    if let Some(port) = role
        .grants
        .publish
        .iter()
        .find(|port| local_ports.contains(&port.inside))
    {
        let cause = "a `net` rule has that port inside lead to this machine; serve on another, and map it as HOST_PORT:PORT";
        return Err(failure(
            format_args!("publish port {} ({})", port.value, port.source),
            cause,
        ));
    }
    let has_own_bundle = system_bundle(host_env).is_some_and(|path| !is_system_bundle(&path));
    let is_inspected = policy.inspects(role)
        || !policy.network.roots.is_empty()
        || has_own_bundle
        || has_authorities;
    // For DNS over TCP.
    let with_dns = |mut ports: BTreeSet<u16>| {
        ports.insert(DNS_PORT);
        Vec::from_iter(ports)
    };
    Ok(Listening {
        ports: with_dns(ports),
        local_ports: with_dns(local_ports),
        addresses: addresses.into_iter().collect(),
        is_inspected,
    })
}

/// What this machine calls itself.
pub fn host_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().into()
}

/// `/etc/hosts` inside: the names that the host's file gives to loopback, which there is the
/// worker's own. A name that has a rule to itself is left to the gateway.
pub fn hosts(hosts_file: &str, own_name: &str, role: &Role) -> String {
    // Some clients try only the first address, and such a rule is for 127.0.0.1.
    let reaches_host = role
        .ways_out()
        .any(|rule| rule.address() == Some(Ipv4Addr::LOCALHOST.into()));
    let also = if reaches_host { "" } else { "localhost " };
    let mut text = format!("127.0.0.1 localhost {own_name}\n::1 {also}ip6-localhost\n");
    let has_rule = |host: &Host| {
        role.ways_out()
            .any(|rule| !rule.is_any_host() && rule.covers_host(host))
    };
    let is_alias = |name: &&str| {
        *name != "localhost" && *name != own_name && name.parse().is_ok_and(|host| !has_rule(&host))
    };
    for line in hosts_file.lines() {
        let mut words = line
            .split('#')
            .next()
            .unwrap_or_default()
            .split_whitespace();
        let address = words.next().and_then(|word| word.parse::<IpAddr>().ok());
        if let Some(address) = address.filter(IpAddr::is_loopback) {
            text.extend(
                words
                    .filter(is_alias)
                    .map(|name| format!("{address} {name}\n")),
            );
        }
    }
    text
}

/// Points the system's and Java's lists of authorities at the worker's own.
pub fn trust_redirects(host_env: &HostEnv) -> Vec<Entry> {
    let on_path = host_env
        .search_path()
        .into_iter()
        .filter_map(|entry| entry.join("java").canonicalize().ok());
    let java_homes = on_path.filter_map(|java| Some(java.parent()?.parent()?.to_path_buf()));
    let java_homes = java_homes.chain(host_env.variable("JAVA_HOME").map(PathBuf::from));
    let stores = java_homes.flat_map(|home| {
        ["lib/security/cacerts", "jre/lib/security/cacerts"].map(|store| home.join(store))
    });
    let stores = stores
        .chain([
            "/etc/ssl/certs/java/cacerts".into(),
            "/etc/pki/java/cacerts".into(),
        ])
        .map(|store| (store, TRUST_JAVA));
    let all = BUNDLES
        .iter()
        .map(|bundle| (PathBuf::from(bundle), TRUST_PEM))
        .chain(stores);
    let real: BTreeSet<(PathBuf, &str)> = all
        .filter_map(|(path, own)| Some((path.canonicalize().ok()?, own)))
        .collect();
    real.into_iter()
        .map(|(path, own)| entry(path, Content::Redirect(own.into())))
        .collect()
}

/// The dialer sees what glibc's resolver reads, and nothing else.
pub fn dialer() -> (View, WorkerEnv) {
    let switches = Content::File {
        bytes: b"hosts: files dns\n".to_vec().into(),
        executable: false,
    };
    let (mut view, mut worker_env) = (View::default(), WorkerEnv::default());
    view.entries.push(entry("/etc/nsswitch.conf", switches));
    for path in RESOLVER_FILES {
        if let Ok(source) = Path::new(path).canonicalize() {
            view.entries.push(entry(
                path,
                Content::Host {
                    source: source.into(),
                    access: Access::Read,
                },
            ));
        }
    }
    worker_env.rights = view
        .entries
        .iter()
        .map(|entry| (entry.path.clone(), Access::Read))
        .collect();
    (view, worker_env)
}
