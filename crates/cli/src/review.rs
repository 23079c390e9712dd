//! `cofferdam review`.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Subcommand;
use cofferdam_files::{is_within, resolve_existing_part};
use cofferdam_protocol::review::ApprovalDuration;
use cofferdam_protocol::text::{one_line, shortened, visible};
use cofferdam_review::link::{ReviewClient, ReviewSocketDir};
use cofferdam_review::render::{self, Room};
use cofferdam_review::{QueueEntry, ReviewRequests, prompt};
use cofferdam_state::approvals::Approvals;
use cofferdam_state::marks::Marks;
use cofferdam_state::{HostEnv, homes};
use serde_json::json;

use crate::json::print_json;
use crate::{Exit, Failure, cannot, places, print, say};

#[derive(Subcommand)]
pub enum Command {
    /// List the actions that wait, and then the approvals that stand
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print all of one held action
    Show { id: String },
    /// Let a held action go ahead
    Approve {
        id: String,
        /// once, run, always, or a time such as 10m, which also ends with the run
        #[arg(long = "for", value_name = "SPAN", default_value = "once")]
        duration: ApprovalDuration,
    },
    /// Refuse a held action
    Deny { id: String },
    /// End an approval
    Revoke { id: String },
    /// List the places that untrusted workers could write
    Marks,
    /// Say that you have looked at what was written in a place, so that it is trusted again
    Accept {
        #[arg(default_value = ".")]
        path: PathBuf,
    },
}

pub fn main(command: Option<Command>) -> Exit {
    let host_env = HostEnv::discover()?;
    let socket_dir =
        ReviewSocketDir::open(&host_env.state).map_err(cannot("open the directory for reviews"))?;
    let find = |id: &str| {
        open_entries(&socket_dir).map(|all| all.into_iter().find(|(_, entry)| entry.id == id))
    };
    let unknown = |id: &str| {
        format!(
            "no held action or approval has the id {}; it may have timed out or been answered",
            one_line(id)
        )
    };
    let decide = |id: &str, duration| {
        let (client, _) = find(id)?.ok_or_else(|| unknown(id))?;
        print(format!("{id} is {}\n", client.decide(id, duration, BY)?))
    };
    match command {
        None if io::stdin().is_terminal() && io::stdout().is_terminal() => watch(&socket_dir),
        None => list(&socket_dir, &host_env, false),
        Some(Command::List { json }) => list(&socket_dir, &host_env, json),
        Some(Command::Show { id }) => {
            let (client, entry) = find(&id)?.ok_or_else(|| unknown(&id))?;
            let content = client.content(&id, usize::MAX).unwrap_or_default();
            print(render::review(&entry, &content, Room::WHOLE).join("\n") + "\n")
        }
        Some(Command::Approve { id, duration }) => decide(&id, Some(duration)),
        Some(Command::Deny { id } | Command::Revoke { id }) => {
            match approvals(&host_env)?.remove(&id) {
                true if find(&id)?.is_none() => print(format!("{id} is revoked\n")),
                _ => decide(&id, None),
            }
        }
        Some(Command::Marks) => marks(&host_env),
        Some(Command::Accept { path }) => accept(&host_env, &path),
    }
}

fn approvals(host_env: &HostEnv) -> Result<Approvals, Failure> {
    Ok(Approvals::of(host_env, &places::project(host_env)?.main))
}

const BY: &str = "with `cofferdam review`";

/// Every running supervisor's entries, those that wait first.
fn open_entries(socket_dir: &ReviewSocketDir) -> Result<Vec<(ReviewClient, QueueEntry)>, Failure> {
    let mut all = Vec::new();
    for client in socket_dir.connect_all().map_err(cannot("look for runs"))? {
        match client.and_then(|client| Ok((client.entries()?, client))) {
            Ok((entries, client)) => {
                all.extend(entries.into_iter().map(|entry| (client.clone(), entry)))
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                say("warning: a run does not answer; it may be stopped")
            }
            // It has just ended.
            Err(_) => {}
        }
    }
    all.sort_by_key(|(_, entry)| entry.granted.is_some());
    Ok(all)
}

fn watch(socket_dir: &ReviewSocketDir) -> Exit {
    say("waiting for held actions; Ctrl-C ends this");
    loop {
        match open_entries(socket_dir)?
            .into_iter()
            .find(|(_, entry)| entry.granted.is_none())
        {
            Some((client, entry)) => {
                let terminal = || {
                    std::fs::File::options()
                        .read(true)
                        .write(true)
                        .open("/dev/tty")
                };
                let asked = terminal()
                    .and_then(|keyboard| prompt::ask(keyboard, terminal()?, &client, &entry));
                asked.map_err(cannot("ask at the terminal"))?;
            }
            None => std::thread::sleep(Duration::from_millis(200)),
        }
    }
}

fn list(socket_dir: &ReviewSocketDir, host_env: &HostEnv, as_json: bool) -> Exit {
    let open = open_entries(socket_dir)?;
    let describe = |(
        _,
        QueueEntry {
            id,
            directory,
            review,
            bytes,
            granted,
        },
    ): &(ReviewClient, QueueEntry)| {
        let seconds_left = match granted {
            Some((ApprovalDuration::For(time), since)) => Some(
                time.saturating_sub(since.elapsed().unwrap_or_default())
                    .as_secs(),
            ),
            _ => None,
        };
        json!({
            "id": id,
            "state": if granted.is_some() { "approved" } else { "waiting" },
            "span": granted.map(|(duration, _)| duration.to_string()),
            "seconds_left": seconds_left,
            "scope": review.scope,
            "directory": directory,
            "role": review.role,
            "action": review.action,
            "reason": review.why,
            "destinations": review.destinations,
            "bytes": bytes,
            "untrusted": review.taint.untrusted,
            "private": review.taint.private,
        })
    };
    let live: HashSet<&String> = open.iter().map(|(_, entry)| &entry.id).collect();
    let stored = approvals(host_env)?
        .all()
        .map_err(cannot("read the stored approvals"))?;
    let stored = stored.iter().filter(|(id, _)| !live.contains(id)).map(|(id, scope)| {
        json!({ "id": id, "state": "approved", "span": "always", "scope": scope.value, "directory": host_env.directory.to_string_lossy() })
    });
    let all: Vec<_> = open.iter().map(describe).chain(stored).collect();
    if as_json {
        return print_json(&json!(all));
    }
    if all.is_empty() {
        say("nothing is waiting, and no approval stands");
    }
    let line = |item: &serde_json::Value| {
        let text = |key: &str| {
            shortened(&visible(item[key].as_str().unwrap_or_default()), 200).into_owned()
        };
        match item["span"].as_str() {
            Some(duration) => format!("{}  approved {duration}  {}\n", text("id"), text("scope")),
            None => format!(
                "{}  waiting  {}: {}\n          in {}, because {}\n",
                text("id"),
                text("role"),
                text("action"),
                text("directory"),
                text("reason")
            ),
        }
    };
    print(all.iter().map(line).collect::<String>())
}

fn marks(host_env: &HostEnv) -> Exit {
    let mut lines = Vec::new();
    for mark in Marks::within(&host_env.state)
        .all()
        .map_err(cannot("read the marks"))?
    {
        let halves = [
            ("untrusted", &mark.taint.untrusted),
            ("private", &mark.taint.private),
            ("confidential", &mark.taint.confidential),
        ];
        let sources = halves
            .into_iter()
            .filter_map(|(half, source)| Some((half, source.as_ref()?)));
        lines.extend(sources.map(|(half, source)| {
            one_line(&format!("{}: {half}, from {source}", mark.path)).into_owned() + "\n"
        }));
    }
    lines.sort();
    print(lines.concat())
}

fn accept(host_env: &HostEnv, path: &Path) -> Exit {
    let (path, store) = (
        resolve_existing_part(&host_env.anchor(&path.into())),
        Marks::within(&host_env.state),
    );
    let project = places::project(&HostEnv {
        directory: path.clone(),
        ..host_env.clone()
    })?;
    let kept_homes =
        [&path, &project.in_main(&path)].map(|project| homes::of(&host_env.state, project));
    let mut marked: Vec<_> = store
        .all()
        .map_err(cannot("read the marks"))?
        .into_iter()
        .map(|mark| mark.path)
        .collect();
    marked.sort();
    marked.dedup();
    let (within, others): (Vec<_>, Vec<_>) = marked
        .iter()
        .partition(|place| place.starts_with(&path) || is_within(place, &kept_homes));
    for place in &within {
        store.remove(place).map_err(cannot("remove a mark"))?;
        print(format!("accepted {}\n", one_line(&place.to_string())))?;
    }
    match others.iter().find(|place| path.starts_with(place)) {
        Some(outer) => Err(format!(
            "{} is inside {outer}, which is still marked; accept that",
            path.display()
        )
        .into()),
        None if within.is_empty() => print(format!("nothing in {} is marked\n", path.display())),
        None => Ok(0),
    }
}
