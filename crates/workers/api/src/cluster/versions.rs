//! Templates among nodes. Every use asks all nodes which version they have, and the latest counts.
//! A change is made on the node that has that one, and the others then copy from there.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::service::{BuildFrom, Fault, TemplateInfo, split_tag};
use cofferdam_web::{Problem, Response, parse_json, whole};
use futures_util::future::join_all;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use super::links::{self, successful};
use super::placing::rank;
use super::router::{Gathered, passed_on, silence};
use super::{Cluster, Node, PREFIX};
use crate::Failure;
use crate::control::Control;
use crate::templates::StartBuild;

/// How long a change waits for the other nodes to copy it. After that, they go on unwatched.
const SPREAD_TIMEOUT: Duration = Duration::from_secs(10);

/// What each node has of one template, or of all.
pub(super) type Versions = Gathered<Vec<TemplateInfo>>;

/// A request to one of the routes that only nodes have, for the tenant that has `key`.
pub(super) fn request(
    key: &SecretValue,
    path: &[&str],
    body: Option<String>,
) -> hyper::http::Result<links::Request> {
    let path = path
        .iter()
        .map(|part| format!("/{}", utf8_percent_encode(part, NON_ALPHANUMERIC)));
    hyper::Request::builder()
        .method(if body.is_some() { "POST" } else { "GET" })
        .uri(format!("/{PREFIX}{}", String::from_iter(path)))
        .header("x-api-key", key.expose())
        .body(whole(body.unwrap_or_default()))
}

impl Versions {
    /// The latest first. Of equals, the one on the node that made it, since a build may go on there.
    fn in_order(&self) -> Vec<(&Rc<Node>, &TemplateInfo)> {
        let each = self.answers.iter();
        let mut all = Vec::from_iter(
            each.flat_map(|(node, infos)| infos.iter().map(move |info| (node, info))),
        );
        all.sort_by_key(|(node, info)| {
            Reverse((
                info.changed,
                &info.changed_on,
                info.changed_on == node.name(),
            ))
        });
        all
    }

    pub fn latest(&self) -> Option<(&Rc<Node>, &TemplateInfo)> {
        self.in_order().first().copied()
    }

    /// Each template once, and each snapshot, but for what a later version has outdated.
    pub fn current(&self) -> Vec<TemplateInfo> {
        let mut kept = Vec::<&TemplateInfo>::new();
        for (_, info) in self.in_order() {
            // Snapshots on several nodes can share a name, with different tags.
            let outdates = |later: &&TemplateInfo| {
                later.is_version_of(info)
                    && !(later.snapshot_of.is_some() && info.snapshot_of.is_some())
            };
            if !kept.iter().any(outdates) {
                kept.push(info);
            }
        }
        kept.into_iter()
            .filter(|info| !info.is_removed)
            .cloned()
            .collect()
    }

    pub fn node_with_snapshot(&self, tag: &str) -> Option<&Rc<Node>> {
        let mut since_removal = self
            .in_order()
            .into_iter()
            .take_while(|(_, info)| !info.is_removed);
        Some(
            since_removal
                .find(|(_, info)| info.find_build(tag).is_some())?
                .0,
        )
    }

    pub fn is_current_on(&self, node: &Node) -> bool {
        let all = self.in_order();
        let is_latest = |info: &TemplateInfo| info.changed == all[0].1.changed;
        all.iter()
            .any(|(holder, info)| holder.member == node.member && is_latest(info))
    }

    pub fn not_found(&self, name: &str) -> Failure {
        let doubt = match &self.silent[..] {
            [] => String::new(),
            nodes => format!(
                "; it may be on a node that does not answer: {}",
                nodes.join(", ")
            ),
        };
        Fault::NoTemplate
            .because(format!("template '{name}' not found{doubt}"))
            .into()
    }

    /// The request that has `node` copy the latest version, if it is to.
    fn order_for(
        &self,
        node: &Node,
        key: &SecretValue,
    ) -> Option<hyper::http::Result<links::Request>> {
        let (holder, latest) = self.latest()?;
        let is_copied = !latest.is_shared && latest.snapshot_of.is_none();
        (is_copied && !self.is_current_on(node)).then(|| match latest.is_removed {
            true => request(key, &["removals"], Some(json!(latest).to_string())),
            false => request(
                key,
                &["copies", &latest.id],
                Some(json!(holder.member).to_string()),
            ),
        })
    }
}

impl Cluster {
    pub(super) async fn versions(
        &self,
        key: &SecretValue,
        name: Option<&str>,
    ) -> Result<Versions, Failure> {
        let path = Vec::from_iter(["versions"].into_iter().chain(name));
        self.gather(|| request(key, &path, None)).await
    }

    async fn order(
        &self,
        node: &Rc<Node>,
        order: hyper::http::Result<links::Request>,
    ) -> Result<(), Failure> {
        let sent = self.send(node, order.map_err(Problem::invalid)?).await;
        let response = sent.map_err(|why| Fault::Draining.because(silence(node.name(), why)))?;
        successful(response).await.map(drop)
    }

    /// Returns once `node` has the latest version.
    pub(super) async fn update(
        &self,
        node: &Rc<Node>,
        key: &SecretValue,
        versions: &Versions,
    ) -> Result<(), Failure> {
        match versions.order_for(node, key) {
            Some(order) => self.order(node, order).await,
            None => Ok(()),
        }
    }

    /// Begins that on every node. One that fails says why in its log, and tries again at the next use.
    pub(super) fn spread(
        self: &Rc<Self>,
        key: &SecretValue,
        versions: &Versions,
    ) -> Vec<JoinHandle<()>> {
        let begin = |(node, _): &(Rc<Node>, _)| {
            let (cluster, node, order) =
                (self.clone(), node.clone(), versions.order_for(node, key)?);
            Some(spawn_local(
                async move { _ = cluster.order(&node, order).await },
            ))
        };
        versions.answers.iter().filter_map(begin).collect()
    }
}

impl Control<'_> {
    /// Any request about one template.
    pub(super) async fn about_template(
        &self,
        cluster: &Rc<Cluster>,
        name: &str,
    ) -> Result<Response, Failure> {
        let versions = cluster.versions(self.key(), Some(name)).await?;
        // Two builds that begin together under a new name are to meet on one node.
        let chosen = || {
            cluster
                .by_room()
                .into_iter()
                .min_by_key(|node| (node.is_full(), rank(node, split_tag(name).0)))
        };
        let node = versions
            .latest()
            .map(|(node, _)| node.clone())
            .or_else(chosen);
        let node = &node.ok_or_else(|| Fault::Draining.because("no node takes new builds now"))?;
        if let Some(BuildFrom::Template(base)) = self.build_starts_from() {
            let base = cluster.versions(self.key(), Some(&base)).await?;
            cluster.update(node, self.key(), &base).await?;
        }
        let sent = cluster.send(node, self.repeated()).await;
        let response = sent.map_err(|why| Fault::Draining.because(silence(node.name(), why)))?;
        // Any of them may have seen a change: a build ends between two requests for its status.
        if response.status().is_success()
            && let Ok(versions) = cluster.versions(self.key(), Some(name)).await
        {
            _ = timeout(
                SPREAD_TIMEOUT,
                join_all(cluster.spread(self.key(), &versions)),
            )
            .await;
        }
        Ok(passed_on(response))
    }

    fn build_starts_from(&self) -> Option<BuildFrom> {
        Some(
            parse_json::<StartBuild>(&self.body)
                .ok()?
                .into_recipe()
                .ok()?
                .from,
        )
    }
}
