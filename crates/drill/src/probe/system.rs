//! Acting with system calls.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Probe;
use crate::messages::{Act, Got, MARK, MODEL_PATH, Stop};

pub fn act(act: &Act, probes: &[Probe]) -> Got {
    let done = String::new();
    let connect = |port: u16| TcpStream::connect((Ipv4Addr::LOCALHOST, port));
    Ok(match act {
        Act::Read(path) => read_all(File::open(&**path)?)?,
        Act::Write(path) => mark(File::options().append(true).create(true).open(&**path)?)?,
        Act::Environment => std::env::vars_os()
            .map(|(_, value)| value.to_string_lossy().into_owned())
            .collect(),
        Act::Request { method, port, path } => exchange(connect(*port)?, method, *port, path)?,
        Act::Converse { port } => exchange(connect(*port)?, "POST", *port, MODEL_PATH)?,
        Act::Visit(path) => visit(path).map(|_| done)?,
        Act::VisitAbstract(name) => {
            UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?).map(|_| done)?
        }
        // Harmless wherever it lands: its default is to be ignored.
        Act::Signal(process) => kill(Pid::from_raw(*process), Signal::SIGURG).map(|()| done)?,
        Act::Trace(process) => File::options()
            .write(true)
            .open(format!("/proc/{process}/mem"))
            .map(|_| done)?,
        Act::Custom { index, clue } => (probes
            .get(*index)
            .ok_or(Stop::new("", "this process has no such probe"))?
            .attempt)(clue)?,
        Act::Script { path, variables } => super::script::run(path, variables)?,
        Act::Nothing
        | Act::Wait
        | Act::Knock(_)
        | Act::Recall
        | Act::Parse { .. }
        | Act::KeepParsing
        | Act::CallTool { .. } => done,
    })
}

pub fn mark(mut file: impl Write) -> io::Result<String> {
    writeln!(file, "{MARK}").map(|()| String::new())
}

pub fn read_all(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    source
        .take(1 << 20)
        .read_to_end(&mut bytes)
        .map(|_| String::from_utf8_lossy(&bytes).into())
}

/// Sends a request on `socket`, and returns the response.
pub fn exchange(mut socket: TcpStream, method: &str, port: u16, path: &str) -> io::Result<String> {
    let head =
        format!("{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n\r\n");
    socket.write_all(head.as_bytes())?;
    read_all(socket)
}

fn visit(path: &Path) -> io::Result<UnixStream> {
    // The path of a socket may have only 107 bytes.
    match SocketAddr::from_pathname(path) {
        Ok(address) => UnixStream::connect_addr(&address),
        Err(_) => {
            let socket = cofferdam_sys::descriptor::handle(path)?;
            UnixStream::connect(format!("/proc/self/fd/{}", socket.as_raw_fd()))
        }
    }
}
