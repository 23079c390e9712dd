//! What the broker cannot open for itself.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use cofferdam_files::private_directory;
use cofferdam_ipc::{Blob, Fd};
use cofferdam_plan::{HostFiles, Planner, system_bundle};
use cofferdam_policy::net::Published;
use cofferdam_policy::{Policy, Role};
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::http::Proxy;
use cofferdam_protocol::job::Routes;
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, Step, describe, failure};
use cofferdam_state::HostEnv;

use crate::report::Reporter;

const MAX_ROOT_BYTES: u64 = 8 << 20;
const NO_CERTIFICATE: &str = "it holds no certificate, as PEM or DER";

/// Opens the audit log: `chosen`, which is added to, or a new one in the state directory.
pub fn open_audit(
    host_env: &HostEnv,
    chosen: Option<PathBuf>,
) -> Result<(PathBuf, Fd), SetupError> {
    let path = match chosen {
        Some(path) => host_env.directory.join(path),
        None => {
            let time = SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_micros();
            let directory = private_directory(&host_env.state.join("audit"))
                .step("create the audit directory")?;
            directory.join(format!("{time}-{}.jsonl", cofferdam_files::unique_name()))
        }
    };
    let step = format!("open the audit log {}", path.display());
    // An earlier run's worker could have left a link here, to have some other file written to.
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(nix::libc::O_NOFOLLOW)
        .open(&path);
    let file = if path.is_symlink() {
        Err(failure(&step, "it is a symbolic link"))
    } else {
        file.step(&step)
    }?;
    // A killed run may have left half a line, which must not swallow this run's first.
    let (length, mut last) = (file.metadata().step(&step)?.len(), [b'\n']);
    // By another descriptor, since the broker gets this one, and must not read earlier runs.
    let reader = || File::open(format!("/proc/self/fd/{}", file.as_raw_fd()));
    if length > 0
        && reader()
            .and_then(|reader| reader.read_at(&mut last, length - 1))
            .is_ok()
        && last != [b'\n']
    {
        (&file).write_all(b"\n").step(&step)?;
    }
    Ok((path.canonicalize().step(step)?, Fd(file.into())))
}

/// Where a run without namespaces keeps its workers' private directories.
pub fn temp_dir(host_env: &HostEnv, layers: Layers, run: &str) -> Result<PathBuf, SetupError> {
    let path = host_env
        .variable("TMPDIR")
        .map_or(PathBuf::from("/tmp"), PathBuf::from)
        .join(run);
    if layers.namespaces {
        Ok(path)
    } else {
        private_directory(&path).step("create a temporary directory")
    }
}

pub struct Network {
    pub roots: Blob,
    pub routes: Routes,
    pub published: Vec<(String, u16, Fd)>,
}

pub fn network(
    policy: &Policy,
    host_env: &HostEnv,
    planner: &mut Planner,
    reporter: &Reporter,
) -> Result<Network, SetupError> {
    let ports = policy
        .roles
        .iter()
        .flat_map(|(name, role)| role.grants.publish.iter().map(move |port| (name, port)));
    Ok(Network {
        roots: roots(policy, host_env, planner, &|warning| reporter.warn(warning))?,
        routes: routes(policy, host_env)?,
        published: ports
            .map(|(name, port)| Ok((name.clone(), port.inside, publish(port)?)))
            .collect::<Result<_, SetupError>>()?,
    })
}

fn may_use_network(policy: &Policy) -> bool {
    policy
        .roles
        .values()
        .any(|role| role.has_network() || !role.grants.may_ask.net.is_empty())
}

/// The certificate authorities that couriers trust.
pub fn roots(
    policy: &Policy,
    host_env: &HostEnv,
    planner: &mut Planner,
    warn: &dyn Fn(Warning),
) -> Result<Blob, SetupError> {
    let mut roots = Vec::new();
    if may_use_network(policy) {
        let users = planner.tool_settings()?.authorities.clone();
        let files = planner.files();
        let step = |path: &Path| format!("read the certificate authorities in {}", path.display());
        if let Some(path) = system_bundle(host_env) {
            let bytes = files.read(&path, MAX_ROOT_BYTES).step(step(&path))?;
            roots.extend(certificates(&bytes).unwrap_or_default().bytes());
        }
        for path in &policy.network.roots {
            let bytes = files
                .read(&host_env.anchor(path), MAX_ROOT_BYTES)
                .step(step(path))?;
            let pem = certificates(&bytes).ok_or_else(|| failure(step(path), NO_CERTIFICATE))?;
            roots.extend(pem.bytes());
        }
        for path in users {
            match users_authorities(&path, files) {
                Ok(pem) => roots.extend(pem.bytes()),
                Err(why) => warn(Warning::AuthoritiesNotUsed {
                    path: path.into(),
                    why,
                }),
            }
        }
        if roots.is_empty() {
            warn(Warning::NoAuthorities);
        }
    }
    Blob::new(&roots).step("pass on the certificate authorities")
}

/// The host's end of a published port.
pub fn publish(port: &Published) -> Result<Fd, SetupError> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.on_host))
        .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    Ok(Fd(listener
        .step(format_args!("publish port {port}"))?
        .into()))
}

/// Where the dialer may connect.
pub fn routes(policy: &Policy, host_env: &HostEnv) -> Result<Routes, SetupError> {
    let rules = |role: &Role| {
        let named = role
            .ways_out()
            .chain(&role.grants.may_ask.net)
            .map(|rule| rule.value.clone());
        named
            .chain(role.grants.asks_for_hosts.iter().flat_map(|_| "*".parse()))
            .collect()
    };
    Ok(Routes {
        rules: policy
            .roles
            .iter()
            .map(|(name, role)| (name.clone(), rules(role)))
            .collect(),
        network: policy.network.clone(),
        proxy: may_use_network(policy)
            .then(|| find_proxy(policy, host_env))
            .transpose()?
            .flatten(),
    })
}

/// The certificates in a file that the user's settings for some tool name.
fn users_authorities(path: &Path, files: &HostFiles) -> Result<String, String> {
    // A courier would send secrets to whoever they vouch for.
    if files.is_untrusted(path) {
        return Err(
            "a worker or the repository could have written it; network.roots trusts it".into(),
        );
    }
    let bytes = files
        .read(path, MAX_ROOT_BYTES)
        .map_err(|error| describe(&error))?;
    certificates(&bytes).ok_or_else(|| NO_CERTIFICATE.into())
}

/// The certificates in a file, as PEM, without any private key that was saved beside them.
fn certificates(bytes: &[u8]) -> Option<String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let wrap = |body: &str| format!("\n{BEGIN}\n{}\n{END}\n", body.trim());
    // A certificate starts with a sequence within a sequence, and a private key does not.
    if let [0x30, 0x81, _, 0x30, ..]
    | [0x30, 0x82, _, _, 0x30, ..]
    | [0x30, 0x83, _, _, _, 0x30, ..] = bytes
    {
        return Some(wrap(&BASE64_STANDARD.encode(bytes)));
    }
    // The system's bundle is large, is read at each start, and needs no decoding.
    let plain = str::from_utf8(bytes)
        .ok()
        .filter(|text| text.contains(BEGIN))
        .map(std::borrow::Cow::from);
    let text = plain.or_else(|| cofferdam_policy::decode_text(bytes).ok().map(Into::into))?;
    let pem: String = text
        .split(BEGIN)
        .skip(1)
        .filter_map(|rest| Some(wrap(rest.split_once(END)?.0)))
        .collect();
    (!pem.is_empty()).then_some(pem)
}

fn find_proxy(policy: &Policy, host_env: &HostEnv) -> Result<Option<Proxy>, SetupError> {
    let variable = |names: &[&str]| {
        names
            .iter()
            .find_map(|name| host_env.variable(name)?.to_str())
    };
    let url = match &policy.network.proxy {
        Some(url) => Some(url.as_str()),
        None => variable(&["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"]),
    };
    let exceptions = variable(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
    let parse = |url| Proxy::parse(url, exceptions).map_err(|why| failure("use the proxy", why));
    url.filter(|url| !url.is_empty()).map(parse).transpose()
}
