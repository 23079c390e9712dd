//! An allowance, as a program writes it.

use cofferdam_policy::ValueError;
use cofferdam_policy::intent::{self, Bound};
use cofferdam_worker::{Error, Result};

/// Leave to call one tool without review, within bounds. A list of these is an *intent*: what one
/// task may do, fixed before anything untrusted is read.
///
/// Bounds on the same argument are alternatives. An argument with a bound must be given, a
/// destination with none must be left out, an amount that the policy bounds needs a bound here too, and
/// any other argument is free.
#[derive(Clone, Debug)]
#[must_use]
pub struct Allowance {
    allowance: intent::Allowance,
    /// The first one that was made in writing it.
    mistake: Option<ValueError>,
}

impl Allowance {
    /// Allows one call to `tool`, by the name that the agent calls it.
    pub fn new(tool: impl Into<String>) -> Self {
        let allowance = intent::Allowance {
            tool: tool.into(),
            count: 1,
            ..Default::default()
        };
        Self {
            allowance,
            mistake: None,
        }
    }

    /// Allows this many calls.
    pub fn times(mut self, count: u32) -> Self {
        self.allowance.count = count;
        self
    }

    /// `argument` may be `value`, which is a string, a number or a boolean.
    pub fn value(self, argument: &str, value: impl ToString) -> Self {
        self.with(argument, |bound| bound.one_of.push(value.to_string()))
    }

    /// `argument` may be a URL at or beneath `site`, such as `example.com/docs`.
    pub fn site(self, argument: &str, site: impl Into<String>) -> Self {
        self.with(argument, |bound| bound.site.push(site.into()))
    }

    /// `argument` may be a path at or beneath `directory`.
    pub fn directory(self, argument: &str, directory: impl Into<String>) -> Self {
        self.with(argument, |bound| bound.directory.push(directory.into()))
    }

    /// `argument`, which is not a destination, may be a text that starts with `start`.
    pub fn starts_with(self, argument: &str, start: impl Into<String>) -> Self {
        self.with(argument, |bound| bound.starts_with.push(start.into()))
    }

    /// `argument` may be a number from 0 to `amount`, in each call.
    pub fn at_most(mut self, argument: &str, amount: f64) -> Self {
        match amount.try_into() {
            Ok(amount) => self.with(argument, |bound| bound.at_most = Some(amount)),
            Err(mistake) => {
                self.mistake.get_or_insert(mistake);
                self
            }
        }
    }

    /// `argument` may be a value that `tool` has returned in `field`, which the policy must trust.
    pub fn field(self, argument: &str, tool: &str, field: &str) -> Self {
        self.with(argument, |bound| bound.from.push(format!("{tool}.{field}")))
    }

    /// `argument` may be anything, so a stranger may choose it.
    pub fn any(self, argument: &str) -> Self {
        self.with(argument, |bound| bound.any = true)
    }

    /// `argument` may also be left out.
    pub fn optional(self, argument: &str) -> Self {
        self.with(argument, |bound| bound.optional = true)
    }

    /// The call's texts may have links to `site`.
    pub fn links_to(mut self, site: impl Into<String>) -> Self {
        self.allowance.links.site.push(site.into());
        self
    }

    fn with(mut self, argument: &str, add: impl FnOnce(&mut Bound)) -> Self {
        add(self.allowance.arguments.entry(argument.into()).or_default());
        self
    }
}

/// `allowances` as the broker takes them, or the first mistake in them.
pub fn finish_allowances(
    allowances: impl IntoIterator<Item = Allowance>,
) -> Result<Vec<intent::Allowance>> {
    let finish = |Allowance { allowance, mistake }| {
        mistake.map_or(Ok(allowance), |why| Err(Error::new(why)))
    };
    allowances.into_iter().map(finish).collect()
}
