//! Templates among nodes. Every use asks all nodes which version they have, and the latest counts.
//! A change is made on the node that has that one, and the others then copy from there.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::service::{
    BuildFrom, BuildInfo, BuildStatus, DEFAULT_TAG, Fault, TemplateInfo, split_tag,
};
use cofferdam_web::{Problem, Response, parse_json, whole};
use futures_util::future::join_all;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::links::{self, successful};
use super::placing::rank;
use super::router::{Gathered, passed_on};
use super::{Cluster, Node, PREFIX};
use crate::Failure;
use crate::control::Control;
use crate::templates::StartBuild;

/// How long a change waits for the other nodes to copy it. After that, they go on unwatched.
const SPREAD_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(60);
const BUILD_INTERVAL: Duration = Duration::from_secs(5);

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

fn known_as(info: &TemplateInfo) -> &str {
    info.name.as_ref().unwrap_or(&info.id)
}

impl Versions {
    /// The latest first. Of equals, the one on the node that has the newest build, which may still go on there.
    fn in_order(&self) -> Vec<(&Rc<Node>, &TemplateInfo)> {
        let each = self.answers.iter();
        let mut all = Vec::from_iter(
            each.flat_map(|(node, infos)| infos.iter().map(move |info| (node, info))),
        );
        all.sort_by_key(|(node, info)| {
            let newest_build = info.builds.iter().map(|build| build.created).max();
            Reverse((info.changed, newest_build, info.changed_on == node.name()))
        });
        all
    }

    pub fn latest(&self) -> Option<(&Rc<Node>, &TemplateInfo)> {
        self.in_order().first().copied()
    }

    /// Each template once, and each snapshot, but for what a later version has outdated.
    pub fn current(&self) -> Vec<TemplateInfo> {
        let mut seen = HashSet::new();
        let all = self.in_order().into_iter().map(|(_, info)| info);
        let latest = all.filter(|info| info.snapshot_of.is_none() && seen.insert(known_as(info)));
        let templates = latest.filter(|info| !info.is_removed).cloned();
        templates
            .chain(self.snapshots().into_iter().map(|(_, info)| info))
            .collect()
    }

    /// Those on several nodes can share a name. Each tag belongs to the newest build that has it.
    fn snapshots(&self) -> Vec<(&Rc<Node>, TemplateInfo)> {
        let all = self.in_order();
        let removals = all.iter().rev().filter(|(_, info)| info.is_removed);
        let removed: HashMap<_, _> = removals
            .map(|(_, info)| (known_as(info), info.changed))
            .collect();
        let snapshots = all.iter().filter(|(_, info)| info.snapshot_of.is_some());
        let mut builds =
            Vec::from_iter(snapshots.flat_map(|(node, info)| {
                info.ready_builds().map(move |build| (*node, *info, build))
            }));
        builds.retain(|(_, info, build)| {
            removed
                .get(known_as(info))
                .is_none_or(|time| build.created > *time)
        });
        builds.sort_by_key(|(.., build)| Reverse(build.created));
        let mut taken = HashSet::new();
        let alone = builds.into_iter().filter_map(|(node, info, build)| {
            let tags = build
                .tags
                .iter()
                .filter(|tag| taken.insert((known_as(info), *tag)));
            let build = BuildInfo {
                tags: tags.cloned().collect(),
                ..build.clone()
            };
            let info = (!build.tags.is_empty()).then(|| TemplateInfo {
                id: info.id.clone(),
                name: info.name.clone(),
                snapshot_of: info.snapshot_of.clone(),
                builds: vec![build],
                ..TemplateInfo::default()
            });
            Some((node, info?))
        });
        alone.collect()
    }

    /// `name` may have a tag.
    pub fn node_with_snapshot(&self, name: &str) -> Option<&Rc<Node>> {
        let tag = split_tag(name).1.unwrap_or(DEFAULT_TAG);
        Some(
            self.snapshots()
                .into_iter()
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
        let is_copied = latest.changed > 0 && latest.snapshot_of.is_none();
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
        let response = self.reach(node, order.map_err(Problem::invalid)?).await?;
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

    /// Begins that on every node. One that fails is asked again at a later use.
    pub(super) fn spread(
        self: &Rc<Self>,
        key: &SecretValue,
        versions: &Versions,
    ) -> Vec<JoinHandle<()>> {
        let begin = |(node, _): &(Rc<Node>, _)| {
            let (cluster, node, order) =
                (self.clone(), node.clone(), versions.order_for(node, key)?);
            let copy = (
                node.name().to_owned(),
                versions.latest()?.1.id.clone(),
                versions.latest()?.1.changed,
            );
            let is_new = self.copies.borrow_mut().insert(copy.clone());
            is_new.then(|| {
                spawn_local(async move {
                    let delay = cluster
                        .order(&node, order)
                        .await
                        .map_or(RETRY_DELAY, |()| Duration::ZERO);
                    spawn_local(async move {
                        sleep(delay).await;
                        cluster.copies.borrow_mut().remove(&copy);
                    });
                })
            })
        };
        versions.answers.iter().filter_map(begin).collect()
    }

    /// Its client may not wait for the build.
    async fn spread_once_built(self: Rc<Self>, key: SecretValue, name: String) {
        loop {
            sleep(BUILD_INTERVAL).await;
            let Ok(versions) = self.versions(&key, Some(&name)).await else {
                return;
            };
            self.spread(&key, &versions);
            let mut builds = versions
                .in_order()
                .into_iter()
                .flat_map(|(_, info)| &info.builds);
            if !builds.any(|build| build.status == BuildStatus::Building) {
                return;
            }
        }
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
        if !self.head.method.is_safe() && versions.silent.len() > versions.answers.len() {
            return Err(Fault::Draining
                .because(
                    "most of the nodes do not answer, so a change could undo a later one of theirs",
                )
                .into());
        }
        // Two builds that begin together under a new name are to meet on one node.
        let chosen = || {
            cluster
                .by_room()
                .into_iter()
                .min_by_key(|node| (node.is_full(), rank(node, split_tag(name).0)))
        };
        let holder = versions
            .node_with_snapshot(name)
            .or(versions.latest().map(|(node, _)| node));
        let node = holder.cloned().or_else(chosen);
        let node = &node.ok_or_else(|| Fault::Draining.because("no node takes new builds now"))?;
        let starts_from = self.build_starts_from();
        if let Some(BuildFrom::Template(base)) = &starts_from {
            let base = cluster.versions(self.key(), Some(base)).await?;
            cluster.update(node, self.key(), &base).await?;
        }
        let response = cluster.reach(node, self.repeated()).await?;
        if response.status().is_success() && starts_from.is_some() {
            spawn_local(
                cluster
                    .clone()
                    .spread_once_built(self.key().clone(), name.into()),
            );
        }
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
