//! The name of an OCI image: `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`, read as Docker reads it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ValueError;
use crate::net::{Host, Origin};

const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_API: &str = "registry-1.docker.io";
const MAX_BYTES: usize = 512;

/// A checked name. Each part can go into a URL as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ImageName {
    host: Host,
    port: Option<u16>,
    repository: String,
    tag: Option<String>,
    digest: Option<String>,
}

/// Whether `text` is `sha256:` and 64 hexadecimal digits.
pub fn is_digest(text: &str) -> bool {
    let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    text.strip_prefix("sha256:")
        .is_some_and(|digits| digits.len() == 64 && digits.bytes().all(is_digit))
}

fn is_word(text: &str, is_letter: fn(&u8) -> bool) -> bool {
    let is_plain = |byte: u8| is_letter(&byte) || byte.is_ascii_digit() || b"._-".contains(&byte);
    (1..=128).contains(&text.len()) && !text.starts_with(['.', '-']) && text.bytes().all(is_plain)
}

impl ImageName {
    fn parse(text: &str) -> Result<Self, ValueError> {
        if text.contains("://") {
            return Err("write it without a scheme, as in ghcr.io/owner/name:tag".into());
        }
        let (rest, digest) = match text.split_once('@') {
            Some((rest, digest)) if is_digest(digest) => (rest, Some(digest)),
            Some(_) => return Err("a digest is sha256: and 64 hexadecimal digits".into()),
            None => (text, None),
        };
        let (registry, rest) = match rest.split_once('/') {
            Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => {
                (first, rest)
            }
            _ => (DOCKER_HUB, rest),
        };
        let (repository, tag) = match rest.split_once(':') {
            Some((repository, tag)) => (repository, Some(tag)),
            None => (rest, None),
        };
        let mut parts = repository.split('/');
        if rest.starts_with(['/', '.']) {
            return Err("this takes an image's name; to use a file, give it one with `cofferdam image import FILE NAME`".into());
        } else if !parts.all(|part| is_word(part, u8::is_ascii_lowercase)) {
            return Err("a repository has lower-case letters, digits and `._-/`".into());
        } else if tag.is_some_and(|tag| !is_word(tag, u8::is_ascii_alphabetic)) {
            return Err("a tag has up to 128 letters, digits and `._-`".into());
        }
        let (mut host, port) = Host::with_port(registry)?;
        if let (Host::Name(spelled), None) = (&mut host, port) {
            if ["index.docker.io", DOCKER_HUB_API].contains(&spelled.as_str()) {
                *spelled = DOCKER_HUB.into();
            } else if !spelled.contains('.') && spelled != "localhost" {
                // Without its final dot, it would be read back as a user of Docker Hub.
                return Err("a registry whose name is one word needs a port".into());
            }
        }
        let mut name = Self {
            host,
            port,
            repository: repository.into(),
            tag: tag.or(digest.is_none().then_some("latest")).map(Into::into),
            digest: digest.map(Into::into),
        };
        if name.is_on_docker_hub() && !repository.contains('/') {
            name.repository.insert_str(0, "library/");
        }
        // With its tag filled in, since that is how it is stored and read back.
        if name.to_string().len() > MAX_BYTES {
            return Err(format!("it is longer than the limit of {MAX_BYTES} bytes").into());
        }
        Ok(name)
    }

    /// Whether it names no other registry.
    pub fn is_on_docker_hub(&self) -> bool {
        self.registry() == DOCKER_HUB
    }

    /// The registry's host, with its port if the name gives one.
    pub fn registry(&self) -> String {
        match self.port {
            Some(port) => format!("{}:{port}", self.host),
            None => self.host.to_string(),
        }
    }

    /// Where the registry may be, in the order to try. Only one on this machine may go without TLS.
    pub fn origins(&self) -> Vec<Origin> {
        let host = match self.is_on_docker_hub() {
            true => Host::Name(DOCKER_HUB_API.into()),
            false => self.host.clone(),
        };
        let origin = |secure, usual| Origin {
            secure,
            host: host.clone(),
            port: self.port.unwrap_or(usual),
        };
        let is_local = host.address().is_some_and(|address| address.is_loopback());
        let mut origins = vec![origin(true, 443)];
        origins.extend(is_local.then(|| origin(false, 80)));
        origins
    }

    /// Its path in the registry.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// The digest that it is pinned to, or else its tag.
    pub fn version(&self) -> &str {
        let version = self.digest.as_ref().or(self.tag.as_ref());
        version.map_or("", String::as_str)
    }
}

impl FromStr for ImageName {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        Self::parse(text.trim()).map_err(|why| {
            let start: String = text.chars().take(200).collect();
            format!("{start:?} is not the name of an image: {why}").into()
        })
    }
}

/// The short spelling, which is the same for every way to write one name.
impl fmt::Display for ImageName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let official = self.repository.strip_prefix("library/");
        let could_be_registry = |first: &str| first.contains('.') || first == "localhost";
        let is_ambiguous = self.repository.split('/').take(1).any(could_be_registry);
        match official.filter(|name| !name.contains('/')) {
            _ if !self.is_on_docker_hub() || is_ambiguous => {
                write!(out, "{}/{}", self.registry(), self.repository)?
            }
            Some(name) => out.write_str(name)?,
            None => out.write_str(&self.repository)?,
        }
        self.tag.iter().try_for_each(|tag| write!(out, ":{tag}"))?;
        let mut digest = self.digest.iter();
        digest.try_for_each(|digest| write!(out, "@{digest}"))
    }
}

impl TryFrom<String> for ImageName {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        text.parse()
    }
}

impl From<ImageName> for String {
    fn from(name: ImageName) -> Self {
        name.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_mean_what_they_do_to_docker() {
        let hub = "https://registry-1.docker.io";
        for (text, shown, origins, repository) in [
            ("python", "python:latest", hub, "library/python"),
            ("docker.io/library/a:3.1", "a:3.1", hub, "library/a"),
            ("me/tool:V1", "me/tool:V1", hub, "me/tool"),
            (
                "ghcr.io/a/b",
                "ghcr.io/a/b:latest",
                "https://ghcr.io",
                "a/b",
            ),
            (
                "localhost:5000/a:1",
                "localhost:5000/a:1",
                "https://localhost:5000 http://localhost:5000",
                "a",
            ),
        ] {
            let name: ImageName = text.parse().unwrap();
            let found: Vec<_> = name.origins().iter().map(Origin::to_string).collect();
            assert_eq!(name.to_string(), shown);
            assert_eq!(
                (&*found.join(" "), name.repository()),
                (origins, repository)
            );
        }
        for bad in ["", "Python", "a/../b", "a:b:c", "a@sha256:1", "a?b", "a:"] {
            assert!(bad.parse::<ImageName>().is_err(), "{bad}");
        }
    }
}
