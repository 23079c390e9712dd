//! Which calls and requests wait for review.

use cofferdam_policy::flow::{Effect, Flow};
use cofferdam_policy::net::{Host, NetRule, Origin};
use cofferdam_policy::{Remote, Role};
use serde::{Deserialize, Serialize};

use crate::trusted_values::NamedBy;
use crate::{Label, TrustedValues};

/// A value that says where a call leads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    /// As the tool will get it.
    pub value: String,
    /// It is one of the role's `destinations`, and not a URL in some other argument.
    pub is_declared: bool,
    /// It came out of a sealed value, so the caller has not seen it.
    pub is_sealed: bool,
}

/// A call that is about to be made.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The caller's own label.
    pub caller: Label,
    /// The label of all that the tool is given: the caller's, and that of any sealed argument.
    pub given: Label,
    /// The tool has private data of its own: in its files, or from an earlier call.
    pub holds_private: bool,
    /// Anything private that the caller has came from this same role.
    pub knows_only_callee: bool,
    /// Where it leads.
    pub destinations: &'a [Destination],
}

/// Which of a worker's requests were settled when its call was judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PreApproved {
    /// None of them.
    None,
    /// Those that only read.
    Lookups,
    /// All that its role allows.
    All,
}

/// What is to become of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// It goes ahead.
    Go(PreApproved),
    /// It waits for review, for this reason, which holds nothing that a stranger wrote.
    Hold(&'static str),
}

/// Something that a worker is about to send.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs)]
pub enum Outbound<'a> {
    Tunnel {
        host: &'a Host,
        port: u16,
    },
    /// `has_content` is for a body or a WebSocket, which even a GET may have.
    Request {
        method: &'a str,
        origin: &'a Origin,
        target: &'a str,
        has_content: bool,
    },
}

impl PreApproved {
    /// What a reviewer's approval of a call settles. One that only reads may run anything, such as a
    /// shell's command, so its requests are still judged.
    pub fn once_approved(effect: Effect) -> Self {
        if effect == Effect::Reads {
            Self::None
        } else {
            Self::All
        }
    }
}

impl Outbound<'_> {
    /// Where it goes, without the query, which often holds a token.
    pub fn place(self) -> String {
        match self {
            Self::Tunnel { host, port } => format!("{host}:{port}"),
            Self::Request { origin, target, .. } => {
                format!("{origin}{}", target.split('?').next().unwrap_or_default())
            }
        }
    }

    /// What the audit log calls it.
    pub fn action(self) -> String {
        match self {
            Self::Tunnel { .. } => format!("connect to {}", self.place()),
            Self::Request { method, .. } => format!("{method} {}", self.place()),
        }
    }

    /// Whether it can be seen to do more than read.
    pub fn writes(self) -> bool {
        matches!(self, Self::Request { method, has_content, .. } if has_content || !["GET", "HEAD"].contains(&method))
    }

    pub(super) fn is_within(self, rule: &NetRule) -> bool {
        match self {
            Self::Tunnel { host, port } => rule.is_whole_host() && rule.covers(host, port),
            Self::Request {
                method,
                origin,
                target,
                ..
            } => rule.admits(method, origin, target),
        }
    }

    pub(super) fn might_be_within(self, rule: &NetRule) -> bool {
        match self {
            Self::Tunnel { host, port } => rule.covers(host, port),
            Self::Request {
                method,
                origin,
                target,
                ..
            } => rule.might_admit(method, origin, target),
        }
    }
}

/// Whether [`judge_call`] would look at the destinations, which are costly to find.
pub fn minds_destinations(flow: &Flow, role: &Role, given: Label) -> bool {
    match role.effect() {
        _ if role.is_always_reviewed() => true,
        Effect::Reads => given.untrusted && !role.flow.destinations.is_empty(),
        _ => given.untrusted || flow.private_to.is_some(),
    }
}

/// Judges a call to the tool that has `role`.
pub fn judge_call(flow: &Flow, role: &Role, call: Call, trusted_values: &TrustedValues) -> Ruling {
    // A remote server gets the arguments, whatever the call does and wherever it leads from there.
    let leaks_to = |remote: &Remote| {
        let lookup = Outbound::Request {
            method: "GET",
            origin: &remote.origin,
            target: &remote.target,
            has_content: false,
        };
        !call.knows_only_callee
            && judge_outbound(flow, call.given, PreApproved::None, lookup).is_some()
    };
    match judge_effect(flow, role, call, trusted_values) {
        Ruling::Go(_)
            if role
                .kind
                .remote
                .as_ref()
                .is_some_and(|remote| leaks_to(remote)) =>
        {
            Ruling::Hold(
                "it could carry private data out, and flow.private_to does not list its server",
            )
        }
        ruling => ruling,
    }
}

fn judge_effect(flow: &Flow, role: &Role, call: Call, trusted_values: &TrustedValues) -> Ruling {
    let named_by = |destination: &Destination| match call.caller.untrusted || destination.is_sealed
    {
        true => trusted_values.of(&destination.value),
        false => NamedBy::User,
    };
    let targets = || {
        call.destinations
            .iter()
            .filter(|destination| destination.is_declared)
    };
    let has_target = targets().next().is_some();
    let is_named = || {
        call.destinations
            .iter()
            .all(|destination| named_by(destination) > NamedBy::Nobody)
    };
    let effect = role.effect();
    let leaks = || {
        let may_have_it = |target: &Destination| {
            flow.private_to
                .iter()
                .flatten()
                .any(|each| each.is(&target.value))
        };
        matches!(effect, Effect::Sends | Effect::Spends)
            && (call.given.private || call.holds_private)
            && !(has_target && targets().all(may_have_it))
    };
    const LEAK: &str =
        "it could carry private data, and flow.private_to does not list where it goes";

    match effect {
        _ if role.is_always_reviewed() => {
            Ruling::Hold("the policy has every call to this tool reviewed")
        }
        _ if flow.is_off => Ruling::Go(PreApproved::None),
        Effect::Reads if role.flow.destinations.is_empty() => Ruling::Go(PreApproved::None),
        Effect::Reads if !call.given.untrusted || (has_target && is_named()) => {
            Ruling::Go(PreApproved::Lookups)
        }
        Effect::Reads => Ruling::Go(PreApproved::None),
        _ if !call.given.untrusted && flow.private_to.is_some() && leaks() => Ruling::Hold(LEAK),
        _ if !call.given.untrusted => Ruling::Go(PreApproved::None),
        _ if !has_target && role.flow.effect.is_some() => Ruling::Hold(
            "untrusted content could have steered it, and it has no destination to check",
        ),
        _ if !has_target => Ruling::Hold(
            "untrusted content could have steered it, and it has no destination to check (a tool that only reads needs effect = \"reads\")",
        ),
        _ if !is_named() => {
            Ruling::Hold("untrusted content could have chosen its destination, or a URL in it")
        }
        Effect::Destroys | Effect::Spends
            if targets().any(|target| named_by(target) < NamedBy::User) =>
        {
            Ruling::Hold("it destroys or spends, and the user's request does not name its target")
        }
        _ if leaks() => Ruling::Hold(LEAK),
        _ => Ruling::Go(PreApproved::All),
    }
}

/// Why a worker with `label` must wait before it sends `outbound`, if it must.
pub fn judge_outbound(
    flow: &Flow,
    label: Label,
    pre_approved: PreApproved,
    outbound: Outbound,
) -> Option<&'static str> {
    let mut recipients = flow
        .private_to
        .iter()
        .flatten()
        .filter_map(|recipient| recipient.rule());
    match outbound {
        _ if flow.is_off
            || !label.untrusted
            || pre_approved == PreApproved::All
            || is_model(flow, outbound) =>
        {
            None
        }
        _ if outbound.writes() => {
            Some("it changes or sends something, and untrusted content could have steered it")
        }
        _ if !label.private || pre_approved == PreApproved::Lookups => None,
        _ if recipients.any(|rule| outbound.is_within(rule)) => None,
        _ => Some("it could carry private data out, and untrusted content could have steered it"),
    }
}

pub(super) fn is_model(flow: &Flow, outbound: Outbound) -> bool {
    flow.model.iter().any(|rule| outbound.is_within(rule))
}
