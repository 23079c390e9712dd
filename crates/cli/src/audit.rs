//! `cofferdam audit`.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use cofferdam_audit::{Fault, Record, Whole};
use cofferdam_files::paths_in;
use cofferdam_protocol::text::one_line;
use cofferdam_state::HostEnv;
use cofferdam_state::runs::RunRecord;

use crate::arguments::Audit;
use crate::json::escape_controls;
use crate::{Exit, Failure, cannot, places, print};

pub fn main(command: Audit) -> Exit {
    match command {
        Audit::Show { json, file } => {
            let mut start = 0;
            let (log, run) = choose(file)?;
            read(&log, run.as_deref(), |record| {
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
        Audit::Verify { head, file } => verify(&choose(file)?.0, &head),
    }
}

/// The log that is named, or that of the run that is named, or of this directory's newest, or of any
/// newest. With it comes the id of the run, if one is meant.
pub fn choose(file: Option<PathBuf>) -> Result<(PathBuf, Option<String>), Failure> {
    let of = |run: RunRecord| Some((run.audit?.0, Some(run.id))).filter(|(log, _)| log.exists());
    if let Some(file) = file {
        let host_env = HostEnv::discover().ok().filter(|_| !file.exists());
        let run = host_env.and_then(|host_env| places::run(Some(file.to_str()?), &host_env).ok());
        return Ok(run.and_then(of).unwrap_or((file, None)));
    }
    let host_env = HostEnv::discover()?;
    if let Some(newest) = places::here(RunRecord::all(&host_env.state), &host_env)
        .into_iter()
        .find_map(of)
    {
        return Ok(newest);
    }
    paths_in(host_env.state.join("audit"))
        .filter(|path| path.extension().is_some_and(|kind| kind == "jsonl"))
        .max()
        .map(|log| (log, None))
        .ok_or("no run has left an audit log yet".into())
}

/// Shows `each` the records of `run`, or all. Runs may share a log, so its chain is followed.
pub fn read(
    path: &Path,
    run: Option<&str>,
    mut each: impl FnMut(Record) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut last = None;
    for record in cofferdam_audit::records(open(path)?) {
        let record = record.map_err(|fault| explain(path, fault))?;
        if run.is_none_or(|id| {
            record.text("run") == id || last.as_deref() == Some(record.text("previous"))
        }) {
            last = run.map(|_| record.hash());
            each(record)?;
        }
    }
    Ok(())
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
    let session = record.fields["session"].as_str();
    format!(
        "{:9} {:14} {}{}",
        record.text("event"),
        record.text("role"),
        session.map(|name| format!("[{name}] ")).unwrap_or_default(),
        describe(record)
    )
}

/// What happened, without the event's name and the role.
pub fn describe(record: &Record) -> String {
    let text = |key| record.text(key);
    let because = |key| {
        if text(key).is_empty() {
            String::new()
        } else {
            format!(": {}", text(key))
        }
    };
    match text("event") {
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
        "allowed" => match record.fields["allowance"].as_u64() {
            Some(number) => format!("{} ({}, allowance {number})", text("action"), text("rule")),
            None => format!("{} ({})", text("action"), text("rule")),
        },
        "denied" => format!("{}{}", text("action"), because("reason")),
        "returned" => {
            let labels = ["untrusted", "private", "confidential"]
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
        "intended" => format!("{}: {}", record.fields["allowance"], text("text")),
        "widened" => text("action").into(),
        "marked" => text("path").into(),
        "reached" => text("limit").into(),
        "warned" | "requested" => text("text").into(),
        _ => text("outcome").into(),
    }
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
