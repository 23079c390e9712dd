//! What the puller and the unpacker may ask.

use cofferdam_flow::{PreApproved, Taint, UnknownSourceRule};
use cofferdam_ipc::{Blob, Never};
use cofferdam_policy::{Denial, MAIN};
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::http::Response;
use cofferdam_protocol::image::ImageRequest;
use cofferdam_protocol::refusal::Refusal;

use crate::Broker;
use crate::error::BrokerError;

impl Broker {
    /// Returns the answer of whichever worker is the last.
    pub(crate) async fn get_image(&'static self, pulls: bool) -> Result<Blob, BrokerError> {
        if pulls && let Some(answer) = self.serve_image_worker(Worker::Puller).await? {
            return Ok(answer);
        }
        let answer = self.serve_image_worker(Worker::Unpacker).await?;
        answer.ok_or(BrokerError::NoAnswer("unpacker"))
    }

    /// Nothing, if it has pulled an image that is still to be unpacked.
    async fn serve_image_worker(
        &'static self,
        worker: Worker,
    ) -> Result<Option<Blob>, BrokerError> {
        let (kind, has_network) = (worker.kind(), matches!(worker, Worker::Puller));
        let (worker, _) = self.launch::<Never, ImageRequest>(worker, MAIN).await?;
        let lenient = UnknownSourceRule::Lenient;
        let actor = self.enter(MAIN, Taint::default(), lenient, PreApproved::None);
        let served = worker.serve(async |request| {
            match request {
                ImageRequest::Http(exchange) if has_network => self.carry(*actor, exchange).await,
                ImageRequest::Http(exchange) => {
                    let denial =
                        Denial::new(MAIN, "use the network").because("an unpacker has none");
                    // It fails only if the unpacker has stopped waiting.
                    _ = exchange
                        .reply_to
                        .offer(&Response::NotSent(Refusal::Denied(self.deny(denial))));
                }
                ImageRequest::Progress(text) => self.tell(BrokerRequest::Say(text)),
                ImageRequest::Pulled => return Some(None),
                ImageRequest::Finish(result) => return Some(Some(result)),
            }
            None
        });
        let finished = served.await.map_err(BrokerError::gone(kind))?;
        Ok(finished.transpose()?)
    }
}
