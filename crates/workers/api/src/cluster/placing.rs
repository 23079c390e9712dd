//! Choosing the node for a new sandbox.

use std::rc::Rc;

use cofferdam_protocol::service::Fault;
use cofferdam_web::{Response, header, parse_json};
use hyper::StatusCode;
use hyper::header::RETRY_AFTER;

use super::links;
use super::router::{passed_on, silence};
use super::{Cluster, Node};
use crate::Failure;
use crate::bodies::NewSandbox;
use crate::control::Control;

/// The same on every node, and different for each `subject`.
pub fn rank(node: &Node, subject: &str) -> String {
    cofferdam_files::digest(format!("{} {subject}", node.name()).as_bytes())
}

/// Whether another node might take what this one has refused.
fn has_no_room(response: &links::Response) -> bool {
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS => !response.headers().contains_key(RETRY_AFTER),
        status => status == StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl Cluster {
    /// Those that take sandboxes, with the least full first.
    pub(super) fn by_room(&self) -> Vec<Rc<Node>> {
        let open = |node: Rc<Node>| Some((node.load.get().filter(|load| !load.is_stopping)?, node));
        let mut nodes = Vec::from_iter(self.all().into_iter().filter_map(open));
        // Among equals each node prefers itself, so that they do not all choose the same one.
        nodes.sort_by_key(|(load, node)| {
            let share = (u64::from(load.running) << 32).checked_div(load.limit.into());
            (share.unwrap_or(u64::MAX), node.member != self.own)
        });
        nodes.into_iter().map(|(_, node)| node).collect()
    }
}

impl Control<'_> {
    pub(super) async fn place(&self, cluster: &Rc<Cluster>) -> Result<Response, Failure> {
        let name = parse_json::<NewSandbox>(&self.body)?.template().to_owned();
        let is_shared = self
            .template(&name)
            .await
            .is_ok_and(|template| template.is_shared);
        let versions = match is_shared {
            true => None,
            false => Some(cluster.versions(self.key(), Some(&name)).await?),
        };
        let mut nodes = cluster.by_room();
        let idempotency_key = header(&self.head.headers, "idempotency-key");
        if let Some(key) = idempotency_key {
            nodes.sort_by_cached_key(|node| rank(node, key));
        }
        if let Some(versions) = &versions {
            let (_, latest) = versions.latest().ok_or_else(|| versions.not_found(&name))?;
            if latest.is_removed {
                cluster.spread(self.key(), versions);
                return Err(versions.not_found(&name));
            } else if latest.snapshot_of.is_some() {
                let holder = versions.node_with_snapshot(&name);
                nodes = vec![holder.ok_or_else(|| versions.not_found(&name))?.clone()];
            } else if idempotency_key.is_none() {
                // A copy can take long, so the first choice is a node that needs none.
                nodes.sort_by_key(|node| !versions.is_current_on(node));
                cluster.spread(self.key(), versions);
            }
        }

        let mut refusal = Err(Fault::Draining
            .because("no node takes new sandboxes now")
            .into());
        for node in nodes {
            // Until its next greeting, so that requests which come together are spread too.
            node.load.update(|load| {
                load.map(|mut load| {
                    load.running = load.running.saturating_add(1);
                    load
                })
            });
            if let Some(versions) = &versions
                && let Err(failure) = cluster.update(&node, self.key(), versions).await
            {
                refusal = Err(failure);
                continue;
            }
            refusal = match cluster.send(&node, self.repeated()).await {
                // It has not been given the key that this node has accepted.
                Ok(response) if response.status() == StatusCode::UNAUTHORIZED => refusal,
                Ok(response) if !has_no_room(&response) => return Ok(passed_on(response)),
                Ok(response) => Ok(passed_on(response)),
                Err(error) => {
                    cluster.mark_down(&node, &error).await;
                    refusal.or(Err(Fault::Draining
                        .because(silence(node.name(), error))
                        .into()))
                }
            };
        }
        refusal
    }
}
