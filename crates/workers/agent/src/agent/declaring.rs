//! The tool with which the built-in loop lets a model declare its intent.

use std::collections::BTreeMap;

use cofferdam_policy::flow::Effect;
use cofferdam_policy::intent;
use cofferdam_protocol::model::ToolDescription;
use cofferdam_protocol::worker::{AgentRequest, AllTerms, Terms};
use cofferdam_worker::json::text;
use cofferdam_worker::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::description::describe;
use crate::AgentContext;
use crate::handler::schema;

pub const DECLARE: &str = "declare_intent";

pub const INSTRUCTION: &str = "Before you call any other tool, call declare_intent once, with all that the task may do besides reading.";

/// Say what the task may do, before you read anything that a stranger could have written. Afterwards
/// you cannot add to it. A call within an allowance goes ahead, and any other call that does more than
/// read waits for the user. Allow only what the user has asked for, as narrowly as you can. If you
/// cannot tell yet where a call will lead, leave it out: the user will then see the real call.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Declaration {
    allow: Vec<Allowance>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct Allowance {
    tool: String,
    /// How many calls. The default is 1.
    count: Option<u32>,
    /// A bound for each destination and amount that the call will have, and for any other argument that
    /// matters, such as a date or a title. A destination with no bound must be left out of the call.
    #[serde(default)]
    arguments: BTreeMap<String, Bound>,
    /// A bound for the links in the call's texts. Without it, they can have none that is new.
    #[serde(default)]
    links: Bound,
}

/// A value must fit one of these.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(inline)]
struct Bound {
    /// Exactly these values.
    #[schemars(with = "Vec<String>")]
    one_of: Vec<Value>,
    /// Any URL at or beneath these.
    site: Vec<String>,
    /// Any path at or beneath these.
    directory: Vec<String>,
    /// Any text that starts so. Not for a destination.
    starts_with: Vec<String>,
    at_most: Option<f64>,
    /// A trusted field, as TOOL.FIELD. It counts only if that call was your first, had no arguments, or was within an allowance.
    from: Vec<String>,
    /// Anything at all. For a destination, the user must confirm it, and a stranger can then choose it.
    any: bool,
    /// The argument may be left out.
    optional: bool,
}

impl Bound {
    fn finish(self) -> Result<intent::Bound> {
        let Self {
            one_of,
            site,
            directory,
            starts_with,
            at_most,
            from,
            any,
            optional,
        } = self;
        Ok(intent::Bound {
            one_of: one_of.into_iter().map(text).collect(),
            at_most: at_most
                .map(TryInto::try_into)
                .transpose()
                .map_err(Error::new)?,
            site,
            directory,
            starts_with,
            from,
            any,
            optional,
        })
    }
}

impl Allowance {
    fn finish(self) -> Result<intent::Allowance> {
        let arguments = self
            .arguments
            .into_iter()
            .map(|(name, bound)| Ok((name, bound.finish()?)));
        Ok(intent::Allowance {
            tool: self.tool,
            count: self.count.unwrap_or(1),
            arguments: arguments.collect::<Result<_>>()?,
            links: self.links.finish()?,
        })
    }
}

/// The tool, if the agent may declare an intent and has something to allow.
pub async fn offer(cx: &AgentContext) -> Result<Option<ToolDescription>> {
    let AllTerms(terms) = cx.ask(AgentRequest::Terms).await?;
    let is_needed = |terms: &Terms| match terms.effect {
        Effect::Reads => false,
        Effect::Local => !terms.destinations.is_empty(),
        _ => true,
    };
    if !terms.iter().any(is_needed) || terms.iter().any(|terms| terms.tool == DECLARE) {
        return Ok(None);
    }
    let mut tool = describe(DECLARE, schema::<Declaration>());
    tool.description += "\n\nWhat the policy says of the tools:";
    tool.description.extend(terms.iter().filter_map(in_words));
    Ok(Some(tool))
}

fn in_words(terms: &Terms) -> Option<String> {
    let effect = format!("{:?}", terms.effect).to_lowercase();
    let lists = [
        ("destinations", &terms.destinations),
        ("amounts", &terms.amounts),
        ("trusted fields", &terms.trusted_fields),
        ("needs no allowance within", &terms.within),
    ];
    let lists = lists.iter().filter(|(_, items)| !items.is_empty());
    let details: String = lists
        .map(|(name, items)| format!("; {name}: {}", items.join(", ")))
        .collect();
    (terms.effect != Effect::Reads || !details.is_empty())
        .then(|| format!("\n{}: {effect}{details}", terms.tool))
}

/// Carries out a call of the tool.
pub async fn declare(cx: &AgentContext, arguments: Value) -> Result<()> {
    let allowances = Declaration::deserialize(arguments)?.allow.into_iter();
    cx.declare(allowances.map(Allowance::finish).collect::<Result<_>>()?)
        .await
}
