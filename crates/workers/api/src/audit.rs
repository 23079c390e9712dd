//! A sandbox's audit log, and the denials in it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use cofferdam_web::Response;
use serde_json::{Value, json};

/// Denials are looked for in so much of the log's end.
const SEARCHED_BYTES: u64 = 4 << 20;

pub fn whole(log: File) -> Response {
    cofferdam_web::typed(200, "application/x-ndjson", cofferdam_web::read_from(log))
}

/// The oldest is first.
pub fn denials(log: &File) -> io::Result<Response> {
    // The standard library would use a call that this process may not make.
    let length = rustix::fs::fstat(log)?.st_size as u64;
    let mut end = vec![0; length.min(SEARCHED_BYTES) as usize];
    log.read_exact_at(&mut end, length.saturating_sub(SEARCHED_BYTES))?;
    let records = end
        .split(|byte| *byte == b'\n')
        .flat_map(serde_json::from_slice::<Value>);
    let denials = records.filter(|record| record["event"] == "denied").map(|record| {
        let time = cofferdam_web::timestamp(record["time"].as_u64().unwrap_or_default());
        json!({ "timestamp": time, "action": record["action"], "reason": record["reason"], "grant": record["grant"] })
    });
    Ok(cofferdam_web::json(200, &denials.collect()))
}
