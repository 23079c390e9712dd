//! The server's log: one JSON object to a line, on standard error.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use cofferdam_protocol::text::{one_line, shortened};
use cofferdam_state::runs::now;
use serde_json::{Value, json};

/// Beyond this many unwritten lines, further ones are only counted, so that no reader can stall the server.
const MAX_WAITING: usize = 10_000;
const MAX_TEXT_BYTES: usize = 2000;

pub struct Log {
    lines: RefCell<Option<SyncSender<String>>>,
    /// Closes once all are written.
    written: Receiver<()>,
    pub dropped: Cell<u64>,
}

impl Log {
    pub fn start() -> Self {
        let ((lines, waiting), (writing, written)) =
            (mpsc::sync_channel::<String>(MAX_WAITING), mpsc::channel());
        std::thread::spawn(move || {
            // There is nowhere to report that this fails.
            waiting
                .iter()
                .for_each(|line| _ = io::stderr().write_all(line.as_bytes()));
            drop(writing);
        });
        Self {
            lines: RefCell::new(Some(lines)),
            written,
            dropped: Cell::new(0),
        }
    }

    pub fn info(&self, event: &str, fields: Value) {
        self.write("info", event, fields);
    }

    pub fn warn(&self, event: &str, fields: Value) {
        self.write("warning", event, fields);
    }

    fn write(&self, level: &str, event: &str, mut fields: Value) {
        for value in fields
            .as_object_mut()
            .into_iter()
            .flat_map(|fields| fields.values_mut())
        {
            // A client may have chosen it, and a terminal may show it.
            if let Value::String(text) = value {
                *text = one_line(&shortened(text, MAX_TEXT_BYTES)).into();
            }
        }
        (fields["time"], fields["level"], fields["event"]) =
            (json!(now()), json!(level), json!(event));
        let lines = self.lines.borrow();
        if lines
            .as_ref()
            .is_none_or(|lines| lines.try_send(format!("{fields}\n")).is_err())
        {
            self.dropped.update(|count| count + 1);
        }
    }

    /// Gives the last lines a moment to be written.
    pub fn finish(&self) {
        self.lines.take();
        _ = self.written.recv_timeout(Duration::from_secs(1));
    }
}
