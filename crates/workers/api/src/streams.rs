//! Ending a stream of the Connect protocol properly, when its sandbox is killed or paused.
//!
//! After a stream that only breaks, the SDKs ask whether the sandbox is running, which would wake one
//! that resumes itself.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use cofferdam_web::Body;
use cofferdam_web::envelope::{self, Position};
use hyper::body::Frame;
use serde_json::json;

/// The daemon's stream, with an error as its last message if it breaks between two.
pub(crate) struct Completed {
    /// Nothing, once it has broken.
    body: Option<Body>,
    position: Position,
    sandbox: String,
}

impl Completed {
    pub fn new(body: Body, sandbox: String) -> Self {
        Self {
            body: Some(body),
            position: Position::default(),
            sandbox,
        }
    }

    fn last_message(&self) -> Bytes {
        // The SDKs look for these words.
        let message = format!(
            "the connection to sandbox {} ended before the stream completed",
            self.sandbox
        );
        let error = json!({ "error": { "code": "unavailable", "message": message } });
        envelope::wrap(envelope::END, error.to_string().as_bytes())
    }
}

impl hyper::body::Body for Completed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.body else {
            return Poll::Ready(None);
        };
        Poll::Ready(match ready!(body.as_mut().poll_frame(context)) {
            Some(Ok(frame)) => {
                self.position
                    .pass(frame.data_ref().map_or(&[], |data| data));
                Some(Ok(frame))
            }
            Some(Err(_)) if self.position.is_between_messages() => {
                self.body = None;
                Some(Ok(Frame::data(self.last_message())))
            }
            end => end,
        })
    }
}
