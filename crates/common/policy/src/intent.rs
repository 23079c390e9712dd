//! What one task may do, as it is written down. `cofferdam-flow` applies it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::flow::Amount;
use crate::parse::nearest;
use crate::{MAIN, Policy, Tool, ValueError};

/// How many allowances an intent may have.
pub const MAX_ALLOWANCES: usize = 200;

/// For one allowance, in words.
const MAX_BYTES: usize = 32 << 10;

/// Leave to call one tool a number of times, with arguments that are within bounds.
///
/// Sessions store this, so its fields keep their names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Allowance {
    pub tool: String,
    pub count: u32,
    /// A destination or an amount that is not here must be left out of the call. Any other argument is free.
    pub arguments: BTreeMap<String, Bound>,
    /// For the links in its other arguments.
    pub links: Bound,
}

/// What an argument may be. A value needs to fit only one of the fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bound {
    /// Exactly these.
    pub one_of: Vec<String>,
    /// Any URL at or beneath these.
    pub site: Vec<String>,
    /// Any path at or beneath these.
    pub directory: Vec<String>,
    /// Any text that starts so.
    pub starts_with: Vec<String>,
    /// Numbers that add up to no more than this.
    pub at_most: Option<Amount>,
    /// A trusted field, as `TOOL.FIELD`, or any of a `TOOL`'s.
    pub from: Vec<String>,
    /// Anything, or nothing.
    pub any: bool,
    /// The argument may be left out.
    pub optional: bool,
}

impl Bound {
    /// Whether it allows only values that are written in it.
    pub fn is_literal(&self) -> bool {
        let literal = Self {
            one_of: self.one_of.clone(),
            optional: self.optional,
            ..Self::default()
        };
        *self == literal
    }

    /// The paths of the fields of `tool` that it takes values from. `None` stands for all of them.
    pub fn fields_of(&self, tool: &str) -> impl Iterator<Item = Option<&str>> {
        self.from
            .iter()
            .filter_map(move |from| match from.strip_prefix(tool)? {
                "" => Some(None),
                rest => rest.strip_prefix('.').map(Some),
            })
    }

    fn alternatives(&self) -> Vec<String> {
        let lists = [
            ("", &self.one_of),
            ("a page of ", &self.site),
            ("a path in ", &self.directory),
            ("a text that starts with ", &self.starts_with),
            ("a value from ", &self.from),
        ];
        let mut words = Vec::new();
        for (start, values) in lists {
            words.extend(values.iter().map(|value| format!("{start}{value:?}")));
        }
        words.extend(self.at_most.map(|most| format!("at most {most}")));
        words.extend(self.any.then(|| "anything".into()));
        words.extend(self.optional.then(|| "left out".into()));
        words
    }
}

impl Allowance {
    /// Those of its arguments, and that of its links.
    pub fn bounds(&self) -> impl Iterator<Item = &Bound> {
        self.arguments.values().chain([&self.links])
    }
}

/// In plain words, for the user.
impl fmt::Display for Allowance {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.count {
            1 => write!(out, "call {} once", self.tool)?,
            count => write!(out, "call {} up to {count} times", self.tool)?,
        }
        let arguments = self
            .arguments
            .iter()
            .map(|(name, bound)| (name.as_str(), bound));
        let links = (self.links != Bound::default()).then_some(("each link", &self.links));
        for (index, (name, bound)) in arguments.chain(links).enumerate() {
            let join = if index == 0 { "where" } else { "and" };
            write!(
                out,
                ", {join} {name} is {}",
                bound.alternatives().join(" or ")
            )?;
        }
        Ok(())
    }
}

impl Policy {
    /// Checks that `allowances` ask only for what the policy gives the agent, and that each can be used.
    pub fn check_intent(&self, allowances: &[Allowance]) -> Result<(), ValueError> {
        if allowances.len() > MAX_ALLOWANCES {
            return Err(format!("an intent has a limit of {MAX_ALLOWANCES} allowances").into());
        }
        let names = self.tool_names(&self.roles[MAIN]);
        let tools: Vec<Tool> = names.iter().filter_map(|name| self.tool(name)).collect();
        for (allowance, number) in allowances.iter().zip(1..) {
            check(allowance, &tools).map_err(|why| format!("allowance {number}: {why}"))?;
        }
        Ok(())
    }
}

fn check(allowance: &Allowance, tools: &[Tool]) -> Result<(), String> {
    if allowance.to_string().len() > MAX_BYTES {
        return Err(format!(
            "it is longer than the limit of {} KiB",
            MAX_BYTES >> 10
        ));
    }
    let names: Vec<String> = tools.iter().map(Tool::name).collect();
    let Some(index) = names.iter().position(|name| *name == allowance.tool) else {
        let hint = nearest(&allowance.tool, names.iter().map(String::as_str));
        let hint = hint.map(|name| format!("; the nearest is {name:?}"));
        return Err(format!(
            "the policy gives the agent no tool {:?}{}",
            allowance.tool,
            hint.unwrap_or_default()
        ));
    };
    let flow = &tools[index].declared.flow;
    let arguments = allowance
        .arguments
        .iter()
        .map(|(name, bound)| (Some(name.as_str()), bound));
    for (argument, bound) in arguments.chain([(None, &allowance.links)]) {
        let name = argument.unwrap_or("links");
        let leads_somewhere =
            argument.is_none() || flow.destinations.iter().any(|each| each == name);
        let ceiling = flow.at_most.get(name).map(|most| most.value);
        if argument.is_some() && bound.alternatives().is_empty() {
            return Err(format!("its bound on `{name}` allows nothing"));
        } else if leads_somewhere && !bound.starts_with.is_empty() {
            return Err(format!(
                "`{name}` says where the call leads, so `starts_with` cannot bound it"
            ));
        } else if let Some(most) = ceiling.filter(|most| bound.at_most > Some(*most)) {
            return Err(format!("the policy lets `{name}` be at most {most}"));
        }
        for from in &bound.from {
            if !tools
                .iter()
                .any(|source| vouches(source, from, &tools[index], argument))
            {
                return Err(format!(
                    "{from:?} is not a field that the policy trusts for `{name}`"
                ));
            }
        }
    }
    Ok(())
}

/// Whether `from` is a field of `source` that the policy trusts for that `argument` of `tool`.
fn vouches(source: &Tool, from: &str, tool: &Tool, argument: Option<&str>) -> bool {
    let (flow, name) = (&source.declared.flow, source.name());
    let bound = Bound {
        from: vec![from.into()],
        ..Bound::default()
    };
    let Some(wanted) = bound.fields_of(&name).next() else {
        return false;
    };
    flow.returns.untrusted == Some(false)
        || flow.trusted_fields.iter().any(|field| {
            wanted.is_none_or(|path| path == field.path)
                && field.vouches_for(source.role, tool, argument)
        })
}
