//! The `cofferdam` executable: arguments and the terminal.

mod agent;
mod arguments;
mod audit;
mod changes;
mod clean;
mod completions;
mod demo;
mod doctor;
mod drill;
mod grants;
mod image;
mod json;
mod live;
mod parse;
mod places;
mod policy;
mod restoring;
mod review;
mod revision;
mod run;
mod runs;
mod sdk;
mod serve;
mod undo;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use cofferdam::{App, Launcher};
use cofferdam_protocol::command::FAILED;
use cofferdam_protocol::setup::{describe, failure};
use cofferdam_supervisor::console::{Console, Detail};

use crate::arguments::{Arguments, Command};

/// Any error that ends a command. It is only ever shown.
type Failure = Box<dyn std::error::Error>;

/// An exit code, or what to tell the user.
type Exit = Result<u8, Failure>;

fn main() -> ExitCode {
    let launcher = App::with_policy("version = 1")
        .agent(cofferdam::converse)
        .enter();
    // Every other code is one that the command after `run` might have given.
    let is_run = std::env::args_os().nth(1).is_some_and(|word| word == "run");
    let code = match Arguments::try_parse() {
        Ok(arguments) => dispatch(arguments.command, &launcher).unwrap_or_else(|why| {
            say(&why.to_string());
            if is_run { FAILED } else { 1 }
        }),
        Err(usage) => {
            _ = usage.print();
            if is_run && usage.use_stderr() {
                FAILED
            } else {
                usage.exit_code() as u8
            }
        }
    };
    code.into()
}

fn dispatch(command: Command, launcher: &Launcher) -> Exit {
    let mut text = Vec::new();
    match command {
        Command::Demo => return demo::main(launcher),
        Command::Agent(agent) => return agent::main(agent, launcher),
        Command::Mcp {
            task,
            conversation,
            grants,
        } => return agent::serve_mcp(grants, task, conversation, launcher),
        Command::Run {
            grants,
            image,
            learn,
            internal,
            command,
        } => return run::main(grants, image, learn, internal, command, launcher),
        Command::Sdk { schema } => return sdk::main(schema, launcher),
        Command::Serve(serve) => return serve::main(serve, launcher),
        Command::Image(command) => return image::main(command, launcher),
        Command::Ps { json } => return live::ps(json),
        Command::Allow(allow) => return live::allow(allow),
        Command::Runs(runs) => return runs::main(runs),
        Command::Undo(undo) => return undo::main(undo),
        Command::Clean(clean) => return clean::main(clean),
        Command::Parse(parse) => return parse::main(parse, launcher),
        Command::Policy(command) => return policy::main(command, launcher),
        Command::Review { command } => return review::main(command),
        Command::Changes(command) => return changes::main(command),
        Command::Audit(command) => return audit::main(command),
        Command::Drill(drill) => return drill::main(drill, launcher),
        Command::Profile { policy, json } => return drill::profile(policy, json, launcher),
        Command::Doctor { json, apparmor } => return doctor::main(json, apparmor),
        Command::Completions { shell } => text = completions::script(shell).into(),
        Command::Manual => arguments::manual(&mut text)?,
    }
    print(text)
}

/// Writes a result. A reader that has had enough, like `head`, is no failure.
fn print(bytes: impl AsRef<[u8]>) -> Exit {
    match io::stdout()
        .write_all(bytes.as_ref())
        .and_then(|()| io::stdout().flush())
    {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(cannot("write the result")(error))
        }
        _ => Ok(0),
    }
}

fn say(text: &str) {
    Console::new(Detail::Everything).say(text);
}

fn cannot(step: impl std::fmt::Display) -> impl Fn(io::Error) -> Failure {
    move |error| failure(&step, describe(&error)).into()
}
