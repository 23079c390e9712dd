//! Speaking the SDKs' protocol for their sessions. Each session is an agent as far as the broker
//! knows, so the client gets an agent's rights and no more, whatever it sends.
//!
//! For an application, this is a worker. A confined program runs it inside its own worker, and gains
//! nothing by replacing it.

mod events;
mod session;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use cofferdam_ipc::{AsyncChannel, Channel, Never, channel};
use cofferdam_policy::intent::Allowance;
use cofferdam_protocol::command::{CallerReply, CallerRequest};
use cofferdam_protocol::conversation::{Attachment, ClientRequest, Opening};
use cofferdam_protocol::inside::CALL_SOCKET;
use cofferdam_protocol::review::Reply;
use cofferdam_protocol::worker::Done;
use cofferdam_sdk::lines::{self, Replier, result};
use cofferdam_sdk::session::{Answer, Open, Opened, Request, Verdict};
use cofferdam_sdk::start::{Service, Start};
use cofferdam_sdk::{Failure, as_toml};
use cofferdam_worker::Error;
use serde_json::{Map, Value};

use self::events::EventQueue;
use self::session::Session;
use crate::{AgentContext, Functions};

/// The reviews that the client has been sent and has not answered, by their ids.
type Reviews = RefCell<HashMap<String, Channel<Reply, Never>>>;

struct Client {
    /// A confined program has none, and asks on its socket for command roles instead.
    broker: Option<AsyncChannel<ClientRequest, Never>>,
    sessions: RefCell<HashMap<u64, Rc<Session>>>,
    opened: Cell<u64>,
    reviews: Reviews,
}

/// The whole life of the worker that speaks to an application. The supervisor has read its `start`.
pub(crate) async fn serve_application(
    broker: OwnedFd,
    input: OwnedFd,
    output: OwnedFd,
) -> io::Result<()> {
    serve(
        Some(Channel::from(broker).into_async()?),
        input.into(),
        output.into(),
    )
    .await
}

/// The whole life of the process that a confined program's SDK starts.
pub async fn serve_confined() -> io::Result<()> {
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let failure = match Start::read(&mut io::stdin().lock()) {
        Ok(start) if start.service == Service::Broker => return serve(None, input, output).await,
        Ok(_) => Failure::invalid("a confined program can only open sessions"),
        Err(failure) => failure,
    };
    output.write_all(lines::connection_line(Err::<(), _>(failure)).as_bytes())
}

async fn serve(
    broker: Option<AsyncChannel<ClientRequest, Never>>,
    input: File,
    output: File,
) -> io::Result<()> {
    let is_confined = broker.is_none();
    let client = Client {
        broker,
        sessions: RefCell::default(),
        opened: Cell::default(),
        reviews: Reviews::default(),
    };
    let answer = async move |request, replier: &Replier| client.answer(request, replier).await;
    lines::serve(input, output, is_confined, answer).await
}

fn failure(error: impl Into<Error>) -> Failure {
    error.into().into_refusal().into()
}

impl Client {
    /// All that the client may ask.
    async fn answer(&self, request: Request, replier: &Replier) -> Result<Value, Failure> {
        let get = |number| {
            let session = self.sessions.borrow().get(&number).cloned();
            session.ok_or_else(|| Failure::invalid("that session is closed"))
        };
        match request {
            Request::Open(open) => result(self.open(open).await?),
            Request::Close(at) => {
                let closed = self.sessions.borrow_mut().remove(&at.session);
                closed.iter().for_each(|session| session.close());
                Ok(Value::Null)
            }
            Request::Tools(at) => result(get(at.session)?.tools().await?),
            Request::Check(check) => result(get(check.session)?.check(check).await?),
            Request::Call(call) => result(
                get(call.session)?
                    .call(call, &self.reviews, replier)
                    .await?,
            ),
            Request::Answer(answer) => result(self.answer_review(answer)?),
            Request::OpenSealed(at) => {
                result(get(at.session)?.open_sealed(at.handle, false).await?)
            }
            Request::OpenTrusted(at) => {
                result(get(at.session)?.open_sealed(at.handle, true).await?)
            }
            Request::ShowSealed(at) => result(get(at.session)?.show(at.handle).await?),
            Request::ReleaseSealed(at) => {
                get(at.session)?.release(at.handle).await;
                Ok(Value::Null)
            }
            Request::Extract(extract) => result(get(extract.session)?.extract(extract).await?),
            Request::Label(at) => result(get(at.session)?.raise(None).await?),
            Request::NoteRead(read) => result(get(read.session)?.raise(Some(read)).await?),
            Request::Events(at) => result(get(at.session)?.events.take(at.wait).await),
            Request::StoreHistory(store) => {
                result(get(store.session)?.store_history(&store.history).await?)
            }
        }
    }

    async fn open(&self, open: Open) -> Result<Opened, Failure> {
        let ((agent, its_end), (events, for_events), (done, reply_to)) =
            (channel()?, channel()?, channel()?);
        let attachment = Box::new(Attachment {
            opening: Opening {
                task: open.request,
                is_untrusted: open.untrusted,
                session: open.name,
                intent: open.intent.map(parse_intent).transpose()?,
            },
            agent: its_end,
            events: for_events,
            reply_to,
        });
        let stub = self.attach(attachment).await?;
        let Ok(Done(done)) = done.into_async()?.receive().await else {
            return Err(match stub.and_then(|stub| stub.receive_now()) {
                Some(Ok(CallerReply::Failed(why))) => Failure::failed(why),
                _ => Failure::failed("the broker did not open the session"),
            });
        };
        done?;
        let cx = AgentContext::begin(agent.into(), &Functions::built_in().schemas()).await?;
        if let Some(missing) = open
            .expected_tools
            .iter()
            .find(|name| !cx.tool_names().any(|own| own == *name))
        {
            return Err(Failure::failed(format!(
                "the policy does not give this program the tool {missing:?}\n  \
                 a confined program's roles come only from its policy, which `broker.policy()` writes"
            )));
        }
        let history = cx.history().map(cofferdam_worker::json::parse).transpose();
        let history = history
            .map_err(|why| Failure::failed(format!("cannot read the session's history: {why}")))?;
        let history = session::own_history(history)?;
        self.opened.update(|count| count + 1);
        let session = Session::new(
            cx,
            EventQueue::start(events.into_async()?),
            open.expected_tools,
        );
        self.sessions
            .borrow_mut()
            .insert(self.opened.get(), Rc::new(session));
        Ok(Opened {
            session: self.opened.get(),
            history,
        })
    }

    /// Returns a confined program's connection, on which the broker says if it has no room.
    async fn attach(
        &self,
        attachment: Box<Attachment>,
    ) -> io::Result<Option<AsyncChannel<CallerRequest, CallerReply>>> {
        if let Some(broker) = &self.broker {
            return Ok(broker
                .send(ClientRequest::Attach(attachment))
                .await
                .map(|()| None)?);
        }
        let stub = cofferdam_ipc::connect(CALL_SOCKET)?.into_async()?;
        stub.send(CallerRequest::Attach(attachment)).await?;
        Ok(Some(stub))
    }

    fn answer_review(&self, answer: Answer) -> Result<(), Failure> {
        let over = || Failure::invalid("that review does not wait for this client's answer");
        let reply_to = self
            .reviews
            .borrow_mut()
            .remove(&answer.review)
            .ok_or_else(over)?;
        let reply = match answer.verdict {
            Verdict::Approve => Reply::Approve,
            Verdict::Deny => {
                let brief =
                    |reason: String| cofferdam_protocol::text::shortened(&reason, 2000).into();
                Reply::Deny(answer.reason.map(brief))
            }
            Verdict::Pass => return Ok(()),
        };
        reply_to.offer(&reply).map_err(|_| over())
    }
}

fn parse_intent(allowances: Vec<Map<String, Value>>) -> Result<Vec<Allowance>, Failure> {
    let text = as_toml(Map::from_iter([("allow".into(), allowances.into())]))?;
    Allowance::parse_all("the intent", text.as_bytes()).map_err(Failure::invalid)
}
