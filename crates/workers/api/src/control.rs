//! The routes of the server itself, and those about sandboxes.

use bytes::Bytes;
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::service::{Call, Fault, MAX_JSON_BYTES, Reply, SandboxCall};
use cofferdam_web::{
    Problem, Query, Request, Response, empty, header, json, parse_json, read_whole,
};
use hyper::HeaderMap;
use hyper::body::Body;
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::time::timeout;

use crate::bodies::{Change, Network, NewSandbox, size};
use crate::{CLIENT_TIMEOUT, Caller, Failure, Front, audit, cluster, describe, out_of_turn, pages};

/// A longer body is not read until its key has been checked.
const MAX_UNCHECKED_BYTES: u64 = 8 << 10;

/// One request to the server itself.
pub(crate) struct Control<'a> {
    pub front: &'a Front,
    key: SecretValue,
    pub head: Parts,
    pub query: Query,
    pub body: Bytes,
}

/// The parts of a request's path, decoded.
pub(crate) struct Path(Vec<String>);

impl Path {
    pub fn of(request: &Request) -> Self {
        let parts = request
            .uri()
            .path()
            .split('/')
            .filter(|part| !part.is_empty());
        Self(
            parts
                .map(|part| percent_decode_str(part).decode_utf8_lossy().into())
                .collect(),
        )
    }

    fn parts(&self) -> Vec<&str> {
        self.0.iter().map(String::as_str).collect()
    }

    fn is_versioned(&self) -> bool {
        matches!(self.parts()[..], ["v2" | "v3", ..])
    }

    pub fn unversioned(&self) -> Vec<&str> {
        self.parts().split_off(self.is_versioned().into())
    }
}

pub(crate) fn presented_key(headers: &HeaderMap) -> SecretValue {
    // Prometheus can send only this.
    let bearer = header(headers, "authorization").and_then(|value| value.strip_prefix("Bearer "));
    header(headers, "x-api-key")
        .or(bearer)
        .unwrap_or_default()
        .into()
}

impl Front {
    async fn health(&self) -> Result<Response, Failure> {
        match &self.cluster {
            Some(cluster) if cluster.own_load().await?.is_stopping => {
                Err(Fault::Draining.because("the server is stopping").into())
            }
            _ => Ok(json(200, &json!({ "status": "ok" }))),
        }
    }

    pub(crate) async fn control(
        &self,
        request: Request,
        caller: Caller,
    ) -> Result<Response, Failure> {
        let (path, (head, body)) = (Path::of(&request), request.into_parts());
        match (head.method.as_str(), &path.parts()[..]) {
            ("GET" | "HEAD", ["healthz" | "health"]) => return self.health().await,
            ("PUT", ["uploads", token]) => return self.upload(token, body).await,
            _ => {}
        }
        let mut control = Control {
            front: self,
            key: presented_key(&head.headers),
            query: Query::parse(head.uri.query()),
            head,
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
            control.route(&path, caller).await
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
    pub fn key(&self) -> &SecretValue {
        &self.key
    }

    pub async fn call(&self, call: Call) -> Result<Reply, Failure> {
        self.front.server.call(&self.key, call).await
    }

    async fn route(&self, path: &Path, caller: Caller) -> Result<Response, Failure> {
        let (method, parts) = (self.head.method.as_str(), path.unversioned());
        let by_cluster = match (&self.front.cluster, caller, &parts[..]) {
            (Some(cluster), Caller::Client, parts) => self.across(cluster, method, parts).await?,
            (Some(cluster), Caller::Node, [cluster::PREFIX, rest @ ..]) => {
                self.answer_node(cluster, method, rest).await?
            }
            _ => None,
        };
        let answered = match by_cluster {
            Some(response) => Some(response),
            None => self.route_here(method, path).await?,
        };
        answered.ok_or_else(|| {
            Problem::unsupported(format_args!("{method} /{}", path.0.join("/"))).into()
        })
    }

    /// Nothing, if there is no such route.
    async fn route_here(&self, method: &str, path: &Path) -> Result<Option<Response>, Failure> {
        let unversioned = &path.unversioned()[..];
        Ok(match (method, unversioned) {
            ("POST", ["sandboxes"]) => {
                let mut create = parse_json::<NewSandbox>(&self.body)?
                    .into_call(header(&self.head.headers, "idempotency-key"))?;
                // The SDKs that use this route ask for public ports with any network setting.
                if !path.is_versioned() {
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
