//! The routes that only nodes have. Those about templates need the tenant's key too.

use std::io;
use std::rc::Rc;

use bytes::BytesMut;
use cofferdam_ipc::{Fd, channel};
use cofferdam_protocol::cluster::{Manifest, Member, NodeRequest, WantedTree};
use cofferdam_protocol::secret::SecretValue;
use cofferdam_protocol::service::{Call, Reply, TemplateCall};
use cofferdam_web::{Body, Problem, Response, json, parse_json, streamed, typed};
use http_body_util::BodyExt;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::spawn_local;

use super::links::{self, read_json, successful};
use super::versions::request;
use super::{Cluster, Node};
use crate::control::Control;
use crate::proxy::unix_stream;
use crate::{Failure, out_of_turn};

const PIECE_BYTES: usize = 128 << 10;

impl Control<'_> {
    /// Nothing, if there is no such route.
    pub async fn answer_node(
        &self,
        cluster: &Rc<Cluster>,
        method: &str,
        path: &[&str],
    ) -> Result<Option<Response>, Failure> {
        let about = |name: &str, call| self.call(Call::Template(name.into(), call));
        let reply = match (method, path) {
            ("POST", ["greetings"]) => {
                let answer = cluster.answer_greeting(parse_json(&self.body)?).await?;
                return Ok(Some(json(200, &json!(answer))));
            }
            ("POST", ["signers"]) => {
                let found = cluster
                    .ask(NodeRequest::FindSigner(parse_json(&self.body)?))
                    .await;
                found.unwrap_or(Reply::Done)
            }
            ("GET", ["versions"]) => self.call(Call::Versions(None)).await?,
            ("GET", ["versions", name]) => self.call(Call::Versions(Some((*name).into()))).await?,
            ("GET", ["manifests", name]) => about(name, TemplateCall::Manifest).await?,
            ("GET", ["trees", name, digest]) => {
                about(name, TemplateCall::Tree((*digest).into())).await?
            }
            ("POST", ["removals"]) => {
                let manifest = Manifest {
                    info: parse_json(&self.body)?,
                    ..Manifest::default()
                };
                cluster.copy(self.key(), manifest, None).await?
            }
            ("POST", ["copies", name]) => {
                let (cluster, key, name) = (cluster.clone(), self.key().clone(), name.to_string());
                let from = parse_json(&self.body)?;
                // It goes on even if whoever has asked for it stops waiting.
                let copying =
                    spawn_local(async move { cluster.copy_from(from, &key, &name).await });
                copying.await.map_err(|_| out_of_turn())??
            }
            _ => return Ok(None),
        };
        Ok(Some(match reply {
            Reply::Done => json(200, &json!(null)),
            Reply::Text(id) => json(200, &json!(id)),
            Reply::Templates(versions) => json(200, &json!(versions)),
            Reply::Manifest(manifest) => json(200, &json!(manifest)),
            Reply::File(tree) => typed(
                200,
                "application/octet-stream",
                read_all(tree).map_err(|_| out_of_turn())?,
            ),
            _ => return Err(out_of_turn()),
        }))
    }
}

fn read_all(socket: Fd) -> io::Result<Body> {
    let pieces = futures_util::stream::try_unfold(unix_stream(socket)?, async |mut socket| {
        let mut piece = BytesMut::with_capacity(PIECE_BYTES);
        let length = socket.read_buf(&mut piece).await?;
        Ok((length > 0).then(|| (piece.freeze(), socket)))
    });
    Ok(streamed(pieces))
}

impl Cluster {
    async fn get(
        &self,
        node: &Rc<Node>,
        key: &SecretValue,
        path: &[&str],
    ) -> Result<links::Response, Failure> {
        let request = request(key, path, None).map_err(Problem::invalid)?;
        successful(self.reach(node, request).await?).await
    }

    async fn copy_from(
        &self,
        from: Member,
        key: &SecretValue,
        name: &str,
    ) -> Result<Reply, Failure> {
        let node = self.find(&from.node).unwrap_or_else(|| Node::new(from));
        let manifest = read_json(self.get(&node, key, &["manifests", name]).await?).await?;
        self.copy(key, manifest, Some(&node)).await
    }

    /// The server asks for each tree that it lacks, and a copier checks what comes.
    async fn copy(
        &self,
        key: &SecretValue,
        manifest: Manifest,
        from: Option<&Rc<Node>>,
    ) -> Result<Reply, Failure> {
        let busy = |_| Problem::new(503, "the server is too busy to answer");
        let (wanted, for_server) = channel().map_err(busy)?;
        let (wanted, id) = (wanted.into_async().map_err(busy)?, manifest.info.id.clone());
        let fetching = async {
            while let (Ok(WantedTree { digest, to }), Some(node)) = (wanted.receive().await, from) {
                let tree = self.get(node, key, &["trees", &id, &digest]).await?;
                // The copier says what is wrong with a stream that ends early.
                _ = write_all(tree, to).await;
            }
            Ok(())
        };
        let copying = self
            .server
            .call(key, Call::Copy(Box::new(manifest), for_server));
        Ok(tokio::try_join!(copying, fetching)?.0)
    }
}

async fn write_all(mut tree: links::Response, to: Fd) -> io::Result<()> {
    let mut to = unix_stream(to)?;
    while let Some(frame) = tree.frame().await {
        let piece = frame.map_err(io::Error::other)?.into_data();
        to.write_all(&piece.unwrap_or_default()).await?;
    }
    Ok(())
}
