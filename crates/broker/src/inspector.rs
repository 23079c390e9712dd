//! The inspector, which reads JSON for the broker. It starts when it is first needed.

use std::time::Duration;

use cofferdam_ipc::{Message, Never, channel};
use cofferdam_protocol::broker::Worker;
use cofferdam_protocol::inspector::{Inspected, InspectorCommand};
use cofferdam_protocol::worker::Answer;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::Broker;
use crate::error::{BrokerError, cause};
use crate::worker::WorkerHandle;

const INSPECTOR_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Inspector(Mutex<Option<WorkerHandle<InspectorCommand, Never>>>);

impl Broker {
    pub(crate) async fn inspect<T>(
        &'static self,
        command: impl FnOnce(Answer<Inspected<T>>) -> InspectorCommand,
    ) -> Result<T, BrokerError>
    where
        Inspected<T>: Message,
    {
        // It is put back only if it answers, so one that is stuck costs one call.
        let mut persistent = self.inspector.0.lock().await;
        let inspector = match persistent.take() {
            Some(inspector) => inspector,
            None => self.launch(Worker::Inspector, "").await?.0,
        };
        let (answer, reply_to) = channel().map_err(cause)?;
        inspector
            .send(command(reply_to))
            .await
            .map_err(BrokerError::gone("inspector"))?;
        let Ok(Ok(Inspected(found))) = timeout(
            INSPECTOR_TIMEOUT,
            answer.into_async().map_err(cause)?.receive(),
        )
        .await
        else {
            return Err(BrokerError::NoAnswer("inspector"));
        };
        *persistent = Some(inspector);
        Ok(found?)
    }
}
