//! What a policy says about labels and reviews. `cofferdam-flow` applies it.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::glob::star_matches;
use crate::net::{NetRule, Origin};
use crate::{OsPath, Sourced, ValueError};

/// The keys of `[flow]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Flow {
    pub paths: Vec<Sourced<(OsPath, Declared)>>,
    pub origins: Vec<Sourced<(NetRule, Declared)>>,
    /// Where an unmodified agent's model is.
    pub model: Vec<Sourced<NetRule>>,
    pub private_to: Option<Vec<Sourced<Recipient>>>,
    /// The user's own addresses.
    pub own_addresses: Vec<Sourced<String>>,
    pub choices: Option<Sourced<usize>>,
    pub approved: Vec<Sourced<String>>,
    pub review_timeout: Option<Duration>,
    /// For a testbed. No policy file can say it.
    pub is_off: bool,
}

impl Flow {
    /// Adds `other`: lists grow, and its single values win.
    pub fn extend(&mut self, other: Self) {
        self.paths.extend(other.paths);
        self.origins.extend(other.origins);
        self.model.extend(other.model);
        self.approved.extend(other.approved);
        self.own_addresses.extend(other.own_addresses);
        if let Some(more) = other.private_to {
            self.private_to.get_or_insert_default().extend(more);
        }
        self.choices = other.choices.or(self.choices.take());
        self.review_timeout = other.review_timeout.or(self.review_timeout);
    }

    /// How long a held action waits for an answer.
    pub fn review_timeout(&self) -> Duration {
        self.review_timeout.unwrap_or(Duration::from_secs(120))
    }

    /// Among how many answers a reader may choose without tainting its asker.
    pub fn max_choices(&self) -> usize {
        self.choices.as_ref().map_or(2, |choices| choices.value)
    }
}

/// What a tool does to the world beyond its granted files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// Nothing, except by requests, which are judged one by one.
    Reads,
    /// It makes a change that nobody else sees, and that can be undone.
    Local,
    /// It changes something of the user's.
    Changes,
    /// It carries data to someone.
    Sends,
    /// What it does cannot be undone.
    Destroys,
    /// Both of those. This is the reading of a tool that declares no effect.
    Spends,
}

impl Effect {
    /// Whether someone else gets what the tool is given.
    pub fn carries_data(self) -> bool {
        matches!(self, Self::Sends | Self::Spends)
    }

    /// Whether it cannot be undone.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Destroys | Self::Spends)
    }
}

/// The kinds of thing that a request can name, and that a destination can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub enum ValueKind {
    Address,
    /// An account's number, or another long id.
    Account,
    Url,
    Path,
    Name,
    /// Anything else that is in quotes.
    Text,
}

/// A number of something that is spent. It is finite, and not negative.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Amount(f64);

impl Amount {
    /// Both together.
    pub fn plus(self, other: Self) -> Self {
        Self((self.0 + other.0).min(f64::MAX))
    }
}

impl TryFrom<f64> for Amount {
    type Error = ValueError;

    fn try_from(number: f64) -> Result<Self, ValueError> {
        (number.is_finite() && number >= 0.0)
            .then_some(Self(number))
            .ok_or_else(|| "an amount is a number that is not negative".into())
    }
}

impl FromStr for Amount {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        text.parse().unwrap_or(f64::NAN).try_into()
    }
}

impl std::fmt::Display for Amount {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

/// One entry of `private_to`: a network rule, or a name in which `*` stands for some of its letters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipient {
    text: String,
    rule: Option<NetRule>,
}

impl FromStr for Recipient {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let rule = if text.contains("://") {
            Some(text.parse()?)
        } else {
            text.parse().ok()
        };
        Ok(Self {
            text: text.trim().to_lowercase(),
            rule,
        })
    }
}

impl std::fmt::Display for Recipient {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.text)
    }
}

impl Recipient {
    /// Whether it is `*`.
    pub fn is_anyone(&self) -> bool {
        self.text == "*"
    }

    /// The origins that it names, if it names any.
    pub fn rule(&self) -> Option<&NetRule> {
        self.rule.as_ref()
    }

    /// Whether it names `value`, which is an address or a URL.
    pub fn is(&self, value: &str) -> bool {
        if value.contains("://") {
            let is_admitted = |(origin, target): (Origin, &str)| {
                let target = if target.is_empty() { "/" } else { target };
                self.rule.iter().any(|rule| {
                    ["GET", "POST"]
                        .iter()
                        .any(|method| rule.admits(method, &origin, target))
                })
            };
            return Origin::split_url(value).is_ok_and(is_admitted);
        }
        // Or `*@example.com` would match a list that only ends with one of ours.
        let marks = |text: &str| {
            text.replace(
                |each: char| each.is_alphanumeric() || "*._+-".contains(each),
                "",
            )
        };
        let value = value.to_lowercase();
        self.is_anyone()
            || (marks(&value) == marks(&self.text)
                && star_matches(self.text.as_bytes(), value.as_bytes()))
    }
}

/// What a policy says of a tool, an origin or a path. It may be silent on any part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Declared {
    pub untrusted: Option<bool>,
    pub private: Option<bool>,
    pub confidential: Option<bool>,
}

impl Declared {
    /// This, and `fallback` wherever this is silent.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            untrusted: self.untrusted.or(fallback.untrusted),
            private: self.private.or(fallback.private),
            confidential: self.confidential.or(fallback.confidential),
        }
    }

    /// The more cautious of the two, for when either may apply.
    pub fn worst(self, other: Self) -> Self {
        Self {
            untrusted: self.untrusted.max(other.untrusted),
            private: self.private.max(other.private),
            confidential: self.confidential.max(other.confidential),
        }
    }

    /// Only what raises a label, for something that this describes a part of.
    pub fn raising(self) -> Self {
        Self {
            untrusted: self.untrusted.filter(|is| *is),
            private: self.private.filter(|is| *is),
            confidential: self.confidential.filter(|is| *is),
        }
    }
}
