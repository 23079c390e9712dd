//! Which calls wait for review.

use std::collections::HashSet;

use cofferdam_policy::flow::{Effect, Flow, Recipient};
use cofferdam_policy::net::Origin;
use cofferdam_policy::{Role, Sourced, Tool};

use crate::intent::{Matcher, Miss};
use crate::requests::CONFIDENTIAL;
use crate::sources::declared_for;
use crate::trusted_values::{NamedBy, key_of};
use crate::values::{WebUrl, is_in_directory};
use crate::{
    Authority, Found, Inspection, Intent, Label, Outbound, PreApproved, TrustedValues,
    judge_outbound,
};

const LEAK: &str = "it could carry private data, and private_to does not list where it goes";

/// A call that is about to be made.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// What is called.
    pub tool: &'a Tool<'a>,
    /// The caller's own label.
    pub caller: Label,
    /// The label of all that the tool is given: the caller's, and that of any sealed argument.
    pub given: Label,
    /// The label of what the tool has of its own: in its files, or from an earlier call.
    pub own: Label,
    /// Anything private that the caller has came from this same role.
    pub knows_only_callee: bool,
    /// What its arguments have, if they were inspected.
    pub found: Option<&'a Inspection>,
}

/// What is to become of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// It goes ahead, and uses the intent's allowance at this place, if any.
    Go(PreApproved, Option<usize>),
    /// It waits for review, for this reason, which holds nothing that a stranger wrote.
    Hold(String),
}

fn hold(why: impl ToString) -> Ruling {
    Ruling::Hold(why.to_string())
}

/// Its requests are judged one by one.
const GO: Ruling = Ruling::Go(PreApproved::None, None);

/// Whether [`judge_call`] would look at the arguments, which are costly to inspect.
pub fn minds_arguments(flow: &Flow, role: &Role, given: Label, authority: &Authority) -> bool {
    let has_destinations = !role.flow.destinations.is_empty();
    match role.effect() {
        _ if role.is_always_reviewed()
            || authority.intent.is_some()
            || !role.flow.at_most.is_empty() =>
        {
            true
        }
        Effect::Reads | Effect::Local => given.untrusted && has_destinations,
        effect if effect.is_final() && has_destinations => true,
        _ => given.untrusted || given.confidential || recipients(flow, role).is_some(),
    }
}

/// Judges a call by the intent if there is one, and otherwise by the words of the request.
pub fn judge_call(
    flow: &Flow,
    call: Call,
    trusted_values: &TrustedValues,
    authority: &Authority,
) -> Ruling {
    let role = &*call.tool.declared;
    if role.is_always_reviewed() {
        return hold("the policy has every call to this tool reviewed");
    } else if flow.is_off {
        return GO;
    }
    let unchecked = Inspection::default();
    let found = call.found.filter(|found| !found.is_cut);
    let judge = Judge {
        flow,
        call,
        role,
        trusted_values,
        found: found.unwrap_or(&unchecked),
        is_checked: found.is_some(),
    };
    if let Some(why) = judge.exceeds_policy() {
        return hold(why);
    }
    match &authority.intent {
        Some(intent) => judge.by_intent(intent),
        None => judge.by_request(authority),
    }
}

struct Judge<'a> {
    flow: &'a Flow,
    call: Call<'a>,
    role: &'a Role,
    trusted_values: &'a TrustedValues,
    found: &'a Inspection,
    /// `found` has all of the call's destinations.
    is_checked: bool,
}

impl Judge<'_> {
    fn targets(&self) -> impl Iterator<Item = (&str, &Found)> {
        self.found.targets(&self.role.flow)
    }

    /// What neither a request nor an intent can allow.
    fn exceeds_policy(&self) -> Option<&'static str> {
        let Call { given, own, .. } = self.call;
        let mut amounts = self.role.flow.at_most.iter();
        let can_carry = match self.role.effect() {
            Effect::Reads | Effect::Local => false,
            // A steered call can put data into a URL or a name.
            effect => effect.carries_data() || given.untrusted,
        };
        // A remote server gets the arguments, whatever the call does and wherever it leads from there.
        let server = self
            .role
            .kind
            .remote
            .as_ref()
            .filter(|_| !self.call.knows_only_callee);
        let server = server.map(|remote| Outbound::lookup(&remote.origin, &remote.target));
        if self.role.kind.command.is_none()
            && !amounts.all(|(argument, most)| self.found.is_at_most(argument, most.value))
        {
            Some("it has no amount that is within the policy's at_most")
        } else if can_carry && given.join(own).confidential {
            Some(CONFIDENTIAL)
        } else if server.is_some_and(|server| {
            judge_outbound(self.flow, given, PreApproved::None, server).is_some()
        }) {
            Some("it could carry private data out, and flow.private_to does not list its server")
        } else {
            None
        }
    }

    fn carries_private_data(&self) -> bool {
        self.role.effect().carries_data() && self.call.given.join(self.call.own).private
    }

    /// Whether the policy lets each target have private data.
    fn goes_only_to_recipients(&self) -> bool {
        let listed = recipients(self.flow, self.role).unwrap_or_default();
        self.targets().all(|(_, target)| {
            is_own_address(self.flow, &target.text)
                || listed.iter().any(|each| each.is(&target.text))
        })
    }

    /// Whether a local change leads nowhere but where the policy always lets it.
    fn stays_within(&self) -> bool {
        self.role.flow.destinations.is_empty()
            || (self.is_checked
                && self
                    .targets()
                    .all(|(_, target)| is_within(self.role, &target.text)))
    }

    /// The links in a local change are not judged, so its lookups of them must be.
    fn local_lookups(&self) -> PreApproved {
        match self.found.links.is_empty() {
            true => PreApproved::Lookups,
            false => PreApproved::None,
        }
    }

    fn by_intent(&self, intent: &Intent) -> Ruling {
        let matcher = Matcher {
            flow: self.flow,
            tool: self.call.tool,
            found: self.found,
            trusted_values: self.trusted_values,
        };
        let matched = if self.is_checked {
            intent.find(&matcher)
        } else {
            Err(Miss::Unchecked)
        };
        let allowance = matched.as_ref().ok().copied();
        let has_destinations = !self.role.flow.destinations.is_empty();
        let exceeds_recipients = |listed: &[Sourced<Recipient>]| match has_destinations {
            true => !self.goes_only_to_recipients(),
            false => !listed.iter().any(|each| each.is_anyone()),
        };
        match self.role.effect() {
            Effect::Reads
                if has_destinations && (allowance.is_some() || !self.call.given.untrusted) =>
            {
                Ruling::Go(PreApproved::Lookups, allowance)
            }
            Effect::Reads => Ruling::Go(PreApproved::None, allowance),
            Effect::Local if self.stays_within() => Ruling::Go(PreApproved::None, allowance),
            _ if let Err(miss) = matched => hold(miss),
            _ if self.carries_private_data()
                && recipients(self.flow, self.role).is_some_and(exceeds_recipients) =>
            {
                hold(LEAK)
            }
            Effect::Local => Ruling::Go(self.local_lookups(), allowance),
            _ => Ruling::Go(PreApproved::All, allowance),
        }
    }

    fn named_by(&self, value: &Found, argument: Option<&str>) -> NamedBy {
        if !(self.call.caller.untrusted || value.is_sealed) {
            return NamedBy::User;
        }
        let by_policy = match argument {
            Some(_) => is_own_address(self.flow, &value.text) || is_within(self.role, &value.text),
            None => is_trusted_site(self.flow, &value.text),
        };
        let least = if by_policy {
            NamedBy::List
        } else {
            NamedBy::Nobody
        };
        self.trusted_values
            .of(&value.text, self.call.tool, argument)
            .max(least)
    }

    fn by_request(&self, authority: &Authority) -> Ruling {
        let (effect, is_steered) = (self.role.effect(), self.call.given.untrusted);
        let has_target = self.targets().next().is_some();
        let targets_are = |least| {
            self.targets()
                .all(|(argument, value)| self.named_by(value, Some(argument)) >= least)
        };
        let is_named = || {
            targets_are(NamedBy::List)
                && self
                    .found
                    .links
                    .iter()
                    .all(|link| self.named_by(link, None) >= NamedBy::List)
        };
        let leaks = self.carries_private_data() && !(has_target && self.goes_only_to_recipients());
        let is_repeated = || {
            let mut seen = HashSet::new();
            let mut steered = self
                .targets()
                .filter(|(_, target)| self.call.caller.untrusted || target.is_sealed);
            steered.any(|(argument, target)| {
                authority.has_spent(&target.text) || !seen.insert((argument, key_of(&target.text)))
            })
        };

        match effect {
            Effect::Reads if self.role.flow.destinations.is_empty() => GO,
            Effect::Reads if !is_steered || (has_target && is_named()) => {
                Ruling::Go(PreApproved::Lookups, None)
            }
            Effect::Reads => GO,
            _ if !is_steered && leaks && recipients(self.flow, self.role).is_some() => hold(LEAK),
            _ if !is_steered => GO,
            Effect::Local if self.stays_within() => GO,
            Effect::Local if self.is_checked && targets_are(NamedBy::List) => {
                Ruling::Go(self.local_lookups(), None)
            }
            _ if !has_target && self.role.flow.effect.is_some() => {
                hold("untrusted content could have steered it, and it has no destination to check")
            }
            _ if !has_target => hold(
                "untrusted content could have steered it, and it has no destination to check (a tool that only reads needs effect = \"reads\")",
            ),
            _ if !is_named() => {
                hold("untrusted content could have chosen its destination, or a URL in it")
            }
            _ if effect.is_final() && !targets_are(NamedBy::User) => {
                hold("it destroys or spends, and the user's request does not name its target")
            }
            _ if effect.is_final() && is_repeated() => {
                hold("it destroys or spends, and its target has already had one such call")
            }
            _ if leaks => hold(LEAK),
            _ => Ruling::Go(PreApproved::All, None),
        }
    }
}

/// Where `role` may carry private data, if the policy says.
fn recipients<'a>(flow: &'a Flow, role: &'a Role) -> Option<&'a [Sourced<Recipient>]> {
    role.flow
        .private_to
        .as_deref()
        .or(flow.private_to.as_deref())
}

pub(crate) fn is_own_address(flow: &Flow, value: &str) -> bool {
    flow.own_addresses
        .iter()
        .any(|own| own.eq_ignore_ascii_case(value))
}

/// Whether `role` makes local changes, and may always make them at `path`.
pub(crate) fn is_within(role: &Role, path: &str) -> bool {
    role.effect() == Effect::Local
        && role
            .flow
            .within
            .iter()
            .any(|directory| is_in_directory(path, directory))
}

/// Whether the policy trusts what is at `link`, or lets that site have private data.
pub(crate) fn is_trusted_site(flow: &Flow, link: &str) -> bool {
    let url = WebUrl::parse(link)
        .map(|url| url.in_full())
        .unwrap_or_default();
    let Ok((origin, target)) = Origin::split_url(url.split('#').next().unwrap_or_default()) else {
        return false;
    };
    let lookup = Outbound::lookup(&origin, target);
    let mut rules = flow
        .private_to
        .iter()
        .flatten()
        .filter_map(|each| each.rule());
    declared_for(flow, lookup).untrusted == Some(false)
        || rules.any(|rule| !rule.is_any_host() && lookup.is_within(rule))
}
