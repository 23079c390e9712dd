//! A run that goes on beside async code.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use cofferdam_worker::{Error, Result};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::Event;

/// While this much is unread, further events are dropped. Reviews never are.
const MAX_UNREAD_BYTES: usize = 64 << 20;

/// An event, and its share of that room.
type Queued = (Event, Option<OwnedSemaphorePermit>);

/// A run that has [started](crate::Launcher::start). Await it for the agent's answer. Dropping it
/// cancels the run, and ends every worker.
///
/// ```no_run
/// # use cofferdam::{Event, Launcher, Result, Verdict};
/// async fn answer(launcher: Launcher, question: &str) -> Result<String> {
///     let mut run = launcher.task(question).start();
///     while let Some(event) = run.next_event().await {
///         match event {
///             Event::Text(text) => print!("{}", text.escape_debug()),
///             Event::Review(review) => _ = review.deny("ask a colleague to send it"),
///             _ => {}
///         }
///     }
///     run.await
/// }
/// ```
#[must_use = "dropping a run cancels it"]
pub struct Run<Answer> {
    events: mpsc::UnboundedReceiver<Queued>,
    answer: oneshot::Receiver<Result<Vec<u8>>>,
    cancel: Arc<Notify>,
    kind: PhantomData<fn() -> Answer>,
}

/// The supervisor's end of a [`Run`]'s events.
#[derive(Clone)]
pub(crate) struct EventSender {
    events: mpsc::UnboundedSender<Queued>,
    room: Arc<Semaphore>,
}

impl EventSender {
    /// `size` is about how many bytes it holds.
    pub fn send(&self, event: Event, size: usize) {
        let size = u32::try_from(size + size_of::<Queued>()).unwrap_or(u32::MAX);
        let room = self.room.clone().try_acquire_many_owned(size).ok();
        if room.is_some() || matches!(event, Event::Review(_)) {
            // It fails only if the run has been dropped.
            _ = self.events.send((event, room));
        }
    }
}

impl<Answer> Run<Answer> {
    /// Does `supervise` on a thread of its own. It returns the answer as JSON.
    pub(crate) fn spawn(
        supervise: impl FnOnce(EventSender, Arc<Notify>) -> Result<Vec<u8>> + Send + 'static,
    ) -> Self {
        let ((sender, events), (finish, answer)) = (mpsc::unbounded_channel(), oneshot::channel());
        let sender = EventSender {
            events: sender,
            room: Arc::new(Semaphore::new(MAX_UNREAD_BYTES)),
        };
        let cancel = Arc::new(Notify::new());
        let cancelled = cancel.clone();
        // If there can be no thread, the answer's channel closes.
        _ = std::thread::Builder::new()
            .name("cofferdam".into())
            .spawn(move || finish.send(supervise(sender, cancelled)).is_ok());
        Self {
            events,
            answer,
            cancel,
            kind: PhantomData,
        }
    }

    /// The next event, or nothing once the run is over. It is safe to cancel.
    pub async fn next_event(&mut self) -> Option<Event> {
        Some(self.events.recv().await?.0)
    }
}

/// Events that are still unread are dropped. A review among them waits for `cofferdam review`.
impl<Answer: DeserializeOwned> Future for Run<Answer> {
    type Output = Result<Answer>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result<Answer>> {
        Pin::new(&mut self.answer).poll(cx).map(|answer| {
            let json = answer.map_err(|_| Error::new("the supervisor's thread has failed"))??;
            Ok(serde_json::from_slice(&json)?)
        })
    }
}

impl<Answer> Drop for Run<Answer> {
    fn drop(&mut self) {
        self.cancel.notify_one();
    }
}
