//! The routes of the server itself, and those about sandboxes.

use bytes::Bytes;
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::service::{Call, FrontRequest, MAX_JSON_BYTES, Reply, SandboxCall};
use cofferdam_web::{
    Problem, Query, Request, Response, empty, header, json, parse_json, read_whole,
};
use hyper::HeaderMap;
use hyper::body::Body;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::time::timeout;

use crate::bodies::{Change, Network, NewSandbox, size};
use crate::{CLIENT_TIMEOUT, Failure, Front, audit, describe, out_of_turn, pages};

/// A longer body is not read until its key has been checked.
const MAX_UNCHECKED_BYTES: u64 = 8 << 10;

/// One request to the server itself.
pub(crate) struct Control<'a> {
    pub front: &'a Front,
    key: SecretValue,
    pub headers: HeaderMap,
    pub query: Query,
    pub body: Bytes,
}

impl Front {
    pub(crate) async fn control(&self, request: Request) -> Result<Response, Failure> {
        let (head, body) = request.into_parts();
        let path = head.uri.path().split('/').filter(|part| !part.is_empty());
        let path = Vec::from_iter(path.map(|part| percent_decode_str(part).decode_utf8_lossy()));
        let path = Vec::from_iter(path.iter().map(|part| &**part));
        match (head.method.as_str(), &path[..]) {
            ("GET" | "HEAD", ["healthz" | "health"]) => {
                return Ok(json(200, &json!({ "status": "ok" })));
            }
            ("PUT", ["uploads", token]) => return self.upload(token, body).await,
            _ => {}
        }
        // Prometheus can send only the second.
        let bearer =
            header(&head.headers, "authorization").and_then(|value| value.strip_prefix("Bearer "));
        let key = header(&head.headers, "x-api-key")
            .or(bearer)
            .unwrap_or_default()
            .into();
        let mut control = Control {
            front: self,
            key,
            headers: head.headers,
            query: Query::parse(head.uri.query()),
            body: Bytes::new(),
        };
        if body
            .size_hint()
            .upper()
            .is_none_or(|length| length > MAX_UNCHECKED_BYTES)
        {
            control.call(Call::Check).await?;
        }
        let answering = async {
            let read = timeout(CLIENT_TIMEOUT, read_whole(body, MAX_JSON_BYTES)).await;
            control.body =
                read.map_err(|_| Problem::new(408, "the request's body has not come"))??;
            control.route(head.method.as_str(), &path).await
        };
        match answering.await {
            // Without a key, nobody learns more than that it is missing.
            Err(failure) if failure.fault.is_none() => {
                control.call(Call::Check).await.and(Err(failure))
            }
            answered => answered,
        }
    }
}

impl Control<'_> {
    pub async fn call(&self, call: Call) -> Result<Reply, Failure> {
        let (key, call) = (self.key.clone(), Box::new(call));
        self.front
            .ask(|reply_to| FrontRequest::Call {
                key,
                call,
                reply_to,
            })
            .await
    }

    async fn route(&self, method: &str, path: &[&str]) -> Result<Response, Failure> {
        let unversioned = match path {
            ["v2" | "v3", rest @ ..] => rest,
            path => path,
        };
        let answered = match (method, unversioned) {
            ("POST", ["sandboxes"]) => {
                let mut create = parse_json::<NewSandbox>(&self.body)?
                    .into_call(header(&self.headers, "idempotency-key"))?;
                // The SDKs that use this route ask for public ports with any network setting.
                if path == unversioned {
                    create.settings.is_public.take_if(|is_public| *is_public);
                }
                Some(self.respond(201, self.call(Call::Create(create)).await?)?)
            }
            ("GET", ["sandboxes"]) => Some(self.list_sandboxes().await?),
            ("GET", ["sandboxes", "metrics"]) => None,
            (_, ["sandboxes", id, rest @ ..]) => self.about_sandbox(method, id, rest).await?,
            (_, ["templates" | "snapshots", ..]) => {
                self.about_templates(method, unversioned).await?
            }
            ("GET", ["metrics"]) => {
                let Reply::Text(text) = self.call(Call::Metrics).await? else {
                    return Err(out_of_turn());
                };
                Some(cofferdam_web::typed(
                    200,
                    "text/plain; version=0.0.4",
                    cofferdam_web::whole(text),
                ))
            }
            _ => None,
        };
        answered.ok_or_else(|| {
            Problem::unsupported(format_args!("{method} /{}", path.join("/"))).into()
        })
    }

    async fn list_sandboxes(&self) -> Result<Response, Failure> {
        let Reply::Sandboxes(mut sandboxes) = self.call(Call::List).await? else {
            return Err(out_of_turn());
        };
        pages::filter(&mut sandboxes, &self.query)?;
        let items = sandboxes.iter().map(|sandbox| {
            (
                (sandbox.started, sandbox.id.clone()),
                describe::listed(sandbox),
            )
        });
        Ok(pages::page(items.collect(), &self.query)?)
    }

    /// Nothing, if there is no such route.
    async fn about_sandbox(
        &self,
        method: &str,
        id: &str,
        rest: &[&str],
    ) -> Result<Option<Response>, Failure> {
        let change = || {
            let change: Change = parse_json(&self.body)?;
            change
                .others
                .refuse(&["requireHealthyGuest"])
                .map(|()| change)
        };
        let (status, call) = match (method, rest) {
            ("GET", []) => (200, SandboxCall::Describe),
            ("DELETE", []) => (204, SandboxCall::Kill),
            ("POST", ["connect" | "resume"]) => {
                let Change {
                    timeout,
                    memory,
                    cpu_count,
                    megabytes,
                    ..
                } = change()?;
                (
                    200,
                    SandboxCall::Connect {
                        timeout,
                        keeps_processes: memory != Some(false),
                        size: size(cpu_count, megabytes),
                    },
                )
            }
            ("POST", ["timeout"]) => (
                204,
                SandboxCall::SetTimeout(
                    change()?
                        .timeout
                        .ok_or(Problem::invalid("the request has no `timeout`"))?,
                ),
            ),
            ("PUT", ["paused-retention"]) => (
                204,
                SandboxCall::SetRetention(change()?.paused_retention_seconds),
            ),
            ("PUT", ["network"]) => (
                204,
                SandboxCall::SetNetwork(parse_json::<Network>(&self.body)?.into_update()?),
            ),
            ("POST", ["pause"]) => (
                204,
                SandboxCall::Pause {
                    keeps_processes: change()?.memory != Some(false),
                },
            ),
            ("POST", ["snapshots"]) if change()?.memory == Some(true) => {
                return Err(Problem::unsupported("snapshots of memory, but only of files").into());
            }
            ("POST", ["snapshots"]) => (
                201,
                SandboxCall::Snapshot {
                    name: change()?.name,
                },
            ),
            ("POST", ["fork"]) => {
                let Change { count, timeout, .. } = change()?;
                (
                    201,
                    SandboxCall::Fork {
                        count: count.unwrap_or(1),
                        timeout,
                    },
                )
            }
            ("GET", ["metrics"]) => (200, SandboxCall::Measure),
            ("GET", ["audit" | "denials"]) => (200, SandboxCall::Audit),
            _ => return Ok(None),
        };
        Ok(Some(
            match self.call(Call::Sandbox(id.into(), call)).await? {
                Reply::File(log) if rest == ["audit"] => audit::whole(log.0.into()),
                Reply::File(log) => audit::denials(&log.0.into())
                    .map_err(|_| Problem::new(500, "the audit log cannot be read"))?,
                reply => self.respond(status, reply)?,
            },
        ))
    }

    fn respond(&self, status: u16, reply: Reply) -> Result<Response, Failure> {
        let domain = &self.front.domain;
        Ok(match reply {
            Reply::Done => empty(status),
            Reply::Sandbox(sandbox) => json(status, &describe::sandbox(&sandbox, domain)),
            Reply::Resumed(sandbox) => json(201, &describe::sandbox(&sandbox, domain)),
            Reply::Forks(forks) => {
                let described = forks.into_iter().map(|fork| match fork {
                    Ok(sandbox) => json!({ "sandbox": describe::sandbox(&sandbox, domain) }),
                    Err(error) => json!({ "error": Failure::from(error).json() }),
                });
                json(status, &described.collect())
            }
            Reply::Samples(samples) => {
                let wanted = self.query.parsed("start")?.unwrap_or(0)
                    ..=self.query.parsed("end")?.unwrap_or(u64::MAX);
                let samples = samples
                    .iter()
                    .filter(|sample| wanted.contains(&(sample.time / 1000)));
                json(status, &samples.map(describe::sample).collect())
            }
            Reply::Template(snapshot) => json(
                status,
                &describe::snapshot(&snapshot, snapshot.builds.last().ok_or_else(out_of_turn)?),
            ),
            _ => return Err(out_of_turn()),
        })
    }
}
