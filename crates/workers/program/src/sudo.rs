//! What `sudo` leads to in a root of the worker's own. The command then seems to be root, and
//! gains nothing: every file there is the user's already.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use cofferdam_confine::seccomp;
use cofferdam_protocol::command::NOT_FOUND;
use cofferdam_protocol::inside::{ACCOUNT, ACCOUNT_ID};
use cofferdam_protocol::setup::describe;

/// The stand-in's whole life. Returns its exit code, unless it becomes the command.
pub fn main() -> u8 {
    // After this program and its option, the kernel puts the path of the script.
    let (code, complaint) = match command(std::env::args_os().skip(3)) {
        Ok(None) => return 0,
        Ok(Some(mut command)) => {
            let why = describe(&command.exec());
            (
                NOT_FOUND,
                format!("{}: {why}", command.get_program().display()),
            )
        }
        Err(why) => (1, why),
    };
    _ = writeln!(io::stderr(), "sudo: {complaint}");
    code
}

/// Nothing, if there is nothing to run.
fn command(words: impl Iterator<Item = OsString>) -> Result<Option<Command>, String> {
    let (mut words, mut user, mut shell) = (words.peekable(), "root".to_owned(), false);
    while let Some(option) = words.next_if(|word| word.as_encoded_bytes().starts_with(b"-")) {
        let option = option.to_string_lossy();
        // There is no password to ask for or to forget, and the environment is always kept.
        let is_idle = |letter| "EHKSkinsv".contains(letter);
        match option.split_once('=').unwrap_or((&option, "")) {
            ("--", _) => break,
            ("--user", name) if !name.is_empty() => user = name.into(),
            ("-u" | "--user", _) => {
                user = words.next().unwrap_or_default().to_string_lossy().into()
            }
            ("--preserve-env" | "--non-interactive" | "--set-home" | "--stdin", _) => {}
            (letters, "") if letters[1..].chars().all(is_idle) => {
                shell |= letters.contains(['i', 's']);
            }
            _ => return Err(format!("Cofferdam's stand-in does not take {option}")),
        }
    }
    let mut variables = Vec::new();
    while let Some((name, value)) = words.peek().and_then(|word| word.to_str()?.split_once('=')) {
        variables.push((name.to_owned(), value.to_owned()));
        words.next();
    }
    let mut command = match (words.next(), shell) {
        (Some(program), _) => Command::new(program),
        (None, true) => Command::new(std::env::var_os("SHELL").unwrap_or("/bin/bash".into())),
        (None, false) => return Ok(None),
    };
    if user == "root" {
        seccomp::pretend_root().map_err(|error| error.to_string())?;
        command.envs([("USER", "root"), ("LOGNAME", "root"), ("HOME", "/root")]);
        command
            .env("SUDO_USER", ACCOUNT)
            .env("SUDO_UID", ACCOUNT_ID.to_string());
    } else if user != ACCOUNT || nix::unistd::geteuid().is_root() {
        return Err(format!(
            "Cofferdam's stand-in can become only root, and not {user}"
        ));
    }
    command.args(words).envs(variables);
    Ok(Some(command))
}
