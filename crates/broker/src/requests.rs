//! Deciding each request and tunnel: by the role's rules first, and then by the worker's label.

use cofferdam_ipc::{AsyncChannel, Blob};
use cofferdam_policy::flow::Outbound;
use cofferdam_policy::net::Host;
use cofferdam_policy::{Denial, Source};
use cofferdam_protocol::http::{Body, Exchange, Piece, Request, Response};
use cofferdam_protocol::review::Case;
use cofferdam_protocol::worker::Refusal;
use tokio::sync::oneshot;

use crate::flow::Actor;
use crate::review::{Hold, no_content};
use crate::{Broker, cause};

/// A held request's body is kept whole, so that what is sent is what was approved.
const MOST_HELD_BYTES: usize = 128 << 20;

type Line = AsyncChannel<Response, Piece>;

impl Broker {
    /// Decides one HTTP request. If it is allowed, its line goes to the origin's courier.
    pub(crate) async fn carry(&'static self, actor: Actor, mut exchange: Exchange) {
        match self.admit(actor, &exchange).await {
            Ok(reviewed) => {
                if let Some(body) = &reviewed {
                    exchange.request.body = Body::Sized(body.size() as u64);
                }
                self.hand_to_courier(actor.role, exchange, reviewed).await;
            }
            Err(refusal) => _ = exchange.line.offer(&Response::NotSent(refusal)),
        }
    }

    /// Returns the request's body, if that had to be read for a reviewer.
    async fn admit(
        &'static self,
        actor: Actor,
        Exchange { request, line }: &Exchange,
    ) -> Result<Option<Blob>, Refusal> {
        let Request { method, origin, target, headers, body } = request;
        let permit = self.policy().decide_request(actor.role, method, origin, target);
        let permit = permit.map_err(|denial| Refusal::Denied(self.deny(denial)))?;
        let has_content = !matches!(body, Body::Empty | Body::Sized(0));
        let outbound = Outbound::Request { method, origin, target, has_content };
        let asked = permit.needs_review.then(|| format!("{} asks for a review of it", permit.rule));

        let mut reviewed = None;
        if let Some(mut hold) = self.judge(actor, outbound, asked) {
            hold.case.action = format!("{method} {origin}{target}");
            hold.case.notes =
                headers.iter().map(|(name, value)| format!("{name}: {}", value.escape_ascii())).collect();
            if *body == Body::WebSocket {
                hold.case.action.insert_str(0, "open a WebSocket, whose messages will not be reviewed: ");
                hold.case.scope = Some(format!("{}: WebSocket {}", actor.role, outbound.place()));
            }
            let line = line.try_clone().and_then(|line| line.into_async()).map_err(cause)?;
            reviewed =
                self.hold_request(hold, &line, matches!(body, Body::Sized(_) | Body::Streamed)).await?;
        }
        self.let_out(actor, outbound, permit.rule);
        Ok(reviewed)
    }

    async fn hold_request(
        &'static self,
        hold: Hold,
        line: &Line,
        has_body: bool,
    ) -> Result<Option<Blob>, Refusal> {
        let (mut spool, (is_read, has_been_read)) = (None::<Spool>, oneshot::channel());
        let content = async || {
            let content =
                if has_body { spool.insert(Spool::default()).finish(line).await } else { no_content().await };
            _ = is_read.send(());
            content
        };
        let hung_up = async {
            _ = has_been_read.await;
            line.receive().await
        };
        tokio::select! {
            biased;
            held = self.hold(hold, content) => held.map_err(Refusal::Denied)?,
            _ = hung_up => return Err(Refusal::Failed("the request was withdrawn".into())),
        }
        // Another case's approval may have come to cover this one while its body was half read.
        Ok(match &mut spool {
            Some(spool) => Some(spool.finish(line).await?),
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
    ) -> Result<(), Denial> {
        let outbound = Outbound::Tunnel { host, port };
        if let Some(mut hold) = self.judge(actor, outbound, None) {
            hold.case.action += ", by a tunnel whose content cannot be reviewed";
            self.hold(hold, no_content).await?;
        }
        self.let_out(actor, outbound, rule);
        Ok(())
    }

    /// `asked` is the policy's own reason to hold it, if there is one.
    fn judge(&self, actor: Actor, outbound: Outbound, asked: Option<String>) -> Option<Hold> {
        let label = self.ledger.borrow().taint(actor.subject).label();
        let is_asked = asked.is_some();
        let why = asked.or_else(|| {
            self.policy().flow.judge_outbound(label, actor.clearance, outbound).map(String::from)
        })?;
        let (role, action) = (actor.role, outbound.action());
        let scope = match outbound {
            // A package manager makes hundreds of these, and one path leaks no less than another.
            Outbound::Request { origin, .. } if !is_asked && !outbound.writes() => {
                format!("{role}: GET {origin}/**")
            }
            _ => format!("{role}: {action}"),
        };
        let case = Case {
            role: role.into(),
            action: action.clone(),
            why,
            taint: self.taint(actor),
            scope: Some(scope),
            ..Case::default()
        };
        Some(Hold { action, case })
    }

    fn let_out(&self, actor: Actor, outbound: Outbound, rule: &Source) {
        self.allow(actor.role, outbound.action(), rule);
        self.read(actor, &self.policy().reading_of(&self.policy().roles[actor.role], outbound));
    }
}

/// A body that is being read whole. Trailers are dropped, since the reviewer would not see them.
#[derive(Default)]
struct Spool {
    start: Vec<u8>,
    whole: Option<Blob>,
}

impl Spool {
    async fn finish(&mut self, line: &Line) -> Result<Blob, String> {
        loop {
            if let Some(whole) = &self.whole {
                return whole.try_clone().map_err(cause);
            }
            match line.receive().await.map_err(|_| "its body was cut")? {
                Piece::Data(bytes) if self.start.len() + bytes.len() <= MOST_HELD_BYTES => {
                    self.start.extend_from_slice(&bytes)
                }
                Piece::Data(_) => {
                    return Err(format!(
                        "its body is over the limit of {} MiB for a review",
                        MOST_HELD_BYTES >> 20
                    ));
                }
                Piece::End { .. } => {
                    self.whole = Some(Blob::new(&std::mem::take(&mut self.start)).map_err(cause)?)
                }
            }
        }
    }
}
