//! Finding the other nodes, and noticing which of them answer.
//!
//! Each node greets every other in rounds, and so learns its load. In each round it also asks one
//! node behind `--join` for all that that one knows. No node is special, and nothing is stored.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use cofferdam_protocol::cluster::{Load, Member, NodeRequest};
use cofferdam_protocol::service::{Fault, Reply};
use cofferdam_web::whole;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::links::{ANSWER_TIMEOUT, Request, Response, read_json};
use super::{Cluster, Node, PREFIX};
use crate::{Failure, out_of_turn};

const MIN_ROUND: Duration = Duration::from_secs(1);
/// So that a node sends no more than 50 greetings in a second.
const ROUND_PER_NODE: Duration = Duration::from_millis(20);
/// After so long a silence, requests that wait for a node fail. One that is stopping is silent for
/// 20 seconds, while it finishes its requests.
const LOST_AFTER: Duration = Duration::from_secs(22);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);
const MAX_NODES: usize = 1024;
/// A load balancer may lead back to this node, or to one that has not started.
const FIRST_JOINS: usize = 8;
/// What the log calls whichever node is behind `--join`.
const JOINED: &str = "--join";

/// The request, and also its answer.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    member: Member,
    load: Load,
    /// In a request, an empty list asks for them.
    others: Option<Vec<Member>>,
}

fn unanswered(failure: Failure) -> io::Error {
    io::Error::other(failure.problem.message)
}

impl Cluster {
    /// Returns once this node knows the others, or has tried.
    pub async fn join(&self) {
        let joining = async {
            for _ in 0..FIRST_JOINS {
                // The later rounds report a failure.
                _ = self.ask_for_members().await;
                if self.nodes.borrow().len() > 1 {
                    break;
                }
            }
        };
        _ = timeout(ANSWER_TIMEOUT, joining).await;
        self.greet_all().await;
    }

    /// Never returns.
    pub async fn keep_in_touch(&self) {
        let mut last_failure = None;
        loop {
            let count = self.nodes.borrow().len();
            sleep(MIN_ROUND.max(ROUND_PER_NODE * count as u32)).await;
            let (joined, ()) = tokio::join!(self.ask_for_members(), self.greet_all());
            // Among many nodes, it is usual that one is restarting.
            let failure = joined.err().filter(|_| count == 1).map(|error| {
                format!("cannot join at what should be another node's --node address: {error}")
            });
            if let Some(why) = failure.clone().filter(|_| failure != last_failure) {
                self.note(JOINED, Err(why)).await;
            }
            last_failure = failure;
        }
    }

    async fn ask_for_members(&self) -> io::Result<()> {
        let asking = async {
            let request = self.greeting(Some(Vec::new())).await?;
            let response = self.connect(None).await?.send_request(request).await;
            self.hear_answer(response.map_err(io::Error::other)?).await
        };
        timeout(ANSWER_TIMEOUT, asking).await?
    }

    async fn greet_all(&self) {
        join_all(self.all().iter().map(|node| self.greet(node))).await;
    }

    async fn greet(&self, node: &Rc<Node>) {
        let greeting = async {
            let response = self.send(node, self.greeting(None).await?).await?;
            self.hear_answer(response).await
        };
        let greeted = async { timeout(ANSWER_TIMEOUT, greeting).await? };
        let Err(error) = greeted.await else { return };
        self.mark_down(node, &error).await;
        let silence = node.heard.get().elapsed();
        if silence > LOST_AFTER {
            node.lost.notify_waiters();
        }
        if silence > FORGOTTEN_AFTER && node.member != self.own {
            self.nodes
                .borrow_mut()
                .retain(|_, each| !Rc::ptr_eq(each, node));
        }
    }

    /// It is left out of lists and gets no new sandbox, until it answers a greeting.
    pub(super) async fn mark_down(&self, node: &Node, why: &io::Error) {
        if node.load.take().is_some() {
            self.note(node.name(), Err(why.to_string())).await;
        }
    }

    async fn note(&self, node: &str, answers: Result<(), String>) {
        // It is only for the log.
        _ = self.ask(NodeRequest::Note(node.into(), answers)).await;
    }

    pub async fn own_load(&self) -> Result<Load, Failure> {
        match self.ask(NodeRequest::Load).await? {
            Reply::Load(load) => Ok(load),
            _ => Err(out_of_turn()),
        }
    }

    async fn own_greeting(&self, others: Option<Vec<Member>>) -> Result<Greeting, Failure> {
        Ok(Greeting {
            member: self.own.clone(),
            load: self.own_load().await?,
            others,
        })
    }

    async fn greeting(&self, others: Option<Vec<Member>>) -> io::Result<Request> {
        let greeting = self.own_greeting(others).await.map_err(unanswered)?;
        let request = hyper::Request::post(format!("/{PREFIX}/greetings"));
        request
            .body(whole(json!(greeting).to_string()))
            .map_err(io::Error::other)
    }

    pub(super) async fn answer_greeting(&self, greeting: Greeting) -> Result<Greeting, Failure> {
        self.refuse_namesake(&greeting.member).await?;
        let wants_others = greeting.others.is_some();
        self.hear(greeting).await;
        let answering = self.all().into_iter().filter(|node| node.is_up());
        self.own_greeting(wants_others.then(|| answering.map(|node| node.member.clone()).collect()))
            .await
    }

    /// A node may start again at another address, but two cannot answer to one name.
    async fn refuse_namesake(&self, member: &Member) -> Result<(), Failure> {
        let known = self.find(&member.node);
        let Some(known) = known.filter(|known| known.member != *member && known.is_up()) else {
            return Ok(());
        };
        self.greet(&known).await;
        if !known.is_up() {
            return Ok(());
        }
        let why = format!(
            "another node is called {} too. Was this one's state directory copied? Start it with a new one",
            member.node
        );
        Err(Fault::Conflict.because(why).into())
    }

    async fn hear_answer(&self, response: Response) -> io::Result<()> {
        self.hear(read_json(response).await.map_err(unanswered)?)
            .await;
        Ok(())
    }

    async fn hear(
        &self,
        Greeting {
            member,
            load,
            others,
        }: Greeting,
    ) {
        for other in others.into_iter().flatten() {
            // What this node has seen for itself counts for more.
            if !self.find(&other.node).is_some_and(|known| known.is_up()) {
                self.learn_of(other);
            }
        }
        let Some(node) = self.learn_of(member) else {
            return;
        };
        node.heard.set(Instant::now());
        if node.load.replace(Some(load)).is_none() && node.member != self.own {
            self.note(node.name(), Ok(())).await;
        }
    }

    /// Nothing, if there are too many nodes, or if another has this one's name.
    pub(super) fn learn_of(&self, member: Member) -> Option<Rc<Node>> {
        let mut nodes = self.nodes.borrow_mut();
        match nodes.get(&member.node) {
            Some(known) if known.member == member => return Some(known.clone()),
            Some(known) if known.member == self.own => return None,
            // It has started again elsewhere.
            Some(known) => known.lost.notify_waiters(),
            None if nodes.len() == MAX_NODES => return None,
            None => {}
        }
        let node = Node::new(member);
        nodes.insert(node.name().into(), node.clone());
        Some(node)
    }
}
