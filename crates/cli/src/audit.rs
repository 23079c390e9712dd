//! `cofferdam audit`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use cofferdam_broker::audit::{VERSION, hash, sealed};
use cofferdam_protocol::text::one_line;
use serde_json::Value;

use crate::arguments::Audit;
use crate::{Exit, cannot, print};

/// Far above what the broker writes.
const MOST_LINE_BYTES: u64 = 1 << 20;

pub struct Record {
    pub fields: Value,
    line: Vec<u8>,
    number: usize,
}

impl Record {
    pub fn text(&self, key: &str) -> &str {
        self.fields[key].as_str().unwrap_or_default()
    }
}

pub fn main(command: Audit) -> Exit {
    match command {
        Audit::Show { json, file } => {
            let mut start = 0;
            read(&choose(file)?, |record| {
                let time = record.fields["time"].as_u64().unwrap_or_default();
                if record.text("event") == "began" {
                    start = time;
                }
                let line = if json {
                    record.fields.to_string()
                } else {
                    format!("{:9.3}  {}", time.saturating_sub(start) as f64 / 1000.0, tell(&record))
                };
                print(format!("{}\n", if json { escape_controls(&line) } else { one_line(&line).into() }))
                    .map(drop)
            })?;
            Ok(0)
        }
        Audit::Verify { head, file } => verify(&choose(file)?, &head),
    }
}

/// JSON lets C1 and direction controls through, and terminals obey them.
pub fn escape_controls(json: &str) -> String {
    let escape = |character: char| match one_line(character.encode_utf8(&mut [0; 4])).starts_with(character) {
        true => character.to_string(),
        false => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    json.chars().map(escape).collect()
}

/// `file`, or the log of the newest run.
pub fn choose(file: Option<PathBuf>) -> Result<PathBuf, String> {
    if let Some(file) = file {
        return Ok(file);
    }
    let logs = fs::read_dir(crate::surroundings()?.state.join("audit")).into_iter().flatten().flatten();
    logs.map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|kind| kind == "jsonl"))
        .max()
        .ok_or("no run has left an audit log yet".into())
}

pub fn read(path: &Path, mut each: impl FnMut(Record) -> Result<(), String>) -> Result<(), String> {
    let failed = cannot(format!("read {}", path.display()));
    let mut file = BufReader::new(File::open(path).map_err(&failed)?);
    let mut damage = Ok(());
    for number in 1.. {
        let mut line = Vec::new();
        if file.by_ref().take(MOST_LINE_BYTES).read_until(b'\n', &mut line).map_err(&failed)? == 0 {
            break;
        }
        let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&line).trim_ascii().to_vec();
        let fields: Value = serde_json::from_slice(&line).unwrap_or_default();
        match fields["version"].as_u64() {
            _ if line.is_empty() => {}
            Some(VERSION) => each(Record { fields, line, number })?,
            Some(other) => {
                return Err(format!(
                    "{}:{number}: this record has version {other}; upgrade Cofferdam",
                    path.display()
                ));
            }
            // What follows a damaged line is still worth reading.
            None => {
                damage = damage.and(Err(format!(
                    "{}:{number}: this is not an audit record, or it was cut",
                    path.display()
                )))
            }
        }
    }
    damage
}

fn tell(record: &Record) -> String {
    let (text, role) = (|key| record.text(key), record.text("role"));
    let because = |key| if text(key).is_empty() { String::new() } else { format!(": {}", text(key)) };
    let what = match text("event") {
        "began" if record.fields["degraded"].as_array().is_some_and(|lost| !lost.is_empty()) => {
            format!("{} (degraded)", text("description"))
        }
        "began" => text("description").into(),
        "launched" | "expelled" => {
            format!("{} {}{}", text("kind"), record.fields["worker"], because("offence"))
        }
        "allowed" => format!("{} ({})", text("action"), text("rule")),
        "denied" => format!("{}{}", text("action"), because("reason")),
        "returned" => {
            let labels = ["untrusted", "private"].into_iter().filter(|label| record.fields[label] == true);
            let result = record.fields["bytes"]
                .as_u64()
                .map_or(format!("an error{}", because("error")), |bytes| format!("{bytes} bytes"));
            labels.fold(result, |result, label| format!("{result}, {label}"))
        }
        "held" => format!("{}{}", text("action"), because("reason")),
        "reviewed" => format!("{}{}", text("action"), because("answer")),
        "tainted" => format!("by {}", text("source")),
        "marked" => text("path").into(),
        "reached" => text("limit").into(),
        _ => text("outcome").into(),
    };
    format!("{:9} {role:14} {what}", text("event"))
}

/// Runs that share a file may have their records interleaved, so each unfinished chain is followed.
fn verify(path: &Path, wanted: &[String]) -> Exit {
    let (mut open, mut heads, mut count) = (HashMap::new(), Vec::new(), 0);
    read(path, |record| {
        let expected = if record.text("event") == "began" && record.text("previous").is_empty() {
            Some(0)
        } else {
            open.remove(record.text("previous"))
        };
        let is_last = record.text("event") == "finished";
        let start = &record.line[..record.line.len().saturating_sub(sealed(b"").len())];
        let is_intact = !is_last || sealed(start) == record.line;
        let Some(sequence) = expected.filter(|expected| is_intact && record.fields["sequence"] == *expected)
        else {
            return Err(format!(
                "{}:{}: the chain is broken: this record or the one before it was changed, moved or removed",
                path.display(),
                record.number
            ));
        };
        match is_last {
            true => heads.push(hash(&record.line)),
            false => _ = open.insert(hash(&record.line), sequence + 1u64),
        }
        count += 1;
        Ok(())
    })?;
    let path = path.display();
    let is_found = |wanted: &&String| heads.iter().any(|head| head.eq_ignore_ascii_case(wanted.trim()));
    if count == 0 {
        Err(format!("{path} has no records"))
    } else if !open.is_empty() {
        Err(format!("{path}: a run has no last record: it was killed or is still going, or the log was cut"))
    } else if let Some(head) = wanted.iter().find(|head| !is_found(head)) {
        Err(format!("{path}: no run ends with the head {head}; the log was rewritten, or is another one"))
    } else {
        let heads: String = heads.iter().map(|head| format!("head {head}\n")).collect();
        print(format!("{path}: {count} records, and the chain is whole\n{heads}"))
    }
}
