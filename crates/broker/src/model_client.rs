//! What a model client may ask.

use crate::Broker;
use crate::activity::Turns;
use crate::error::{BrokerError, cause};
use cofferdam_flow::{PreApproved, Taint, UnknownSourceRule};
use cofferdam_ipc::Channel;
use cofferdam_policy::MODEL;
use cofferdam_protocol::broker::Worker;
use cofferdam_protocol::model::{ModelReply, Turn};
use cofferdam_protocol::worker::{ModelCommand, ModelRequest};

impl Broker {
    /// Starts a model client, for the agent or for a reader.
    pub(crate) async fn converse(&'static self, reply_to: Channel<ModelReply, Turn>) {
        let client = async {
            let model = self.policy().model.clone().ok_or(BrokerError::NoModel)?;
            let reply_to = reply_to.try_clone().map_err(cause)?;
            let actor = self.enter(
                MODEL,
                Taint::default(),
                UnknownSourceRule::Lenient,
                PreApproved::All,
            );
            let (client, _) = self.launch(Worker::Model, MODEL).await?;
            let serving = async {
                client.send(ModelCommand { model, reply_to }).await?;
                let turns = Turns::new(self);
                let answer = async |request| {
                    match request {
                        ModelRequest::Http(exchange) => self.carry(*actor, exchange).await,
                        ModelRequest::Began => turns.begin(),
                        ModelRequest::Ended {
                            usage,
                            has_failed,
                            reply_to,
                        } => {
                            turns.end(usage, has_failed);
                            _ = reply_to.offer(&());
                        }
                    }
                    None::<()>
                };
                client.serve(answer).await
            };
            serving.await.map_err(BrokerError::gone("model client"))
        };
        if let Err(why) = client.await {
            _ = reply_to.offer(&ModelReply::Failed(why.to_string()));
        }
    }
}
