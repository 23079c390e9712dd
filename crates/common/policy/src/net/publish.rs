//! One entry of `publish`: `PORT`, or `HOST_PORT:PORT`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ValueError;

/// A port of the host's loopback that leads to a server inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Published {
    pub on_host: u16,
    pub inside: u16,
}

impl FromStr for Published {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let (on_host, inside) = text.split_once(':').unwrap_or((text, text));
        match (on_host.trim().parse(), inside.trim().parse()) {
            (Ok(on_host @ 1..), Ok(inside @ 1..)) => Ok(Self { on_host, inside }),
            _ => Err(format!(
                "{text} is not a port from 1 to 65535, or two of them as HOST_PORT:PORT"
            )
            .into()),
        }
    }
}

impl fmt::Display for Published {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.on_host != self.inside {
            write!(out, "{}:", self.on_host)?;
        }
        self.inside.fmt(out)
    }
}
