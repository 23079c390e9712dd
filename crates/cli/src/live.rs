//! `cofferdam ps` and `cofferdam allow`.

use std::io::ErrorKind;
use std::path::PathBuf;

use clap::Args;
use cofferdam_policy::net::Published;
use cofferdam_policy::{FlagGrant, Role, Source, shell_word};
use cofferdam_protocol::text::{one_line, shortened};
use cofferdam_state::HostEnv;
use cofferdam_state::approvals::Approvals;
use cofferdam_state::live::{Client, Status};
use cofferdam_state::runs::RunRecord;
use serde_json::json;

use crate::json::print_json;
use crate::runs::{span, summary};
use crate::{Exit, Failure, cannot, places, print, say};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("grants").required(true).multiple(true))]
pub struct Allow {
    /// A run, as `cofferdam ps` names it [default: this directory's only live one]
    run: Option<String>,
    /// Let it reach HOST, *.HOST, HOST:PORT, or only "METHOD URL"
    #[arg(long, value_name = "RULE", group = "grants")]
    net: Vec<String>,
    /// Let it read this file or directory
    #[arg(long, value_name = "PATH", group = "grants")]
    read: Vec<PathBuf>,
    /// Let it read and change this file or directory
    #[arg(long, value_name = "PATH", group = "grants")]
    write: Vec<PathBuf>,
    /// Let this machine reach a server inside, at 127.0.0.1:PORT or at another port
    #[arg(long, value_name = "[HOST_PORT:]PORT", group = "grants")]
    publish: Vec<Published>,
    /// Also give it to the project's later runs, until `cofferdam review revoke`
    #[arg(long)]
    always: bool,
}

fn live_runs(host_env: &HostEnv) -> Vec<RunRecord> {
    RunRecord::all(&host_env.state)
        .into_iter()
        .filter(|run| run.is_live)
        .collect()
}

pub fn ps(as_json: bool) -> Exit {
    let host_env = HostEnv::discover()?;
    // A run of a program that uses the library has no socket, and a stopped one does not answer.
    let status = |run: &RunRecord| {
        Client::connect(&host_env.state, &run.id)
            .map(|(_, status)| status)
            .unwrap_or_default()
    };
    let runs: Vec<(Status, RunRecord)> = live_runs(&host_env)
        .into_iter()
        .map(|run| (status(&run), run))
        .collect();
    if as_json {
        let describe = |(status, run): &(Status, RunRecord)| {
            let mut object = summary(run);
            object["denials"] = status
                .denials
                .iter()
                .map(|(text, remedy)| json!({ "text": text, "remedy": remedy }))
                .collect();
            object["held"] = status
                .held
                .iter()
                .map(|(id, action)| json!({ "id": id, "action": action }))
                .collect();
            object
        };
        return print_json(&runs.iter().map(describe).collect());
    } else if runs.is_empty() {
        say("no run is going on");
    }
    for (Status { denials, held }, run) in runs {
        let mut lines = vec![format!(
            "{}  for {}  in {}  {}",
            run.id,
            span(&run),
            places::shown(&run.directory.0, &host_env),
            shortened(&run.command, 100)
        )];
        for (text, remedy) in denials {
            lines.push(format!("  {text}"));
            lines.extend(remedy.map(|remedy| format!("    to allow it: {remedy}")));
        }
        for (id, action) in held {
            lines.extend([
                format!("  held for review: {action}"),
                format!("    to see it: cofferdam review show {id}"),
            ]);
        }
        print(
            lines
                .iter()
                .map(|line| format!("{}\n", one_line(line)))
                .collect::<String>(),
        )?;
    }
    Ok(0)
}

impl Allow {
    fn grants(&self, host_env: &HostEnv) -> Result<Vec<FlagGrant>, Failure> {
        // Links stay as they are, for the run to see whether a worker could have planted one.
        let path = |path: &PathBuf| {
            // A stored grant must not depend on the directory that it was typed in.
            let up = path.iter().take_while(|name| *name == "..").count();
            let whole = match host_env.directory.ancestors().nth(up).filter(|_| up > 0) {
                Some(above) => above.iter().chain(path.iter().skip(up)).collect(),
                None => host_env.anchor(&path.into()),
            };
            whole
                .metadata()
                .map_err(cannot(format_args!("grant {}", path.display())))?;
            whole.into_os_string().into_string().map_err(|_| {
                Failure::from("only a path that is UTF-8 can be allowed; give it to the next run")
            })
        };
        let mut grants: Vec<_> = self.net.iter().cloned().map(FlagGrant::Net).collect();
        grants.extend(
            self.publish
                .iter()
                .map(|port| FlagGrant::Publish(port.to_string())),
        );
        for (paths, grant) in [
            (&self.read, FlagGrant::Read as fn(_) -> _),
            (&self.write, FlagGrant::Write),
        ] {
            grants.extend(
                paths
                    .iter()
                    .map(|each| path(each).map(grant))
                    .collect::<Result<Vec<_>, _>>()?,
            );
        }
        grants.iter().try_for_each(|grant| {
            grant.add_to(&mut Role::default(), Source::built_in("allow"), false)
        })?;
        Ok(grants)
    }

    fn choose_run(&self, host_env: &HostEnv) -> Result<Option<RunRecord>, Failure> {
        if self.run.is_some() {
            let run = places::run(self.run.as_deref(), host_env)?;
            return if run.is_live {
                Ok(Some(run))
            } else {
                Err(format!("the run {} has ended", run.id).into())
            };
        }
        let mut runs = places::here(live_runs(host_env), host_env);
        match runs.len() {
            0 if !self.always => {
                Err("no run is going on in this directory; `cofferdam ps` shows the others".into())
            }
            0 | 1 => Ok(runs.pop()),
            _ => Err(format!(
                "several runs are going on here; name one of {}",
                runs.iter()
                    .map(|run| &*run.id)
                    .collect::<Vec<_>>()
                    .join(", ")
            )
            .into()),
        }
    }
}

pub fn allow(allow: Allow) -> Exit {
    if std::env::var_os("COFFERDAM_SANDBOX").is_some()
        && !HostEnv::discover().is_ok_and(|host_env| !live_runs(&host_env).is_empty())
    {
        return Err(
            "a run cannot be widened from inside; the user must type this in another terminal"
                .into(),
        );
    }
    let mut host_env = HostEnv::discover()?;
    let (grants, run) = (allow.grants(&host_env)?, allow.choose_run(&host_env)?);
    let typed = |grant: &FlagGrant| {
        format!(
            "--{} {}",
            grant.parts().0,
            one_line(&shell_word(grant.parts().1))
        )
    };
    if let Some(run) = run {
        let reply =
            Client::connect(&host_env.state, &run.id).and_then(|(client, _)| client.allow(&grants));
        let warnings = reply.map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => {
                format!("the run {} does not answer; it may be stopped", run.id).into()
            }
            ErrorKind::NotFound => format!(
                "the run {} is another program's, and cannot be widened",
                run.id
            )
            .into(),
            _ => cannot(format_args!("reach the run {}", run.id))(error),
        })??;
        warnings
            .iter()
            .for_each(|warning| say(&format!("warning: {warning}")));
        print(format!(
            "the run {} now has {}\n",
            run.id,
            grants.iter().map(typed).collect::<Vec<_>>().join(" ")
        ))?;
        host_env.directory = run.directory.0;
    }
    for grant in grants.iter().filter(|_| allow.always) {
        let project = places::project(&host_env)?.main;
        let id = Approvals::of(&host_env, &project)
            .add_grant(grant)
            .map_err(cannot("store the grant"))?;
        print(format!(
            "later runs in {} have {}\n  to end that: cofferdam review revoke {id}\n",
            places::shown(&project, &host_env),
            typed(grant)
        ))?;
    }
    Ok(0)
}
