//! `cofferdam audit`.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use cofferdam_audit::{Fault, Record, Whole};
use cofferdam_protocol::text::one_line;
use cofferdam_state::HostEnv;

use crate::arguments::Audit;
use crate::json::escape_controls;
use crate::{Exit, Failure, cannot, print};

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
                    format!(
                        "{:9.3}  {}",
                        time.saturating_sub(start) as f64 / 1000.0,
                        tell(&record)
                    )
                };
                print(format!(
                    "{}\n",
                    if json {
                        escape_controls(&line)
                    } else {
                        one_line(&line).into()
                    }
                ))
                .map(drop)
            })?;
            Ok(0)
        }
        Audit::Verify { head, file } => verify(&choose(file)?, &head),
    }
}

/// `file`, or the log of the newest run.
pub fn choose(file: Option<PathBuf>) -> Result<PathBuf, Failure> {
    if let Some(file) = file {
        return Ok(file);
    }
    let logs = fs::read_dir(HostEnv::discover()?.state.join("audit"))
        .into_iter()
        .flatten()
        .flatten();
    logs.map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|kind| kind == "jsonl"))
        .max()
        .ok_or("no run has left an audit log yet".into())
}

pub fn read(
    path: &Path,
    mut each: impl FnMut(Record) -> Result<(), Failure>,
) -> Result<(), Failure> {
    cofferdam_audit::records(open(path)?)
        .try_for_each(|record| each(record.map_err(|fault| explain(path, fault))?))
}

fn open(path: &Path) -> Result<BufReader<File>, Failure> {
    File::open(path)
        .map(BufReader::new)
        .map_err(|error| explain(path, Fault::Unreadable(error)))
}

fn explain(path: &Path, fault: Fault) -> Failure {
    match (fault.line(), fault) {
        (_, Fault::Unreadable(error)) => cannot(format!("read {}", path.display()))(error),
        (_, Fault::Empty) => format!("{} has no records", path.display()).into(),
        (Some(line), fault) => format!("{}:{line}: {fault}", path.display()).into(),
        (None, fault) => format!("{}: {fault}", path.display()).into(),
    }
}

fn tell(record: &Record) -> String {
    let (text, role) = (|key| record.text(key), record.text("role"));
    let because = |key| {
        if text(key).is_empty() {
            String::new()
        } else {
            format!(": {}", text(key))
        }
    };
    let what = match text("event") {
        "began"
            if record.fields["degraded"]
                .as_array()
                .is_some_and(|lost| !lost.is_empty()) =>
        {
            format!("{} (degraded)", text("description"))
        }
        "began" => text("description").into(),
        "launched" | "expelled" => {
            format!(
                "{} {}{}",
                text("kind"),
                record.fields["worker"],
                because("offence")
            )
        }
        "allowed" => format!("{} ({})", text("action"), text("rule")),
        "denied" => format!("{}{}", text("action"), because("reason")),
        "returned" => {
            let labels = ["untrusted", "private"]
                .into_iter()
                .filter(|label| record.fields[label] == true);
            let result = record.fields["bytes"]
                .as_u64()
                .map_or(format!("an error{}", because("error")), |bytes| {
                    format!("{bytes} bytes")
                });
            labels.fold(result, |result, label| format!("{result}, {label}"))
        }
        "held" => format!("{}{}", text("action"), because("reason")),
        "reviewed" => format!("{}{}", text("action"), because("answer")),
        "tainted" => format!("by {}", text("source")),
        "marked" => text("path").into(),
        "reached" => text("limit").into(),
        "warned" => text("text").into(),
        _ => text("outcome").into(),
    };
    format!("{:9} {role:14} {what}", text("event"))
}

fn verify(path: &Path, wanted: &[String]) -> Exit {
    let Whole { records, heads } =
        cofferdam_audit::verify(open(path)?, wanted).map_err(|fault| explain(path, fault))?;
    let heads: String = heads.iter().map(|head| format!("head {head}\n")).collect();
    print(format!(
        "{}: {records} records, and the chain is whole\n{heads}",
        path.display()
    ))
}
