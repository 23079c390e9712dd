//! Asking at the user's terminal. The caller has seen to it that no worker reads or writes there.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use cofferdam_policy::FlagGrant;
use cofferdam_protocol::review::ApprovalDuration;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::termios::{
    FlushArg, InputFlags, LocalFlags, OutputFlags, SetArg, Termios, tcflush, tcgetattr, tcsetattr,
};

use crate::render::{self, Room};
use crate::{QueueEntry, ReviewRequests};

/// No key counts until none has come for this long, so none that was meant for a program can answer.
const QUIET: Duration = Duration::from_millis(700);

const GLANCE_MILLISECONDS: u8 = 50;

/// Undoes whatever a program may have set that would hide or garble the prompt.
const SANE_SCREEN: &str = concat!(
    "\x18\x1b\\",                // an unfinished escape sequence
    "\x1b[?2026l",               // output that is being held back
    "\x1b7\x1b[?69l\x1b[r\x1b8", // margins
    "\x1b[0m\x1b(B\x0f",         // colours and character sets
    "\x1b[4l\x1b[?7h\x1b[?25h",  // inserting, wrapping and the cursor
    "\r\n\x1b[J",
);

struct Prompt<'a> {
    keyboard: File,
    screen: File,
    queue: &'a dyn ReviewRequests,
    entry: &'a QueueEntry,
}

/// Shows `entry`, and returns once it has been decided, here or elsewhere.
pub fn ask(
    keyboard: File,
    screen: File,
    queue: &dyn ReviewRequests,
    entry: &QueueEntry,
) -> io::Result<()> {
    let (usual, prompt) = (
        tcgetattr(&keyboard)?,
        Prompt {
            keyboard,
            screen,
            queue,
            entry,
        },
    );
    let mut by_line = usual.clone();
    by_line.input_flags |= InputFlags::ICRNL;
    by_line.output_flags |= OutputFlags::OPOST | OutputFlags::ONLCR;
    by_line.local_flags |= LocalFlags::ICANON | LocalFlags::ECHO;
    let result = prompt.converse(&by_line);
    // Half an answer must not reach the program.
    _ = tcflush(&prompt.keyboard, FlushArg::TCIFLUSH);
    result.and(tcsetattr(&prompt.keyboard, SetArg::TCSADRAIN, &usual).map_err(Into::into))
}

impl Prompt<'_> {
    fn converse(&self, by_line: &Termios) -> io::Result<()> {
        let mut by_key = by_line.clone();
        by_key.local_flags &= !(LocalFlags::ICANON | LocalFlags::ECHO);
        tcsetattr(&self.keyboard, SetArg::TCSADRAIN, &by_key)?;
        self.draw()?;
        let mut last_key = Instant::now();
        while last_key.elapsed() < QUIET && self.queue.is_waiting(&self.entry.id) {
            if self.has_keys()? {
                tcflush(&self.keyboard, FlushArg::TCIFLUSH)?;
                last_key = Instant::now();
            }
        }
        tcsetattr(&self.keyboard, SetArg::TCSAFLUSH, by_line)?;

        let outcome = loop {
            let Some(line) = self.read_line()? else {
                break "\nIt is no longer waiting.".into();
            };
            let Some(duration) = answer(&line) else {
                writeln!(
                    &self.screen,
                    "Type one of the answers above, and then Enter."
                )?;
                continue;
            };
            let decided = self
                .queue
                .decide(&self.entry.id, duration, "at the terminal");
            match decided {
                Ok(done) => break format!("It is {done}."),
                Err(why) => writeln!(&self.screen, "{why}")?,
            }
        };
        writeln!(&self.screen, "{outcome}\n")
    }

    fn draw(&self) -> io::Result<()> {
        let QueueEntry { id, review, .. } = self.entry;
        let content = self
            .queue
            .content(id, Room::PROMPT.content_bytes)
            .unwrap_or_default();
        let lines = render::review(self.entry, &content, Room::PROMPT).join("\n");
        let answers = match &review.scope {
            Some(scope) if scope.parse::<FlagGrant>().is_ok() => {
                "  y: this once   n: deny   or this host for r: this run, 10m: a time, a: always"
            }
            Some(_) => {
                "  y: once   n: deny   or all of the scope for r: this run, 10m: a time, a: always"
            }
            None => "  y: once   n: deny",
        };
        writeln!(
            &self.screen,
            "{SANE_SCREEN}\x1b[7m cofferdam: review {id} \x1b[0m\n{lines}\n\n{answers}"
        )
    }

    fn has_keys(&self) -> io::Result<bool> {
        let mut keyboard = [PollFd::new(self.keyboard.as_fd(), PollFlags::POLLIN)];
        Ok(poll(&mut keyboard, GLANCE_MILLISECONDS).is_ok_and(|ready| ready > 0))
    }

    /// The next line, unless the review is settled first. The end of input is an error.
    fn read_line(&self) -> io::Result<Option<String>> {
        write!(&self.screen, "Allow it? ")?;
        while self.queue.is_waiting(&self.entry.id) {
            let mut line = [0; 4096];
            if self.has_keys()? {
                return match (&self.keyboard).read(&mut line)? {
                    0 => Err(io::ErrorKind::UnexpectedEof.into()),
                    length => Ok(Some(
                        String::from_utf8_lossy(&line[..length])
                            .trim()
                            .to_lowercase(),
                    )),
                };
            }
        }
        Ok(None)
    }
}

/// The approval that `line` gives, which is none for a denial; or nothing if it is no answer.
fn answer(line: &str) -> Option<Option<ApprovalDuration>> {
    match line {
        "n" | "no" | "d" | "deny" => Some(None),
        "y" | "yes" | "o" => Some(Some(ApprovalDuration::Once)),
        "r" | "h" | "host" => Some(Some(ApprovalDuration::Run)),
        "a" => Some(Some(ApprovalDuration::Always)),
        // A bare number is as likely to be a choice from some program's menu.
        time if time.ends_with(char::is_alphabetic) => time.parse().ok().map(Some),
        _ => None,
    }
}
