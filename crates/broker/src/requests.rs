//! Deciding each request and tunnel: by the role's rules first, and then by the worker's label.

use cofferdam_flow::{Outbound, SourceLabel};
use cofferdam_ipc::{AsyncChannel, Blob};
use cofferdam_policy::net::Host;
use cofferdam_policy::{Denial, Permit, Source};
use cofferdam_protocol::http::{Body, Exchange, Piece, Request, Response};
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::review::ReviewRequest;
use tokio::sync::oneshot;

use crate::Broker;
use crate::couriers::Outgoing;
use crate::decision::Allowed;
use crate::dialer::Tunnel;
use crate::error::{BrokerError, cause};
use crate::flow::Actor;
use crate::review::{Hold, no_content};

/// A held request's body is kept whole, so that what is sent is what was approved.
const MAX_HELD_BYTES: usize = 128 << 20;

type ReplyChannel = AsyncChannel<Response, Piece>;

impl Broker {
    /// Decides one HTTP request. If it is allowed, its reply channel goes to the origin's courier.
    pub(crate) async fn carry(&'static self, actor: Actor, mut exchange: Exchange) {
        let (rule, reviewed) = match self.admit(actor, &exchange).await {
            Ok(admitted) => admitted,
            // If the worker has hung up, there is nobody to tell.
            Err(refusal) => return drop(exchange.reply_to.offer(&Response::NotSent(refusal))),
        };
        if let Some(body) = &reviewed {
            exchange.request.body = Body::Sized(body.size() as u64);
        }
        let (description, source_label) =
            self.describe_outbound(actor, outbound(&exchange.request));
        let allowed = self.allow(
            actor.role,
            description,
            rule,
            Outgoing {
                role: actor.role,
                exchange,
                reviewed,
            },
        );
        self.read(actor, &source_label);
        self.hand_to_courier(allowed).await;
    }

    /// Returns the rule that allows the request, and its body if that had to be read for a reviewer.
    async fn admit(
        &'static self,
        actor: Actor,
        Exchange { request, reply_to }: &Exchange,
    ) -> Result<(&'static Source, Option<Blob>), Refusal> {
        let Request {
            method,
            origin,
            target,
            headers,
            body,
        } = request;
        let action = format!(
            "{method} {origin}{}",
            target.split('?').next().unwrap_or_default()
        );
        let permit = match self
            .ask_about(actor, &origin.host, origin.port, action)
            .await
        {
            Some(flag) => flag.map(|rule| Permit {
                rule,
                needs_review: false,
            }),
            None => self
                .policy()
                .decide_request(actor.role, method, origin, target)
                .map_err(|denial| self.deny(denial)),
        };
        let permit = permit.map_err(Refusal::Denied)?;
        let outbound = outbound(request);
        let asked = permit
            .needs_review
            .then(|| format!("{} asks for a review of it", permit.rule));

        let mut reviewed = None;
        if let Some(mut hold) = self.judge(actor, outbound, asked) {
            hold.review.action = format!("{method} {origin}{target}");
            hold.review.notes = headers
                .iter()
                .map(|(name, value)| format!("{name}: {}", value.escape_ascii()))
                .collect();
            if *body == Body::WebSocket {
                hold.review
                    .action
                    .insert_str(0, "open a WebSocket, whose messages will not be reviewed: ");
                hold.review.scope = Some(format!("{}: WebSocket {}", actor.role, outbound.place()));
            }
            let reply_to = reply_to
                .try_clone()
                .and_then(|reply_to| reply_to.into_async())
                .map_err(cause)?;
            reviewed = self
                .hold_request(
                    hold,
                    &reply_to,
                    matches!(body, Body::Sized(_) | Body::Streamed),
                )
                .await?;
        }
        Ok((permit.rule, reviewed))
    }

    async fn hold_request(
        &'static self,
        hold: Hold,
        reply_to: &ReplyChannel,
        has_body: bool,
    ) -> Result<Option<Blob>, Refusal> {
        let (mut spool, (is_read, has_been_read)) = (None::<Spool>, oneshot::channel());
        let content = async || {
            let content = if has_body {
                spool.insert(Spool::default()).finish(reply_to).await
            } else {
                no_content().await
            };
            _ = is_read.send(());
            content
        };
        let hung_up = async {
            _ = has_been_read.await;
            reply_to.receive().await
        };
        tokio::select! {
            biased;
            held = self.hold(hold, content) => held.map_err(Refusal::Denied)?,
            _ = hung_up => return Err(Refusal::Failed("the request was withdrawn".into())),
        }
        // Another review's approval may have come to cover this one while its body was half read.
        Ok(match &mut spool {
            Some(spool) => Some(spool.finish(reply_to).await?),
            None => None,
        })
    }

    /// Decides a tunnel that `rule` allows.
    pub(crate) async fn admit_tunnel(
        &'static self,
        actor: Actor,
        host: &Host,
        port: u16,
        rule: &Source,
    ) -> Result<Allowed<Tunnel>, Denial> {
        let outbound = Outbound::Tunnel { host, port };
        if let Some(mut hold) = self.judge(actor, outbound, None) {
            hold.review.action += ", by a tunnel whose content cannot be reviewed";
            self.hold(hold, no_content).await?;
        }
        let (description, source_label) = self.describe_outbound(actor, outbound);
        let allowed = self.allow(
            actor.role,
            description,
            rule,
            Tunnel {
                role: actor.role,
                host: host.clone(),
                port,
            },
        );
        self.read(actor, &source_label);
        Ok(allowed)
    }

    /// `asked` is the policy's own reason to hold it, if there is one.
    pub(crate) fn judge(
        &self,
        actor: Actor,
        outbound: Outbound,
        asked: Option<String>,
    ) -> Option<Hold> {
        let label = self.tracker.borrow().taint(actor.label_id).label();
        let is_asked = asked.is_some();
        let why = asked.or_else(|| {
            cofferdam_flow::judge_outbound(&self.policy().flow, label, actor.pre_approved, outbound)
                .map(String::from)
        })?;
        let (role, action) = (actor.role, outbound.action());
        let scope = match outbound {
            // A package manager makes hundreds of these, and one path leaks no less than another.
            Outbound::Request { origin, .. } if !is_asked && !outbound.writes() => {
                format!("{role}: GET {origin}/**")
            }
            _ => format!("{role}: {action}"),
        };
        let review = ReviewRequest {
            role: role.into(),
            action: action.clone(),
            why,
            taint: self.taint(actor),
            scope: Some(scope),
            ..ReviewRequest::default()
        };
        Some(Hold { action, review })
    }

    /// What the audit log calls `outbound`, and the label of its answer.
    pub(crate) fn describe_outbound(
        &self,
        actor: Actor,
        outbound: Outbound,
    ) -> (String, SourceLabel) {
        let role = &self.policy().roles[actor.role];
        (
            outbound.action(),
            cofferdam_flow::label_of_answer(self.policy(), role, outbound),
        )
    }
}

fn outbound(
    Request {
        method,
        origin,
        target,
        body,
        ..
    }: &Request,
) -> Outbound<'_> {
    let has_content = !matches!(body, Body::Empty | Body::Sized(0));
    Outbound::Request {
        method,
        origin,
        target,
        has_content,
    }
}

/// A body that is being read whole. Trailers are dropped, since the reviewer would not see them.
#[derive(Default)]
struct Spool {
    start: Vec<u8>,
    whole: Option<Blob>,
}

impl Spool {
    async fn finish(&mut self, reply_to: &ReplyChannel) -> Result<Blob, BrokerError> {
        loop {
            if let Some(whole) = &self.whole {
                return whole.try_clone().map_err(cause);
            }
            match reply_to.receive().await.map_err(|_| BrokerError::BodyCut)? {
                Piece::Data(bytes) if self.start.len() + bytes.len() <= MAX_HELD_BYTES => {
                    self.start.extend_from_slice(&bytes)
                }
                Piece::Data(_) => {
                    return Err(BrokerError::BodyTooLong(MAX_HELD_BYTES));
                }
                Piece::End { .. } => {
                    self.whole = Some(Blob::new(&std::mem::take(&mut self.start)).map_err(cause)?)
                }
            }
        }
    }
}
