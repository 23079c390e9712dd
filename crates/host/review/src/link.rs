//! Between a running supervisor and `cofferdam review`, which are equals.
//!
//! ipc-channel's server takes one client, and listens in TMPDIR, which a worker may be granted. So
//! the two meet on a socket in the state directory, and the client opens that server there too.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::Duration;
use std::{fs, thread};

use cofferdam_files::private_directory;
use cofferdam_protocol::review::ApprovalDuration;
use cofferdam_sys::descriptor::handle;
use ipc_channel::ipc::{self, IpcOneShotServer, IpcReceiver, IpcSender};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::DecideError;
use crate::{QueueEntry, ReviewQueue, ReviewRequests};

const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

/// The two ends may be of different releases, so this changes only with the directory's name.
#[derive(Serialize, Deserialize)]
enum Request {
    List(IpcSender<Vec<QueueEntry>>),
    Content(String, usize, IpcSender<Option<Vec<u8>>>),
    Decide(
        String,
        Option<ApprovalDuration>,
        String,
        IpcSender<Result<String, String>>,
    ),
}

/// The directory in which runs and clients meet.
pub struct ReviewSocketDir(OwnedFd);

impl ReviewSocketDir {
    /// Where it is.
    pub fn path(state: &Path) -> PathBuf {
        state.join("review-1")
    }

    /// Creates it if need be.
    pub fn open(state: &Path) -> io::Result<Self> {
        handle(private_directory(&Self::path(state))?).map(Self)
    }

    /// The path of a socket may have only 107 bytes.
    fn short_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Serves clients to the run called `run`, until the result is dropped.
    pub fn serve(self, run: &str, queue: Arc<ReviewQueue>) -> io::Result<Serving> {
        let listener = UnixListener::bind(self.short_path().join(format!("{run}.socket")))?;
        let (deciding, socket_dir) = (Arc::<RwLock<()>>::default(), Arc::new(self));
        let serving = Serving {
            listener: listener.try_clone()?,
            deciding: deciding.clone(),
        };
        thread::Builder::new().spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let (socket_dir, queue, deciding) =
                    (socket_dir.clone(), queue.clone(), deciding.clone());
                _ = thread::Builder::new()
                    .spawn(move || socket_dir.attend(client, &queue, &deciding));
            }
        })?;
        Ok(serving)
    }

    fn attend(
        &self,
        mut client: UnixStream,
        queue: &ReviewQueue,
        deciding: &RwLock<()>,
    ) -> io::Result<()> {
        let mut name = String::new();
        BufReader::new((&client).take(100)).read_line(&mut name)?;
        let (sender, requests) = ipc::channel::<Request>()?;
        let server = IpcSender::connect(self.short_path().join(name.trim()).display().to_string())?;
        server.send(sender).map_err(io::Error::other)?;
        client.write_all(b"\n")?;
        while let Ok(request) = requests.recv() {
            _ = match request {
                Request::List(reply) => reply.send(queue.entries()),
                Request::Content(id, most, reply) => reply.send(queue.content(&id, most)),
                Request::Decide(id, duration, by, reply) => {
                    let _until_replied = deciding.read();
                    let decided = queue.decide(&id, duration, &by);
                    reply.send(decided.map_err(|error| error.to_string()))
                }
            };
        }
        Ok(())
    }

    /// A connection to each run that has held something. This takes over the process's temporary directory.
    pub fn connect_all(&self) -> io::Result<Vec<io::Result<ReviewClient>>> {
        _ = tempfile::env::override_temp_dir(&self.short_path());
        let paths = fs::read_dir(self.short_path())?
            .flatten()
            .map(|entry| entry.path());
        let sockets =
            paths.filter(|path| path.extension().is_some_and(|ending| ending == "socket"));
        // One that refuses belongs to a run that has ended.
        let doors: Vec<_> = sockets
            .filter_map(|path| UnixStream::connect(path).ok())
            .collect();
        Ok(doors.into_iter().map(|door| self.client(door)).collect())
    }

    fn client(&self, mut door: UnixStream) -> io::Result<ReviewClient> {
        let (server, path) = IpcOneShotServer::new()?;
        let name = Path::new(&path)
            .strip_prefix(self.short_path())
            .map_err(io::Error::other)?;
        door.set_read_timeout(Some(REPLY_TIMEOUT))?;
        writeln!(door, "{}", name.display())?;
        // Accepting cannot time out, so first hear that the run has connected.
        door.read_exact(&mut [0])?;
        let (_, requests): (IpcReceiver<_>, _) = server.accept().map_err(io::Error::other)?;
        Ok(ReviewClient(requests))
    }
}

/// Takes clients until it is dropped.
pub struct Serving {
    listener: UnixListener,
    /// An answer can end the run, which must not exit before it has said that the answer was taken.
    deciding: Arc<RwLock<()>>,
}

impl Drop for Serving {
    fn drop(&mut self) {
        _ = nix::sys::socket::shutdown(self.listener.as_raw_fd(), nix::sys::socket::Shutdown::Both);
        drop(self.deciding.write());
    }
}

/// A client's connection to one run's [`ReviewQueue`].
#[derive(Clone)]
pub struct ReviewClient(IpcSender<Request>);

impl ReviewClient {
    fn ask<T: Serialize + DeserializeOwned>(
        &self,
        request: impl FnOnce(IpcSender<T>) -> Request,
    ) -> io::Result<T> {
        let (reply, replies) = ipc::channel()?;
        self.0.send(request(reply)).map_err(io::Error::other)?;
        replies
            .try_recv_timeout(REPLY_TIMEOUT * 6)
            .map_err(io::Error::other)
    }

    /// Oldest first.
    pub fn entries(&self) -> io::Result<Vec<QueueEntry>> {
        self.ask(Request::List)
    }
}

impl ReviewRequests for ReviewClient {
    fn is_waiting(&self, id: &str) -> bool {
        self.entries()
            .iter()
            .flatten()
            .any(|entry| entry.id == id && entry.granted.is_none())
    }

    fn content(&self, id: &str, most: usize) -> Option<Vec<u8>> {
        self.ask(|reply| Request::Content(id.into(), most, reply))
            .ok()?
    }

    fn decide(
        &self,
        id: &str,
        duration: Option<ApprovalDuration>,
        by: &str,
    ) -> Result<String, DecideError> {
        self.ask(|reply| Request::Decide(id.into(), duration, by.into(), reply))
            .map_err(|_| DecideError::RunEnded)?
            .map_err(DecideError::Remote)
    }
}
