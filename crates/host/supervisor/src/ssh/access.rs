//! From a role's `sign` and `ssh` to keys, accounts and the servers' own keys.
//!
//! The user's own `ssh -G` and `ssh-keygen -F` read their config and `known_hosts`, so aliases,
//! `Match` blocks and hashed names mean what they do outside.

use std::path::{Path, PathBuf};

use cofferdam_plan::{HostFiles, Planner};
use cofferdam_policy::net::Host;
use cofferdam_policy::ssh::{KeyName, Login, PublicKey, Signing, SshDestination};
use cofferdam_policy::{Role, Source};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, failure};
use cofferdam_state::HostEnv;

use super::agent::{Agent, key_in};
use crate::secrets::HostCommand;

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const MAX_KEY_BYTES: u64 = 64 << 10;

struct Resolver<'a> {
    host_env: &'a HostEnv,
    files: &'a HostFiles,
    /// What the agent holds, or why that is not known.
    held: Result<Vec<PublicKey>, String>,
}

/// Fills in the role's `ssh_access`, and lets it connect to each of those servers.
pub fn resolve(
    role: &mut Role,
    planner: &Planner,
    warnings: &mut Vec<Warning>,
) -> Result<(), SetupError> {
    let (host_env, files, grants) = (planner.circumstances().0, planner.files(), &mut role.grants);
    let held = Agent::of(host_env).and_then(|agent| match files.is_untrusted(&agent.socket) {
        true => Err(format!(
            "the ssh-agent's socket, {}, lies in the project or where a role can write",
            agent.socket.display()
        )),
        false => agent.keys(),
    });
    let resolver = Resolver {
        host_env,
        files,
        held,
    };

    if let Some(sign) = grants
        .sign
        .as_ref()
        .filter(|sign| sign.value != Signing::Off)
    {
        let name = match &sign.value {
            Signing::Key(name) => Ok(name.clone()),
            _ => users_signing_key(planner),
        };
        let key = name.and_then(|name| resolver.held_key(&name));
        let key =
            key.map_err(|why| failure(format_args!("sign commits ({})", sign.source), why))?;
        grants.ssh_access.signing_key = Some(sign.source.clone().gives(key));
    }
    for grant in &grants.ssh {
        let no_login = |to: String, why: String| Warning::NoLogin {
            named_by: grant.source.clone(),
            to,
            why,
        };
        let mut destinations = Vec::from_iter(grant.to.clone());
        if grant.to.is_none() {
            let urls = planner.remote_urls().inspect_err(|error| {
                warnings.push(no_login("its remotes".into(), error.to_string()))
            });
            destinations.extend(
                urls.iter()
                    .flatten()
                    .filter_map(|url| SshDestination::of_git_url(url)),
            );
            destinations.sort_by_key(ToString::to_string);
            destinations.dedup();
        }
        for to in destinations {
            match resolver.login(&to, grant.key.as_ref(), &grant.source) {
                Ok(login) => {
                    let rule = format!("{}:{}", login.host, login.port).parse();
                    grants.net.push(
                        grant.source.clone().gives(
                            rule.map_err(|why| failure(format_args!("allow {login}"), why))?,
                        ),
                    );
                    grants.ssh_access.logins.push(login);
                }
                // One remote that has never been used must not stop work with the others.
                Err(why) if grant.to.is_none() => warnings.push(no_login(to.to_string(), why)),
                Err(why) => {
                    return Err(failure(
                        format_args!("allow logins to {to} ({})", grant.source),
                        why,
                    ));
                }
            }
        }
    }
    Ok(())
}

fn users_signing_key(planner: &Planner) -> Result<KeyName, String> {
    let key = planner.git_setting("user.signingkey").filter(|_| {
        planner
            .git_setting("gpg.format")
            .is_some_and(|format| format == "ssh")
    });
    let cure = "your own git settings name no ssh key; set gpg.format and user.signingkey, or write sign = \"~/.ssh/id_ed25519.pub\"";
    key.map(|key| key.as_str().into())
        .ok_or_else(|| cure.into())
}

impl Resolver<'_> {
    fn held_key(&self, name: &KeyName) -> Result<PublicKey, String> {
        let fingerprint = match name {
            KeyName::Fingerprint(fingerprint) => fingerprint.clone(),
            KeyName::Text(text) => key_in(text).ok_or("that is not a public key")?.fingerprint,
            KeyName::File(path) => self.key_at(&self.host_env.anchor(path))?.fingerprint,
        };
        let held = self
            .held
            .as_ref()?
            .iter()
            .find(|key| key.fingerprint == fingerprint);
        held.cloned().ok_or_else(|| {
            format!("your ssh-agent does not have the key {fingerprint}; `ssh-add` adds it")
        })
    }

    /// `path` is a public key's file, or a private key's that has one beside it.
    fn key_at(&self, path: &Path) -> Result<PublicKey, String> {
        let public = if path.extension().is_some_and(|ending| ending == "pub") {
            path.into()
        } else {
            path.with_added_extension("pub")
        };
        if self.files.is_untrusted(&public) {
            return Err(format!(
                "a worker or the repository could have written {}",
                public.display()
            ));
        }
        let text = self
            .files
            .read(&public, MAX_KEY_BYTES)
            .ok()
            .and_then(|bytes| cofferdam_policy::decode_text(&bytes).ok());
        text.and_then(|text| key_in(&text))
            .ok_or_else(|| format!("there is no public key in {}", public.display()))
    }

    fn login(
        &self,
        to: &SshDestination,
        key: Option<&KeyName>,
        source: &Source,
    ) -> Result<Login, String> {
        let config = self.config_for(to)?;
        let values = |name: &'static str| {
            config
                .lines()
                .filter_map(move |line| line.strip_prefix(name)?.strip_prefix(' '))
        };
        let value = |name| {
            values(name)
                .next()
                .ok_or_else(|| format!("`ssh -G` gives no {name}"))
        };
        if values("proxyjump")
            .chain(values("proxycommand"))
            .any(|proxy| proxy != "none")
        {
            return Err(
                "your ssh config reaches it through a proxy, which is not possible inside".into(),
            );
        }
        // They become words of the config inside.
        let account: SshDestination = format!("{}@host:{}", value("user")?, value("port")?)
            .parse()
            .map_err(|_| "its user's name has unusual characters")?;
        let (name, port) = (value("hostname")?, account.port.unwrap_or(22));
        let host = name
            .parse()
            .map(Host::Address)
            .or_else(|_| name.parse::<Host>())
            .map_err(|why| why.to_string())?;

        let known_as = value("hostkeyalias").map_or(
            if port == 22 {
                name.into()
            } else {
                format!("[{name}]:{port}")
            },
            String::from,
        );
        let known_hosts = values("userknownhostsfile")
            .chain(values("globalknownhostsfile"))
            .flat_map(str::split_whitespace);
        let host_keys = self.host_keys(&known_as, known_hosts.map(|file| self.in_home(file)));
        if host_keys.is_empty() {
            return Err(format!(
                "your known_hosts has no key for {known_as}; connect to it once outside the sandbox"
            ));
        }
        let keys = match key {
            Some(name) => vec![self.held_key(name)?],
            None => self.usual_keys(values("identityfile"))?,
        };
        Ok(Login {
            alias: to.host.clone(),
            user: account.user.unwrap_or_default(),
            host,
            port,
            host_keys,
            keys,
            source: source.clone(),
        })
    }

    /// Those of the config's identity `files` that the agent holds, or else the agent's only key.
    fn usual_keys<'a>(
        &self,
        files: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<PublicKey>, String> {
        let held = self.held.as_ref()?;
        let named: Vec<_> = files
            .filter_map(|file| self.key_at(&self.in_home(file)).ok())
            .filter(|key| held.contains(key))
            .collect();
        match (named.is_empty(), held.len()) {
            (false, _) => Ok(named),
            (true, 1) => Ok(held.clone()),
            (true, 0) => Err("your ssh-agent has no keys; `ssh-add` adds yours".into()),
            (true, _) => Err("your ssh config names none of the agent's keys for it; name one, as in { to = \"...\", key = \"SHA256:...\" }".into()),
        }
    }

    fn config_for(&self, to: &SshDestination) -> Result<String, String> {
        let mut words = vec!["ssh".into(), "-GT".into()];
        // By itself, ssh would read the config in the account's home.
        if account_home().is_none_or(|home| home != self.host_env.home) {
            let config =
                Some(self.host_env.home.join(".ssh/config")).filter(|config| config.exists());
            words.extend([
                "-F".into(),
                config.map_or("none".into(), |config| config.to_string_lossy().into()),
            ]);
        }
        words.extend(to.user.iter().flat_map(|user| ["-l".into(), user.clone()]));
        words.extend(
            to.port
                .iter()
                .flat_map(|port| ["-p".into(), port.to_string()]),
        );
        words.extend(["--".into(), to.host.clone()]);
        self.output(&words)
    }

    fn host_keys(&self, name: &str, files: impl Iterator<Item = PathBuf>) -> Vec<PublicKey> {
        let (mut known, mut revoked) = (Vec::new(), Vec::new());
        for file in files.filter(|file| file.is_file()) {
            // It fails if the file has no such host, and is not run on a file that a role can write.
            let found = self.output(
                &["ssh-keygen", "-F", name, "-f", &file.to_string_lossy()].map(String::from),
            );
            for line in found.unwrap_or_default().lines() {
                match line.split_whitespace().next() {
                    Some("@revoked") => revoked.extend(key_in(line)),
                    Some(start) if start.starts_with(['@', '#']) => {}
                    _ => known.extend(key_in(line)),
                }
            }
        }
        known.retain(|key| !revoked.contains(key));
        known
    }

    /// A path that ssh has printed, with the account's home replaced by HOME.
    fn in_home(&self, path: &str) -> PathBuf {
        let path = self.host_env.anchor(&path.into());
        let rest = account_home()
            .and_then(|home| Some(path.strip_prefix(home.join(".ssh")).ok()?.to_owned()));
        rest.map_or(path, |rest| self.host_env.home.join(".ssh").join(rest))
    }

    fn output(&self, words: &[String]) -> Result<String, String> {
        let bytes = HostCommand::find(words, self.host_env, self.files)
            .and_then(|command| command.output(MAX_OUTPUT_BYTES));
        Ok(String::from_utf8_lossy(&bytes.map_err(|error| error.to_string())?).into())
    }
}

fn account_home() -> Option<PathBuf> {
    let account = nix::unistd::User::from_uid(nix::unistd::getuid()).ok()??;
    account.dir.canonicalize().ok()
}
