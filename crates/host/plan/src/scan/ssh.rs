//! The remotes that a role may be let log in to, and the files that tell ssh inside of its logins.

use std::path::Path;

use cofferdam_files::read_through_no_link;
use cofferdam_git::git_config::split_key;
use cofferdam_policy::ssh::{Login, SshAccess};
use cofferdam_protocol::confinement::{Content, Entry};
use cofferdam_protocol::inside::OWN;
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_state::provenance::Owner;

use super::Scanner;
use super::base::stand_in;
use super::repository::{MAX_CONFIG_BYTES, Repository};
use crate::{entry, helper};

/// ssh looks for the user's own config in the home of their account, which need not be HOME.
const SYSTEM_CONFIG: &str = "/etc/ssh/ssh_config";

impl Scanner<'_> {
    /// The URLs of the remotes in the config of the repository around the working directory. It must
    /// be one that only the user has written.
    pub fn remote_urls(&self) -> Result<Vec<String>, SetupError> {
        const STEP: &str = "take hosts from the repository's remotes";
        let Some(Repository { common, .. }) = &self.repository else {
            return Ok(Vec::new());
        };
        if !common.ends_with(".git") {
            return Err(failure(
                STEP,
                "a submodule's come from the repository above it; name each host in `ssh`",
            ));
        } else if self.provenance.is(Owner::Run, common) {
            return Err(failure(
                STEP,
                "a sandboxed run made this repository; name each host in `ssh`",
            ));
        }
        let config = read_through_no_link(&common.join("config"), MAX_CONFIG_BYTES).step(STEP)?;
        let settings = helper::read_git_config(config, self.layers)?;
        let mut urls = Vec::new();
        for (_, url) in settings
            .iter()
            .filter(|(key, _)| matches!(split_key(key), ("remote", Some(_), "url" | "pushurl")))
        {
            let url = url.to_string_lossy();
            urls.extend(
                self.user_git.rewrites.iter().filter_map(|(start, base)| {
                    Some(format!("{base}{}", url.strip_prefix(start)?))
                }),
            );
            urls.push(url.into());
        }
        Ok(urls)
    }
}

pub fn entries(access: &SshAccess) -> Vec<Entry> {
    if access.logins.is_empty() {
        return Vec::new();
    }
    let (mut config, mut known_hosts) = (String::new(), String::new());
    for Login {
        alias,
        user,
        host,
        port,
        host_keys,
        ..
    } in &access.logins
    {
        let host = host.to_string().replace(['[', ']'], "");
        config += &format!("Host {alias}\n  HostName {host}\n  Port {port}\n  User {user}\n");
        let name = if *port == 22 {
            host
        } else {
            format!("[{host}]:{port}")
        };
        known_hosts.extend(host_keys.iter().map(|key| format!("{name} {}\n", key.text)));
    }
    config +=
        &format!("Host *\n  GlobalKnownHostsFile {OWN}/known_hosts\n  StrictHostKeyChecking yes\n");
    let known_hosts = Content::File {
        bytes: known_hosts.into_bytes().into(),
        executable: false,
    };
    let mut entries = vec![entry(Path::new(OWN).join("known_hosts"), known_hosts)];
    // None of the system's own is kept. It has had its say outside, and ssh refuses an included file
    // whose owner has no id inside.
    if let Ok(path) = Path::new(SYSTEM_CONFIG).canonicalize() {
        entries.push(entry(path, stand_in(config)));
    }
    entries
}
