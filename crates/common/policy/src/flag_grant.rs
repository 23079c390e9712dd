//! One grant that the user gives a run from outside it, with `cofferdam allow` or by answering `--ask`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{OsPath, PathGrant, Role, Source, ValueError};

/// As the flag of the same name. A path is absolute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs)]
pub enum FlagGrant {
    Net(String),
    Read(String),
    Write(String),
    Publish(String),
}

impl FlagGrant {
    /// The flag's name, and its value.
    pub fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Net(value) => ("net", value),
            Self::Read(value) => ("read", value),
            Self::Write(value) => ("write", value),
            Self::Publish(value) => ("publish", value),
        }
    }

    /// With `is_optional`, a path that has gone does not stop the run.
    pub fn add_to(
        &self,
        role: &mut Role,
        source: Source,
        is_optional: bool,
    ) -> Result<(), ValueError> {
        let (grants, path) = (&mut role.grants, |path: &str| PathGrant {
            is_optional,
            ..OsPath::from(path).into()
        });
        match self {
            Self::Net(rule) => grants.net.push(source.gives(rule.parse()?)),
            Self::Read(named) => grants.read.push(source.gives(path(named))),
            Self::Write(named) => grants.write.push(source.gives(path(named))),
            Self::Publish(ports) => grants.publish.push(source.gives(ports.parse()?)),
        }
        Ok(())
    }
}

/// The scope of an approval. Every other starts with a role's name and a colon.
impl fmt::Display for FlagGrant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (key, value) = self.parts();
        write!(out, "allow --{key} {value}")
    }
}

impl FromStr for FlagGrant {
    type Err = ValueError;

    fn from_str(scope: &str) -> Result<Self, ValueError> {
        match scope
            .strip_prefix("allow --")
            .and_then(|rest| rest.split_once(' '))
        {
            Some(("net", value)) => Ok(Self::Net(value.into())),
            Some(("read", value)) => Ok(Self::Read(value.into())),
            Some(("write", value)) => Ok(Self::Write(value.into())),
            Some(("publish", value)) => Ok(Self::Publish(value.into())),
            _ => Err("it is not a grant".into()),
        }
    }
}
