//! What the inspector has found in a call's arguments. The rules see nothing else of them.

use std::collections::BTreeMap;

use cofferdam_policy::ToolFlow;
use cofferdam_policy::flow::Amount;
use serde::{Deserialize, Serialize};

/// The parts of a call's arguments that the rules judge.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inspection {
    /// The values of each argument that was asked for, even of one that has none.
    pub values: BTreeMap<String, Vec<Found>>,
    /// The links in all arguments but the destinations.
    pub links: Vec<Found>,
    /// The sum of each argument that has numbers.
    pub numbers: BTreeMap<String, Amount>,
    /// Each text such as `$20`, with its argument. These cannot be compared.
    pub prices: Vec<(String, String)>,
    /// The call has no arguments at all.
    pub is_empty: bool,
    /// There were more values, or longer ones, than can be checked, or a key in other capitals.
    pub is_cut: bool,
}

/// One value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// As the tool will get it.
    pub text: String,
    /// It came out of a sealed value, so the caller has not seen it.
    pub is_sealed: bool,
}

impl Inspection {
    /// Each value of a destination of `tool`, with its argument.
    pub(crate) fn targets<'a>(
        &'a self,
        tool: &'a ToolFlow,
    ) -> impl Iterator<Item = (&'a str, &'a Found)> {
        let arguments = self
            .values
            .iter()
            .filter(|(name, _)| tool.destinations.contains(name));
        arguments.flat_map(|(name, values)| values.iter().map(move |value| (name.as_str(), value)))
    }

    /// Where a call to `tool` leads, for a reviewer: the targets, and then the links.
    pub fn destinations(&self, tool: &ToolFlow) -> Vec<String> {
        let mut targets: Vec<String> = self
            .targets(tool)
            .map(|(_, value)| value.text.clone())
            .collect();
        targets.sort();
        targets.dedup();
        targets.extend(self.links.iter().map(|link| link.text.clone()));
        targets
    }

    /// The sum of `argument`, if it has values and all of them are amounts. A tool may take a missing
    /// amount for all that there is.
    pub(crate) fn amount(&self, argument: &str) -> Option<Amount> {
        let amounts = self
            .values
            .get(argument)?
            .iter()
            .map(|value| value.text.parse().ok());
        amounts
            .collect::<Option<Vec<Amount>>>()?
            .into_iter()
            .reduce(Amount::plus)
    }

    pub(crate) fn is_at_most(&self, argument: &str, most: Amount) -> bool {
        self.amount(argument).is_some_and(|amount| amount <= most)
    }
}
