//! Reading a tool's result while it is still being made.

use std::marker::PhantomData;

use cofferdam_ipc::{AsyncChannel, Never};
use cofferdam_protocol::worker::{Item, ToolReply};
use cofferdam_worker::Result;
use serde::de::DeserializeOwned;

use super::sealed::opened;
use crate::Untrusted;

/// What a tool [emits](crate::ToolContext::emit), in order. Dropping this ends its worker.
pub struct Stream<T> {
    pub(super) items: AsyncChannel<Never, Item>,
    /// The call's last word, until that has been heard.
    pub(super) reply: Option<AsyncChannel<Never, ToolReply>>,
    pub(super) kind: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Stream<T> {
    /// The next item; or once the tool has returned, nothing or its error.
    pub async fn next(&mut self) -> Result<Option<Untrusted<T>>> {
        if let Ok(Item(json)) = self.items.receive().await {
            return Ok(Some(Untrusted::new(serde_json::from_slice(
                &json.to_vec()?,
            )?)));
        }
        if let Some(reply) = &self.reply {
            let reply = reply.receive().await?;
            self.reply = None;
            opened(reply)?;
        }
        Ok(None)
    }
}
