//! Between a run that is going on and `cofferdam ps` or `cofferdam allow`.
//!
//! They meet on a socket in the state directory, which no worker can reach, and exchange lines of
//! JSON. The run sends its [`Status`], the client may then send grants, and the run says what came of
//! them. So a run that is stopped is never left a request to act on later.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cofferdam_files::private_directory;
use cofferdam_policy::FlagGrant;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const STATUS_TIMEOUT: Duration = Duration::from_secs(3);

/// How a run is doing.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// Its latest denials, each with the command that would allow it.
    pub denials: Vec<(String, Option<String>)>,
    /// The id and the action of each thing that waits for review.
    pub held: Vec<(String, String)>,
}

/// The warnings that came with the grants, or why they were not given.
pub type Reply = Result<Vec<String>, String>;

/// The start of the path of each file that the run `id` has only while it goes on.
pub fn prefix(state: &Path, id: &str) -> PathBuf {
    state.join("live-1").join(format!("{id}."))
}

/// The path of such a file, whose directory then exists.
pub fn file(state: &Path, id: &str, ending: &str) -> io::Result<PathBuf> {
    Ok(private_directory(&state.join("live-1"))?.join(format!("{id}.{ending}")))
}

/// The path of a socket may have only 107 bytes.
fn at_socket<T>(state: &Path, id: &str, open: impl Fn(String) -> io::Result<T>) -> io::Result<T> {
    let directory = File::open(file(state, id, "")?.with_file_name(""))?;
    open(format!(
        "/proc/self/fd/{}/{id}.socket",
        directory.as_raw_fd()
    ))
}

/// The run's end.
pub fn listen(state: &Path, id: &str) -> io::Result<UnixListener> {
    at_socket(state, id, UnixListener::bind)
}

/// The client's end.
pub struct Client(BufReader<UnixStream>);

impl Client {
    /// Connects to the run `id`.
    pub fn connect(state: &Path, id: &str) -> io::Result<(Self, Status)> {
        let socket = at_socket(state, id, UnixStream::connect)?;
        socket.set_read_timeout(Some(STATUS_TIMEOUT))?;
        let mut client = Self(BufReader::new(socket));
        let status = client.receive()?;
        Ok((client, status))
    }

    /// Waits for as long as the run takes to search what is granted.
    pub fn allow(mut self, grants: &[FlagGrant]) -> io::Result<Reply> {
        self.0.get_ref().set_read_timeout(None)?;
        writeln!(self.0.get_ref(), "{}", serde_json::to_string(grants)?)?;
        self.receive()
    }

    fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        match self.0.read_line(&mut line)? {
            0 => Err(io::Error::other("it has ended")),
            _ => Ok(serde_json::from_str(&line)?),
        }
    }
}
