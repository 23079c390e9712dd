//! What an approval of a call covers, when it is for longer than once.

use cofferdam_policy::flow::{Amount, Effect};
use cofferdam_policy::{MAIN, Tool};

use crate::Inspection;

/// Stands between an argument's name and its amount.
const UP_TO: &str = "\" up to ";

/// The scope of a call to `tool`, if it can have one.
pub fn scope_of_call(tool: &Tool, found: &Inspection) -> Option<String> {
    let flow = &tool.declared.flow;
    let mut scope = format!("{MAIN}: call {}", tool.name());
    let destinations = found.destinations(flow);
    if !destinations.is_empty() {
        scope += &format!(" to {destinations:?}");
    }
    for argument in flow.at_most.keys() {
        scope += &format!(", with {argument:?} up to {}", found.amount(argument)?);
    }
    // Unless the policy says which, any number that a payment is given may be its amount.
    let is_described = flow.effect.is_some() || !flow.destinations.is_empty();
    if flow.at_most.is_empty() && is_described && tool.declared.effect() == Effect::Spends {
        let is_amount = |argument: &String| !flow.destinations.contains(argument);
        for (argument, price) in found
            .prices
            .iter()
            .filter(|(argument, _)| is_amount(argument))
        {
            scope += &format!(", with {argument:?} as {price:?}");
        }
        for (argument, amount) in found
            .numbers
            .iter()
            .filter(|(argument, _)| is_amount(argument))
        {
            scope += &format!(", with {argument:?} up to {amount}");
        }
    }
    (!found.is_cut && !tool.declared.is_always_reviewed()).then_some(scope)
}

/// Whether the scope `approved` is `wanted`, or differs from it only by larger amounts.
pub fn covers(mut approved: &str, mut wanted: &str) -> bool {
    let is_call = wanted.starts_with(&format!("{MAIN}: call "));
    while let (Some((start, most)), Some((other, amount))) =
        (last_amount(approved), last_amount(wanted))
    {
        if !is_call || amount > most {
            break;
        }
        (approved, wanted) = (start, other);
        // The names of the arguments must be the same.
        match (
            approved.rsplit_once(", with \""),
            wanted.rsplit_once(", with \""),
        ) {
            (Some((start, name)), Some((other, same))) if name == same => {
                (approved, wanted) = (start, other)
            }
            _ => return false,
        }
    }
    approved == wanted
}

/// What comes before the amount that ends `scope`, and that amount.
fn last_amount(scope: &str) -> Option<(&str, Amount)> {
    let (start, amount) = scope.rsplit_once(UP_TO)?;
    Some((start, amount.parse().ok()?))
}
