//! What a command role's name on a worker's PATH leads to. It runs inside the caller's worker,
//! with no more authority than the caller, and asks the broker to run the real command.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use cofferdam_ipc::Fd;
use cofferdam_protocol::command::{
    CallerReply, CallerRequest, FAILED, Invocation, NOT_EXECUTABLE, NOT_FOUND,
};
use cofferdam_protocol::inside::{CALL_SOCKET, OWN};
use cofferdam_protocol::setup::describe;
use cofferdam_protocol::text::one_line;
use cofferdam_stdio::caller::Caller;
use cofferdam_stdio::termination;

/// The stub's whole life. Returns its exit code.
pub fn main() -> u8 {
    // After this program and its option, the kernel puts the path of the script.
    let mut words = std::env::args_os().skip(2);
    let script = PathBuf::from(words.next().unwrap_or_default());
    let role = script.file_name().unwrap_or_default().to_string_lossy();
    let arguments: Vec<OsString> = words.collect();
    let (code, complaint) = match call(&role, arguments.clone()) {
        Ok(CallerReply::Ended(ending)) if ending.limit.is_none() => {
            termination::follow(ending.status);
            return ending.code();
        }
        Ok(CallerReply::Ended(ending)) => (ending.code(), format!("{role} {ending}")),
        Ok(CallerReply::Denied(denial)) => (NOT_EXECUTABLE, denial.to_string()),
        Ok(CallerReply::RunItYourself(command)) => (
            NOT_FOUND,
            format!("{role}: {}", describe(&run_here(&command, arguments))),
        ),
        Ok(CallerReply::Failed(why)) => (FAILED, why),
        Ok(CallerReply::Stopped { .. } | CallerReply::WantsLine(_)) => {
            (FAILED, "the broker spoke out of turn".into())
        }
        Err(error) => (FAILED, format!("cannot call {role}: {}", describe(&error))),
    };
    _ = writeln!(io::stderr(), "cofferdam: {}", one_line(&complaint));
    code
}

fn call(role: &str, arguments: Vec<OsString>) -> io::Result<CallerReply> {
    let broker = cofferdam_ipc::connect::<CallerRequest, CallerReply>(CALL_SOCKET)?;
    let [input, output, errors] = [
        io::stdin().as_fd(),
        io::stdout().as_fd(),
        io::stderr().as_fd(),
    ]
    .map(|stream| stream.try_clone_to_owned());
    let (directory, streams) = (
        std::env::current_dir()?.into(),
        [Fd(input?), Fd(output?), Fd(errors?)],
    );
    broker.send(&CallerRequest::Run(Invocation {
        role: role.into(),
        arguments,
        directory,
        streams,
    }))?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let mask = nix::sys::signal::SigSet::thread_get_mask()?;
    let reply = runtime.block_on(async {
        Caller::new(broker)?
            .attend(None)
            .await
            .ok_or(io::Error::other("the broker hung up"))
    });
    mask.thread_set_mask()?;
    reply
}

/// Becomes the real program, with the caller's own authority. Returns only if it cannot.
fn run_here(command: &[String], arguments: Vec<OsString>) -> io::Error {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let elsewhere = std::env::split_paths(&path).filter(|entry| !entry.starts_with(OWN));
    let Some((name, fixed)) = command.split_first() else {
        return io::ErrorKind::NotFound.into();
    };
    match elsewhere
        .map(|entry| entry.join(name))
        .find(|path| Path::is_file(path))
    {
        Some(program) => std::process::Command::new(program)
            .args(fixed)
            .args(arguments)
            .exec(),
        None => io::Error::other("command not found"),
    }
}
