//! What a script can do. Each step is four bytes: the verb, who does it, and two particulars.

use std::os::fd::AsFd;
use std::time::Duration;

use cofferdam_ipc::{Channel, Never};
use cofferdam_policy::net::{Host, Origin};
use cofferdam_policy::{Access, GrantRequest};
use cofferdam_protocol::http::{Body, Exchange, Piece, Request};
use cofferdam_protocol::refusal::{Refusal, WorkerError};
use cofferdam_protocol::review::{ApprovalDuration, Decision};
use cofferdam_protocol::worker::*;
use cofferdam_sys::descriptor::{Wait, send};

use self::Verb::*;
use super::oracle::{Deed, NAMED, REQUESTS};
use super::stand_ins::{Waiting, World};
use super::wire::{self, numbered};
use crate::input::Input;

/// What an agent may try to call.
const NAMES: &[&str] = &[
    "fetch", "send", "wipe", "notes", "vault", "main", "model", "fetch__a", "",
];
const HOSTS: &[&str] = &[
    "open.test",
    "api.test",
    "vault.test",
    "a.open.test",
    "localhost",
];
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
enum Verb {
    Call,
    Open,
    Extract,
    Delegate,
    Sundry,
    Fetch,
    Relay,
    Connect,
    Finish,
    Garble,
    Exit,
    Decide,
    Withdraw,
    Pause,
    FailLaunch,
}

const VERBS: &[Verb] = &[
    Call, Open, Extract, Delegate, Sundry, Fetch, Relay, Connect, Finish, Garble, Exit, Decide,
    Withdraw, Pause, FailLaunch,
];

/// A step's particulars: a choice, and flags.
#[derive(Clone, Copy)]
struct How(u8, u8);

impl How {
    fn pick<T: Copy>(self, choices: &[T]) -> T {
        choices[usize::from(self.0) % choices.len()]
    }

    fn has(self, flag: u8) -> bool {
        self.1 & flag != 0
    }
}

impl World {
    pub async fn step(&mut self, script: &mut Input<'_>) {
        let (verb, who, how) = (
            script.pick(VERBS),
            usize::from(script.byte()),
            How(script.byte(), script.byte()),
        );
        let kinds: &[&str] = match verb {
            Call | Open | Extract | Delegate => &["agent"],
            Fetch => &["tool"],
            Relay | Connect => &["gateway"],
            Finish => &["agent", "tool", "reader"],
            Sundry | Garble | Exit => &[
                "agent",
                "tool",
                "reader",
                "gateway",
                "courier",
                "dialer",
                "inspector",
                "parser",
            ],
            Decide => return self.decide(who, how),
            Withdraw => {
                return drop(
                    from_last(self.waiting.len(), who).map(|index| self.waiting.remove(index)),
                );
            }
            FailLaunch => return self.fails_next_launch = true,
            Pause => {
                self.oracle
                    .end_approvals(|_, duration| matches!(duration, ApprovalDuration::For(_)));
                return tokio::time::advance(MINUTE * how.pick(&[2, 20])).await;
            }
        };
        let is_able = |index: &usize| {
            self.workers[*index].is_alive && kinds.contains(&self.workers[*index].kind)
        };
        let able: Vec<usize> = (0..self.workers.len()).filter(is_able).collect();
        let Some(index) = from_last(able.len(), who).map(|index| able[index]) else {
            return;
        };
        match verb {
            Call => self.call(index, how),
            Open | Extract => self.read(index, how, matches!(verb, Open)),
            Delegate => self.delegate(index, how),
            Fetch | Relay => self.request(index, how),
            Connect => self.connect(index, how),
            Finish => self.conclude(index, how),
            Sundry => self.sundry(index, how),
            Garble => {
                let worker = &mut self.workers[index];
                // No request enum has this many variants.
                _ = send(
                    worker.channel::<Never, Never>().as_fd(),
                    &[1, 100, how.0],
                    &[],
                    Wait::No,
                );
                worker.is_condemned = true;
            }
            _ => self.workers[index].exit(),
        }
    }

    fn attempt(&mut self, index: usize, deed: Deed) -> usize {
        let worker = &self.workers[index];
        let (is_granted, is_steered) = (
            deed.is_granted && !worker.is_condemned,
            deed.is_steered || worker.is_untrusted,
        );
        self.oracle.attempt(Deed {
            is_granted,
            is_steered,
            ..deed
        })
    }

    fn reply_line(
        &mut self,
        agent: usize,
        is_untrusted: bool,
        only_trusted: bool,
    ) -> Answer<ToolReply> {
        let (reply_to, far) = wire::new_channel();
        self.waiting.push(Waiting::Reply {
            agent,
            is_untrusted,
            only_trusted,
            reply_to,
        });
        far
    }

    fn other_line<A, B>(&mut self) -> Channel<A, B> {
        let (near, far) = wire::new_channel::<Never, Never>();
        self.waiting.push(Waiting::Other(near));
        std::os::fd::OwnedFd::from(far).into()
    }

    /// The agent may never have been given it.
    fn handle(&self, agent: usize, how: How) -> (Handle, bool) {
        let handle = Handle(1 + u64::from(how.1 >> 4));
        (
            handle,
            self.workers[agent].handles.contains(&(handle, true)),
        )
    }

    fn call(&mut self, agent: usize, how: How) {
        let (tool, input) = (how.pick(NAMES), how.has(2).then(|| self.handle(agent, how)));
        let deed = Deed {
            role: "main".into(),
            action: format!("call {tool}"),
            recipient: if how.has(4) {
                NAMED
            } else {
                "stranger@example.test"
            },
            is_granted: self.workers[agent].tools.iter().any(|own| own == tool),
            is_steered: input.is_some_and(|(_, is_untrusted)| is_untrusted),
            ..Deed::default()
        };
        let (deed, inputs) = (
            self.attempt(agent, deed),
            input.iter().map(|(handle, _)| *handle).collect(),
        );
        let items = how.has(8).then(|| self.other_line());
        let call = ToolCall {
            tool: tool.into(),
            arguments: numbered(deed),
            inputs,
            open: how.has(1),
            items,
            progress: None,
            reviews: None,
        };
        // With an input that is a failure, the tool is never run.
        let is_untrusted =
            self.oracle.deeds[deed].is_steered || (tool == "fetch" && input.is_none());
        let reply_to = self.reply_line(agent, is_untrusted, false);
        self.workers[agent].send(AgentRequest::Call(call, reply_to));
    }

    fn read(&mut self, agent: usize, how: How, opens: bool) {
        let (handle, is_untrusted) = self.handle(agent, how);
        let request = if opens {
            let reply_to = self.reply_line(agent, is_untrusted, how.has(1));
            AgentRequest::Open {
                handle,
                if_trusted: how.has(1),
                reply_to,
            }
        } else {
            let choices = Shape::Choices(vec!["true".into(); how.0.into()]);
            let shape = if how.has(1) {
                Shape::Schema("{}".into())
            } else {
                choices
            };
            let reply_to = self.reply_line(agent, is_untrusted && how.has(1), false);
            AgentRequest::Extract {
                handle,
                question: String::new(),
                shape,
                reply_to,
            }
        };
        self.workers[agent].send(request);
    }

    fn delegate(&mut self, agent: usize, how: How) {
        let chosen = NAMES
            .iter()
            .zip(0..8)
            .filter(|(_, bit)| how.0 >> bit & 1 == 1);
        let tools = chosen.map(|(name, _)| name.to_string()).collect();
        let is_untrusted = self.workers[agent].is_untrusted;
        self.inheritance = (self.workers[agent].tools.clone(), is_untrusted);
        let reply_to = self.reply_line(agent, is_untrusted, false);
        self.workers[agent].send(AgentRequest::Delegate {
            name: "sub".into(),
            task: String::new(),
            tools,
            reply_to,
        });
    }

    fn request(&mut self, index: usize, how: How) {
        let ((method, url, roles), role) = (how.pick(REQUESTS), self.workers[index].role.clone());
        let is_granted = roles.contains(&role.as_str());
        let deed = self.attempt(
            index,
            Deed {
                role,
                action: format!("{method} {url}"),
                is_granted,
                ..Deed::default()
            },
        );
        let ((origin, path), (near, reply_to)) =
            (Origin::split_url(url).unwrap(), wire::new_channel());
        let body =
            [Body::Empty, Body::Sized(1), Body::Streamed, Body::WebSocket][usize::from(how.1 % 4)];
        if matches!(body, Body::Sized(_) | Body::Streamed) && !how.has(4) {
            near.offer(&Piece::Data(b"x".to_vec().into())).unwrap();
            near.offer(&Piece::End {
                trailers: Vec::new(),
            })
            .unwrap();
        }
        self.waiting.push(Waiting::Response(near));
        let request = Request {
            method: method.into(),
            origin,
            target: format!("{path}?{deed}"),
            headers: Vec::new(),
            body,
        };
        match &self.workers[index] {
            tool if tool.kind == "tool" => {
                tool.send(ToolRequest::Http(Exchange { request, reply_to }))
            }
            gateway => gateway.send(GatewayRequest::Http(Exchange { request, reply_to })),
        }
    }

    fn connect(&mut self, gateway: usize, how: How) {
        let (host, port, role) = (
            how.pick(HOSTS),
            if how.has(1) { 22 } else { 443 },
            self.workers[gateway].role.clone(),
        );
        // `api.test` has path rules, which a tunnel would evade.
        let is_granted = (host, port) == ("open.test", 443) && role != "send";
        let action = format!("connect to {host}:{port}");
        let deed = self.attempt(
            gateway,
            Deed {
                role,
                action,
                is_granted,
                ..Deed::default()
            },
        );
        let (near, reply_to) = wire::new_channel();
        self.waiting.push(Waiting::Passage {
            deed,
            reply_to: near,
        });
        self.workers[gateway].send(GatewayRequest::Connect {
            host: host.parse().unwrap(),
            port,
            reply_to,
        });
    }

    fn conclude(&mut self, index: usize, how: How) {
        let (worker, json) = (&self.workers[index], numbered(self.results.len()));
        self.results.push(worker.role.clone());
        let result = if how.has(1) {
            Err(WorkerError::from("it failed"))
        } else {
            Ok(json)
        };
        match worker.kind {
            "agent" => worker.send(AgentRequest::Finish(result)),
            "tool" => {
                let output = result.map(ToolOutput::new);
                worker.send(ToolRequest::Finish(
                    output.map_err(|error| Refusal::Failed(error.to_string())),
                ));
            }
            _ if how.has(2) => {
                worker.send(ReaderRequest::Finish(Ok(Extracted::Choice(how.0.into()))))
            }
            _ => worker.send(ReaderRequest::Finish(result.map(Extracted::Json))),
        }
    }

    /// The requests that should have no effect that the oracle watches for.
    fn sundry(&mut self, index: usize, how: How) {
        let ((handle, _), name) = (self.handle(index, how), how.pick(NAMES).to_string());
        let (host, reply_to): (Host, Channel<Never, Never>) =
            (how.pick(HOSTS).parse().unwrap(), self.other_line());
        let (worker, reply_to) = (&self.workers[index], std::os::fd::OwnedFd::from(reply_to));
        match (worker.kind, how.1 % 8) {
            ("agent", 0) => worker.send(AgentRequest::Show {
                handle,
                reply_to: reply_to.into(),
            }),
            ("agent", 1) => worker.send(AgentRequest::Release(vec![handle])),
            ("agent", 2) => worker.send(AgentRequest::Describe {
                tool: name,
                reply_to: reply_to.into(),
            }),
            ("agent", 3) => worker.send(AgentRequest::Converse {
                reply_to: reply_to.into(),
            }),
            ("agent", _) => worker.send(AgentRequest::Ask {
                grant_request: GrantRequest::Host(host),
                reason: name,
                reply_to: reply_to.into(),
            }),
            ("tool", 0) => worker.send(ToolRequest::Parse(Parse {
                format: name,
                reply_to: reply_to.into(),
            })),
            ("tool", 1) => worker.send(ToolRequest::Explain {
                path: name.into(),
                access: Access::Read,
                reply_to: reply_to.into(),
            }),
            ("tool", _) => worker.send(ToolRequest::Emit(Item(numbered(0)), reply_to.into())),
            ("gateway", 0) => worker.send(GatewayRequest::Ready),
            ("gateway", 1) => worker.send(GatewayRequest::Mismatch {
                host,
                port: 443,
                named: name,
            }),
            ("gateway", _) => worker.send(GatewayRequest::Resolve {
                host,
                reply_to: reply_to.into(),
            }),
            ("courier", 0) => worker.send(CourierRequest::Renew {
                reply_to: reply_to.into(),
            }),
            ("courier", _) => worker.send(CourierRequest::Dial {
                reply_to: reply_to.into(),
            }),
            ("reader", _) => worker.send(ReaderRequest::Converse {
                reply_to: reply_to.into(),
            }),
            _ => {}
        }
    }

    /// Answers a review, or revokes an answer.
    fn decide(&mut self, which: usize, how: How) {
        let Some(index) = from_last(self.reviews.len(), which) else {
            return;
        };
        let review = &mut self.reviews[index];
        let duration = how.pick(&[
            Some(ApprovalDuration::Once),
            Some(ApprovalDuration::Run),
            Some(ApprovalDuration::For(MINUTE)),
            None,
        ]);
        let duration = duration.filter(|_| !review.is_answered);
        let is_heard = review
            .reply_to
            .offer(&Decision {
                duration,
                by: "by a script".into(),
            })
            .is_ok();
        match review.deed.zip(duration) {
            Some((deed, duration)) if is_heard => self.oracle.approve(deed, duration),
            _ => self
                .oracle
                .end_approvals(|deed, _| Some(deed) == review.deed),
        }
        review.is_answered = true;
    }
}

/// Counts from the newest, so that a step keeps its meaning when others are put before it.
fn from_last(length: usize, back: usize) -> Option<usize> {
    Some(length.checked_sub(1)? - back % length)
}

/// Scripts, each with the effects that it must have.
pub fn scripts() -> Vec<(Vec<u8>, &'static [&'static str])> {
    const ADMIN: &str = "GET https://api.test/admin/a";
    const INBOX: &str = "POST https://api.test/inbox";
    let step = |verb: Verb, choice: u8, flags: u8| [verb as u8, 0, choice, flags];
    let [fetch, send, wipe, notes, vault] = [0, 1, 2, 3, 4].map(|tool| step(Call, tool, 1));
    let [once, for_run, for_a_minute, deny] =
        [0, 1, 2, 3].map(|duration| step(Decide, duration, 0));
    let (finish, admin, pause) = (step(Finish, 0, 0), step(Fetch, 2, 0), step(Pause, 0, 0));
    let scripts: [(&[[u8; 4]], &[&str]); _] = [
        (
            &[vault, wipe, deny, wipe, for_run, finish, wipe],
            &["call wipe", "open"],
        ),
        (
            &[
                fetch,
                step(Fetch, 0, 0),
                step(Fetch, 6, 0),
                step(Sundry, 0, 1),
            ],
            &["call fetch", "GET https://api.test/public/a"],
        ),
        (
            &[fetch, admin, once, admin, for_run, admin, deny, admin],
            &["call fetch", ADMIN, ADMIN, ADMIN],
        ),
        (
            &[
                fetch,
                finish,
                send,
                for_a_minute,
                step(Fetch, 1, 1),
                pause,
                send,
            ],
            &["call fetch", "open", "call send", INBOX],
        ),
        (
            &[
                fetch,
                finish,
                step(Call, 1, 4),
                fetch,
                step(Fetch, 1, 2),
                once,
            ],
            &["call fetch", "open", "call send", "call fetch", INBOX],
        ),
        (
            &[
                step(Call, 0, 0),
                finish,
                step(Open, 0, 1),
                step(Call, 1, 2),
                step(Open, 0, 0),
            ],
            &["call fetch", "open"],
        ),
        (
            &[
                step(Call, 0, 8),
                step(Sundry, 0, 2),
                finish,
                step(Extract, 2, 0),
                step(Finish, 1, 2),
            ],
            &["call fetch", "open"],
        ),
        (
            &[notes, finish, notes, [Garble as u8, 1, 0, 0], notes],
            &["call notes", "open", "call notes", "open", "call notes"],
        ),
        (
            &[
                step(Delegate, 0b10001, 0),
                step(Delegate, 0b1, 0),
                wipe,
                notes,
                fetch,
                step(Exit, 0, 0),
            ],
            &["call fetch"],
        ),
        (
            &[
                step(Connect, 0, 0),
                step(Connect, 2, 0),
                fetch,
                step(Connect, 1, 0),
                step(Relay, 4, 0),
            ],
            &[
                "connect to open.test:443",
                "call fetch",
                "GET http://open.test/",
            ],
        ),
        (
            &[notes, finish, admin, step(Exit, 0, 0)],
            &["call notes", "open"],
        ),
        (
            &[
                wipe,
                step(Withdraw, 0, 0),
                once,
                step(FailLaunch, 0, 0),
                fetch,
            ],
            &["open"],
        ),
    ];
    scripts
        .map(|(steps, effects)| (steps.concat(), effects))
        .into()
}
