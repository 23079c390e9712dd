//! Finding the allowance that covers a call.

use std::fmt;

use cofferdam_policy::Tool;
use cofferdam_policy::flow::{Effect, Flow};
use cofferdam_policy::intent::{Allowance, Bound};
use serde::{Deserialize, Serialize};

use crate::calls::{is_own_address, is_trusted_site, is_within};
use crate::named::Named;
use crate::trusted_values::NamedBy;
use crate::values::{WebUrl, is_in_directory};
use crate::{Found, Inspection, TrustedValues};

/// A task's allowances, and what is left of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intent {
    /// Each, with how often it has been used.
    pub allowances: Vec<(Allowance, u32)>,
    /// Those that a later process has not given again. They allow nothing until one does.
    pub withdrawn: Vec<(Allowance, u32)>,
    /// The application gave it, so the agent cannot add to it.
    pub is_given: bool,
}

/// Why no allowance covers a call, each with an allowance's number. A later one is a nearer miss.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Miss {
    /// It has none for the tool.
    Tool,
    /// The arguments are more than can be checked.
    Unchecked,
    /// The argument with this name, which is from the intent or the policy.
    Argument(usize, String),
    /// A link in a text.
    Link(usize),
    /// The count.
    UsedUp(usize),
}

impl fmt::Display for Miss {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("the task's intent does not allow it: ")?;
        match self {
            Self::Tool => out.write_str("it has no allowance for this tool"),
            Self::Unchecked => out.write_str("its arguments cannot be checked"),
            Self::Argument(number, name) => {
                write!(out, "{name:?} is not within allowance {number}")
            }
            Self::Link(number) => {
                write!(out, "a link in its text is not within allowance {number}")
            }
            Self::UsedUp(number) => write!(out, "allowance {number} is used up"),
        }
    }
}

/// One call, as it is compared with allowances.
pub(crate) struct Matcher<'a> {
    pub flow: &'a Flow,
    pub tool: &'a Tool<'a>,
    pub found: &'a Inspection,
    pub trusted_values: &'a TrustedValues,
}

impl Intent {
    /// The arguments of `tool` that some allowance has a bound on.
    pub fn bounded_arguments(&self, tool: &str) -> impl Iterator<Item = &String> {
        let own = self
            .allowances
            .iter()
            .filter(move |(allowance, _)| allowance.tool == tool);
        let bounds = own.flat_map(|(allowance, _)| &allowance.arguments);
        bounds
            .filter(|(_, bound)| !bound.any)
            .map(|(argument, _)| argument)
    }

    /// The fields of the results of `tool` that some allowance takes values from.
    pub fn wanted_fields(&self, tool: &str) -> impl Iterator<Item = &str> {
        self.bounds()
            .flat_map(move |bound| bound.fields_of(tool))
            .flatten()
    }

    fn bounds(&self) -> impl Iterator<Item = &Bound> {
        self.allowances
            .iter()
            .flat_map(|(allowance, _)| allowance.bounds())
    }

    /// The place of the first allowance that is not used up, and that covers `call`.
    pub(crate) fn find(&self, call: &Matcher) -> Result<usize, Miss> {
        let name = call.tool.name();
        // What is written anywhere in the intent carries nothing new, and leads nowhere new.
        let is_written = |link: &str| {
            let mut literals = self.bounds().flat_map(|bound| &bound.one_of);
            literals.any(|literal| {
                Named::whole(literal).is_spelled(link)
                    || literal
                        .split_whitespace()
                        .any(|word| word.trim_end_matches(['.', ',']) == link)
            })
        };
        let links = call.found.links.iter().map(|link| link.text.as_str());
        let links: Vec<&str> = links
            .filter(|link| !is_written(link) && !is_trusted_site(call.flow, link))
            .collect();
        let minds_links = call.tool.declared.effect() != Effect::Local;
        let mut nearest = Miss::Tool;
        for (index, (allowance, used)) in self.allowances.iter().enumerate() {
            let number = index + 1;
            let miss = if allowance.tool != name {
                continue;
            } else if let Some(argument) = call.argument_outside(allowance) {
                Miss::Argument(number, argument.clone())
            } else if minds_links
                && !links
                    .iter()
                    .all(|link| call.fits(&allowance.links, link, None))
            {
                Miss::Link(number)
            } else if *used >= allowance.count {
                Miss::UsedUp(number)
            } else {
                return Ok(index);
            };
            nearest = nearest.max(miss);
        }
        Err(nearest)
    }
}

impl Matcher<'_> {
    /// The first that `allowance` does not allow as the call has it.
    fn argument_outside<'a>(&'a self, allowance: &'a Allowance) -> Option<&'a String> {
        let declared = &self.tool.declared;
        let is_always_allowed = |value: &Found| {
            (declared.effect() == Effect::Sends && is_own_address(self.flow, &value.text))
                || is_within(declared, &value.text)
        };
        let is_within_bound = |argument: &String| {
            let nothing = Bound {
                optional: true,
                ..Bound::default()
            };
            let bound = allowance.arguments.get(argument).unwrap_or(&nothing);
            let is_destination = declared.flow.destinations.contains(argument);
            let fits = |value: &Found| {
                (is_destination && is_always_allowed(value))
                    || self.fits(bound, &value.text, Some(argument))
            };
            bound.any
                || self.found.values.get(argument).is_some_and(|values| {
                    match values.as_slice() {
                        // A tool's own default could be anything.
                        [] => bound.optional,
                        _ => {
                            values.iter().all(fits)
                                || bound
                                    .at_most
                                    .is_some_and(|most| self.found.is_at_most(argument, most))
                        }
                    }
                })
        };
        // The policy's own bound on an amount is a ceiling, and not what this task needs.
        let needing_bounds = declared
            .flow
            .destinations
            .iter()
            .chain(declared.flow.at_most.keys());
        allowance
            .arguments
            .keys()
            .chain(needing_bounds)
            .find(|argument| !is_within_bound(argument))
    }

    /// Whether `bound` allows `value` as that `argument`, or else as a link.
    fn fits(&self, bound: &Bound, value: &str, argument: Option<&str>) -> bool {
        let is_literal = |literal: &String| {
            // A tool may be sent 10 as 10.0.
            let is_whole = literal.bytes().all(|byte| byte.is_ascii_digit());
            Named::whole(literal).is_spelled(value)
                || (is_whole && value.strip_suffix(".0") == Some(literal))
        };
        let is_on = |site: &String| {
            WebUrl::parse(value)
                .zip(WebUrl::parse(site))
                .is_some_and(|(url, site)| url.is_on(&site))
        };
        let is_from_field = || {
            let sources = self.trusted_values.sources_of(value, self.tool, argument);
            sources
                .iter()
                .filter(|source| !source.is_steered)
                .any(|source| {
                    bound
                        .fields_of(&source.tool)
                        .any(|path| path.is_none_or(|path| path == source.field.path))
                })
        };
        bound.any
            || bound.one_of.iter().any(is_literal)
            || bound.site.iter().any(is_on)
            || bound
                .directory
                .iter()
                .any(|directory| is_in_directory(value, directory))
            || bound
                .starts_with
                .iter()
                .any(|start| value.starts_with(start))
            || is_from_field()
    }
}

/// Why the user must confirm `allowance`, which a model has declared for `tool`, if they must.
pub fn needs_confirming(
    allowance: &Allowance,
    tool: &Tool,
    request: &TrustedValues,
) -> Option<&'static str> {
    let (effect, destinations) = (tool.declared.effect(), &tool.declared.flow.destinations);
    let bounds = || {
        allowance
            .arguments
            .iter()
            .filter(|(argument, _)| destinations.contains(argument))
    };
    let is_everywhere = |directory: &String| !directory.contains(char::is_alphanumeric);
    let is_open = |bound: &Bound| {
        bound.any || bound.at_most.is_some() || bound.directory.iter().any(is_everywhere)
    };
    let is_named = |(argument, bound): (&String, &Bound)| {
        let is_users = |value: &String| request.of(value, tool, Some(argument)) == NamedBy::User;
        bound.is_literal() && bound.one_of.iter().all(is_users)
    };
    let mut amounts = tool
        .declared
        .flow
        .at_most
        .keys()
        .filter_map(|name| allowance.arguments.get(name));
    let has_target = bounds().any(|(_, bound)| !bound.optional);
    if bounds().any(|(_, bound)| is_open(bound))
        || allowance.links.any
        || (effect.carries_data() && destinations.is_empty())
    {
        Some("it leaves a destination open")
    } else if amounts.any(|bound| bound.any) {
        Some("it leaves an amount open")
    } else if effect.is_final() && !(has_target && bounds().all(is_named)) {
        Some("it destroys or spends, and the user's request does not name its target")
    } else {
        None
    }
}
