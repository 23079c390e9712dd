//! Which node is to answer a client's request.

use std::fmt::Display;
use std::io;
use std::rc::Rc;

use cofferdam_protocol::cluster::{NodeRequest, node_of};
use cofferdam_protocol::service::{Call, Fault};
use cofferdam_web::{Body, Problem, Request, Response, parse_json, parse_timestamp, whole};
use futures_util::future::join_all;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use super::links::{self, ANSWER_TIMEOUT, read_json};
use super::{Cluster, Node, PREFIX};
use crate::control::{Control, Path, presented_key};
use crate::proxy::Forwarding;
use crate::target::Target;
use crate::{Failure, pages, templates};

/// On a list that lacks what those nodes have.
const SILENT_NODES: &str = "cofferdam-silent-nodes";

/// What the nodes have said to one request.
pub(super) struct Gathered<T> {
    pub answers: Vec<(Rc<Node>, T)>,
    /// Whether any has a further page.
    has_more: bool,
    /// The names of those that have not answered.
    pub silent: Vec<String>,
}

impl<T> Gathered<T> {
    fn marked(&self, mut response: Response) -> Response {
        let names = self.silent.join(",").try_into().ok();
        if let Some(names) = names.filter(|_| !self.silent.is_empty()) {
            response.headers_mut().insert(SILENT_NODES, names);
        }
        response
    }
}

pub(super) fn boxed(
    body: impl hyper::body::Body<Data = Bytes, Error = hyper::Error> + 'static,
) -> Body {
    Box::pin(body.map_err(io::Error::other))
}

/// A node's response, for the client.
pub(super) fn passed_on(mut response: links::Response) -> Response {
    response.headers_mut().remove(CONNECTION);
    response.map(boxed)
}

pub(super) fn silence(node: &str, why: impl Display) -> String {
    format!("the node {node} does not answer ({why})")
}

impl Cluster {
    /// The node that has a sandbox, if that is another one.
    pub async fn owner_of_target(&self, target: &Target) -> Result<Option<String>, Failure> {
        let id = match (&target.sandbox, &target.proof.signed) {
            (Some(id), _) => Some(id.clone()),
            (None, Some(signed))
                if self
                    .ask(NodeRequest::FindSigner(signed.clone()))
                    .await
                    .is_err() =>
            {
                let (path, body) = (
                    format!("/{PREFIX}/signers"),
                    serde_json::json!(signed).to_string(),
                );
                let ask = || hyper::Request::post(&path).body(whole(body.clone()));
                let found = self.gather::<Option<String>>(ask).await?;
                found.answers.into_iter().find_map(|(_, id)| id)
            }
            (None, _) => None,
        };
        Ok(id
            .as_deref()
            .and_then(node_of)
            .and_then(|node| self.other(node)))
    }

    /// The same, for a request to the server whose path names a sandbox or an upload.
    pub async fn owner_of_path(&self, request: &Request) -> Result<Option<String>, Failure> {
        Ok(match Path::of(request).unversioned()[..] {
            ["sandboxes", id, ..] => {
                let owner = node_of(id).and_then(|node| self.other(node));
                if owner.is_some() {
                    self.server
                        .call(&presented_key(request.headers()), Call::Check)
                        .await?;
                }
                owner
            }
            ["uploads", token] => token.split_once('-').and_then(|(node, _)| self.other(node)),
            _ => None,
        })
    }

    /// As [`Cluster::send`], with a failure that a client can be given.
    pub(super) async fn reach(
        &self,
        node: &Rc<Node>,
        request: links::Request,
    ) -> Result<links::Response, Failure> {
        let sent = self.send(node, request).await;
        Ok(sent.map_err(|why| Fault::Draining.because(silence(node.name(), why)))?)
    }

    fn other(&self, node: &str) -> Option<String> {
        (node != self.own.node).then(|| node.into())
    }

    /// Sends a request on as it comes, and its response back. `target` is what it has, if it is for a sandbox's port.
    pub async fn relay(
        &self,
        name: &str,
        target: Option<&Target>,
        mut request: Request,
    ) -> Result<Response, Failure> {
        let forwarding = Forwarding::of(&mut request, target);
        request.headers_mut().remove(EXPECT);
        let sent = match self.find(name) {
            Some(node) => self.send(&node, request.map(boxed)).await,
            None => Err(io::Error::other("it is away, or the id is wrong")),
        };
        let response = sent.map_err(|why| {
            let why = format!(
                "{}. If that node is restarting, its sandboxes come back paused",
                silence(name, why)
            );
            match target {
                // The SDKs look for these words.
                Some(_) => {
                    Fault::NotRunning.because(format!("The sandbox was not found, since {why}"))
                }
                None => Fault::Draining.because(why),
            }
        })?;
        forwarding.back(response, ())
    }

    /// Asks every node. If one refuses, so does this.
    pub(super) async fn gather<T: DeserializeOwned>(
        &self,
        request: impl Fn() -> hyper::http::Result<links::Request>,
    ) -> Result<Gathered<T>, Failure> {
        let ask = async |node: Rc<Node>| {
            if !node.is_up() {
                return Ok((node, None));
            }
            let request = request().map_err(Problem::invalid)?;
            let sent = async { timeout(ANSWER_TIMEOUT, self.send(&node, request)).await? };
            match sent.await {
                // This node has accepted the key, so that one has not been given it yet.
                Ok(response) if response.status() == StatusCode::UNAUTHORIZED => Ok((node, None)),
                Ok(response) => {
                    let has_more = response.headers().contains_key(pages::NEXT_TOKEN);
                    Ok::<_, Failure>((node, Some((read_json(response).await?, has_more))))
                }
                Err(error) => {
                    self.mark_down(&node, &error).await;
                    Ok((node, None))
                }
            }
        };
        let mut gathered = Gathered {
            answers: Vec::new(),
            has_more: false,
            silent: Vec::new(),
        };
        for asked in join_all(self.all().into_iter().map(&ask)).await {
            match asked? {
                (node, None) => gathered.silent.push(node.name().into()),
                (node, Some((answer, has_more))) => {
                    gathered.has_more |= has_more;
                    gathered.answers.push((node, answer));
                }
            }
        }
        Ok(gathered)
    }
}

impl Control<'_> {
    /// The client's request once more.
    pub(super) fn repeated(&self) -> links::Request {
        let mut request = hyper::Request::from_parts(self.head.clone(), whole(self.body.clone()));
        for name in [CONNECTION, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING] {
            request.headers_mut().remove(name);
        }
        request
    }

    /// Nothing, if this node is to answer by itself.
    pub async fn across(
        &self,
        cluster: &Rc<Cluster>,
        method: &str,
        path: &[&str],
    ) -> Result<Option<Response>, Failure> {
        if !matches!(path, ["sandboxes"] | ["templates" | "snapshots", ..]) {
            return Ok(None);
        }
        // Without a key, nobody makes work for the other nodes.
        self.call(Call::Check).await?;
        let named_in_body =
            || parse_json::<templates::Naming>(&self.body).map(|naming| naming.name);
        Ok(Some(match (method, path) {
            ("POST", ["sandboxes"]) => self.place(cluster).await?,
            ("GET", ["sandboxes"]) => self.list_all_sandboxes(cluster).await?,
            ("GET", [list @ ("templates" | "snapshots")]) => {
                let versions = cluster.versions(self.key(), None).await?;
                let list = if *list == "templates" {
                    templates::list
                } else {
                    templates::list_snapshots
                };
                versions.marked(list(versions.current(), &self.query)?)
            }
            (_, ["templates"] | ["templates", "tags"]) => {
                self.about_template(cluster, &named_in_body()?).await?
            }
            (_, ["templates", "aliases", name] | ["templates", name, ..]) => {
                self.about_template(cluster, name).await?
            }
            _ => return Ok(None),
        }))
    }

    /// Each node's first page has all that can be on the first page of the whole.
    async fn list_all_sandboxes(&self, cluster: &Cluster) -> Result<Response, Failure> {
        let mut gathered = cluster.gather::<Vec<Value>>(|| Ok(self.repeated())).await?;
        let placed = |sandbox: Value| {
            let started = parse_timestamp(sandbox["startedAt"].as_str()?)?;
            Some(((started, sandbox["sandboxID"].as_str()?.into()), sandbox))
        };
        let sandboxes = gathered.answers.drain(..).flat_map(|(_, page)| page);
        let page = pages::page_of_part(
            sandboxes.filter_map(placed).collect(),
            gathered.has_more,
            &self.query,
        )?;
        Ok(gathered.marked(page))
    }
}
