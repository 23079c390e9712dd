//! What the viewer may ask. A parser host may ask nothing.

use cofferdam_ipc::{Blob, Never};
use cofferdam_policy::MAIN;
use cofferdam_protocol::broker::{BrokerRequest, Worker};
use cofferdam_protocol::document::{Form, Hints, MAX_TIME, ParserReply};
use cofferdam_protocol::worker::{Parse, ParserCommand, ViewerCommand, ViewerRequest};

use crate::Broker;
use crate::error::{BrokerError, cause};

impl Broker {
    pub(crate) async fn view(
        &'static self,
        content: Blob,
        hints: Hints,
        form: Form,
    ) -> Result<Blob, BrokerError> {
        let (viewer, _) = self.launch(Worker::Viewer, MAIN).await?;
        let viewing = async {
            viewer
                .send(ViewerCommand {
                    content,
                    hints,
                    form,
                })
                .await?;
            viewer
                .serve(async |request| {
                    match request {
                        ViewerRequest::Parse(parse) => self.parse(MAIN, parse).await,
                        ViewerRequest::Say(text) => self.tell(BrokerRequest::Say(text)),
                        ViewerRequest::Finish(result) => return Some(result),
                    }
                    None
                })
                .await
        };
        Ok(viewing.await.map_err(BrokerError::gone("viewer"))??)
    }

    /// Starts a parser host for one document. If it dies, its asker is told how.
    pub(crate) async fn parse(&'static self, role: &str, Parse { format, reply_to }: Parse) {
        let parsing = async {
            let reply_to = reply_to.try_clone().map_err(cause)?;
            let (mut host, _) = self
                .launch::<_, Never>(Worker::Parser { format }, role)
                .await?;
            host.limit_time(Some(MAX_TIME));
            let Err(gone) = async {
                host.send(ParserCommand { reply_to })
                    .await
                    .and(host.next().await)
            }
            .await;
            if gone.ending().code() == 0 {
                Ok(())
            } else {
                Err(BrokerError::gone("parser")(gone))
            }
        };
        if let Err(why) = parsing.await {
            _ = reply_to.offer(&ParserReply::Unreadable(why.to_string()));
        }
    }
}
