//! The program's own functions, with their types erased.

use std::panic::AssertUnwindSafe;

use cofferdam_worker::{Error, Result};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde_json::Value;

/// A function's result, as JSON.
pub type Json = LocalBoxFuture<'static, Result<Vec<u8>>>;

/// Not every model follows references, so everything is spelled out in place.
pub(crate) fn schema<Arguments: JsonSchema>() -> Value {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings
        .into_generator()
        .into_root_schema_for::<Arguments>()
        .into()
}

/// A worker has no standard error, so a panic's message would otherwise be lost.
pub(crate) async fn catching_panics<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work)
        .catch_unwind()
        .await
        .unwrap_or_else(|panic| {
            let message = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            Err(Error::new(format!(
                "it panicked: {}",
                message.unwrap_or("no message")
            )))
        })
}
