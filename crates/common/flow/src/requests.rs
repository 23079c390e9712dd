//! Which requests wait for review.

use cofferdam_policy::flow::{Effect, Flow};
use cofferdam_policy::net::{Host, NetRule, Origin};

use crate::Label;

pub(crate) const CONFIDENTIAL: &str = "it could carry confidential data";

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
    /// What a reviewer's approval of a call settles. One that only reads, or stays local, may run anything, such as a
    /// shell's command, so its requests are still judged.
    pub fn once_approved(effect: Effect) -> Self {
        if matches!(effect, Effect::Reads | Effect::Local) {
            Self::None
        } else {
            Self::All
        }
    }
}

impl<'a> Outbound<'a> {
    pub(crate) fn lookup(origin: &'a Origin, target: &'a str) -> Self {
        Self::Request {
            method: "GET",
            origin,
            target,
            has_content: false,
        }
    }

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
        _ if label.confidential => Some(CONFIDENTIAL),
        _ if !label.private || pre_approved == PreApproved::Lookups => None,
        _ if recipients.any(|rule| outbound.is_within(rule)) => None,
        _ => Some("it could carry private data out, and untrusted content could have steered it"),
    }
}

pub(crate) fn is_model(flow: &Flow, outbound: Outbound) -> bool {
    flow.model.iter().any(|rule| outbound.is_within(rule))
}
