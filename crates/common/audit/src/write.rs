//! The audit log: one JSON object to a line, each holding the hash of the line before it.

use std::fs::File;
use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

pub use cofferdam_files::digest as hash;
use cofferdam_flow::Mark;
use cofferdam_protocol::broker::ChainEnd;
use cofferdam_protocol::event::{Event, Identity};
use cofferdam_protocol::text::shortened;
use serde_json::{Value, json};

/// The version of the format that `docs/reference/audit.md` describes.
pub const VERSION: u64 = 1;

/// A run that would write more than this is stopped, so that no worker can fill the disk by asking.
const MAX_BYTES: u64 = 4 << 30;

/// Text that a worker chose is cut to this many bytes.
const MAX_TEXT: usize = 8 << 10;

/// One run's chain, as it is written.
pub struct Audit {
    file: File,
    end: ChainEnd,
}

/// No record follows a run's last, so it ends with the hash of its own `start`.
pub fn sealed(start: &[u8]) -> Vec<u8> {
    [start, format!(r#","seal":"{}"}}"#, hash(start)).as_bytes()].concat()
}

impl Audit {
    /// Starts a chain at the end of `file`.
    pub fn new(file: File) -> Self {
        Self::resume(file, ChainEnd::default())
    }

    /// Goes on with a chain that another process began.
    pub fn resume(file: File, end: ChainEnd) -> Self {
        Self { file, end }
    }

    /// What another process needs in order to go on with it.
    pub fn end(&self) -> ChainEnd {
        self.end.clone()
    }

    /// Writes one record.
    pub fn append(&mut self, event: &Event) -> io::Result<()> {
        self.append_in(None, event)
    }

    /// The same, in a run that may have several sessions.
    pub fn append_in(&mut self, session: Option<&str>, event: &Event) -> io::Result<()> {
        let mut record = fields(event);
        if let Some(session) = session {
            record["session"] = session.into();
        }
        record["version"] = VERSION.into();
        record["sequence"] = self.end.sequence.into();
        record["time"] = (SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_millis() as u64)
            .into();
        record["previous"] = self.end.previous.as_str().into();

        let mut line = serde_json::to_vec(&record)?;
        if let Event::Finished { .. } = event {
            line = sealed(&line[..line.len() - 1]);
        }
        self.end.previous = hash(&line);
        self.end.sequence += 1;
        line.push(b'\n');
        self.end.written += line.len() as u64;
        if self.end.written > MAX_BYTES {
            return Err(io::Error::other("it has reached its limit of 4 GiB"));
        }
        self.file.write_all(&line)
    }
}

/// Spelled out, so that no change to a Rust type changes what users have stored.
fn fields(event: &Event) -> Value {
    let cut = |text: &str| shortened(text, MAX_TEXT).to_string();
    let about = |event: &str, Identity { number, kind, role }: &Identity| json!({ "event": event, "worker": number, "kind": kind, "role": role });
    match event {
        Event::Began {
            run,
            description,
            degraded,
        } => {
            json!({ "event": "began", "run": run, "description": cut(description), "degraded": degraded })
        }
        Event::Launched(worker) => about("launched", worker),
        Event::Allowed {
            role,
            action,
            rule,
            allowance,
        } => {
            let mut record =
                json!({ "event": "allowed", "role": role, "action": cut(action), "rule": rule });
            if let Some(number) = allowance {
                record["allowance"] = (*number).into();
            }
            record
        }
        Event::Intended {
            number,
            allowance,
            left,
        } => {
            json!({ "event": "intended", "allowance": number, "text": cut(allowance), "left": left })
        }
        Event::Denied(denial) => json!({
            "event": "denied",
            "role": denial.role,
            "action": cut(&denial.action),
            "reason": denial.reason.as_deref().map(cut),
            "expected": denial.is_expected,
            "grant": denial.grant.as_ref().map(|(key, value)| json!({ "role": denial.table(), "key": key, "value": cut(value) })),
        }),
        Event::Held {
            role,
            action,
            why,
            digest,
        } => {
            json!({ "event": "held", "role": role, "action": cut(action), "reason": why, "digest": digest })
        }
        Event::Reviewed {
            role,
            action,
            answer,
        } => {
            json!({ "event": "reviewed", "role": role, "action": cut(action), "answer": answer })
        }
        Event::Tainted { role, source } => {
            json!({ "event": "tainted", "role": role, "source": cut(source) })
        }
        Event::Requested { task } => json!({ "event": "requested", "text": cut(task) }),
        Event::Widened { grant } => json!({ "event": "widened", "action": cut(grant) }),
        Event::Marked(Mark { path, taint }) => json!({
            "event": "marked",
            "path": path.to_string(),
            "untrusted": taint.untrusted.is_some(),
            "private": taint.private.is_some(),
            "confidential": taint.confidential.is_some(),
        }),
        Event::Returned {
            tool,
            label,
            result,
        } => json!({
            "event": "returned",
            "role": tool,
            "untrusted": label.untrusted,
            "private": label.private,
            "confidential": label.confidential,
            "bytes": result.as_ref().ok(),
            "error": result.as_ref().err().map(|error| cut(&error.to_string())),
        }),
        Event::Reached { role, limit } => {
            json!({ "event": "reached", "role": role, "limit": limit.to_string() })
        }
        Event::Expelled { worker, offence } => {
            let mut record = about("expelled", worker);
            record["offence"] = cut(offence).into();
            record
        }
        Event::Warned(warning) => json!({ "event": "warned", "text": cut(&warning.to_string()) }),
        Event::Finished { outcome } => json!({ "event": "finished", "outcome": cut(outcome) }),
    }
}
