//! What a function prints, which goes to the user as its worker's log.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

const MAX_LINE_BYTES: usize = 4096;

/// As much as a pipe usually holds.
const PIECE_BYTES: usize = 64 << 10;

pub struct Output {
    /// Until it has ended.
    pipe: Option<File>,
    unfinished: Vec<u8>,
    /// The last line that was not blank.
    pub last: String,
}

impl Output {
    pub fn new(pipe: OwnedFd) -> io::Result<Self> {
        fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self {
            pipe: Some(pipe.into()),
            unfinished: Vec::new(),
            last: String::new(),
        })
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Logs the whole lines that have come.
    pub fn pass_on(&mut self) {
        let mut piece = vec![0; PIECE_BYTES];
        match self.pipe.as_ref().map(|mut pipe| pipe.read(&mut piece)) {
            Some(Ok(0)) => self.pipe = None,
            Some(Ok(length)) => {
                for byte in &piece[..length] {
                    self.unfinished.push(*byte);
                    if *byte == b'\n' || self.unfinished.len() >= MAX_LINE_BYTES {
                        self.end_line();
                    }
                }
            }
            Some(Err(_)) | None => {}
        }
    }

    /// Logs all that has come.
    pub fn flush(&mut self) {
        self.pass_on();
        self.end_line();
    }

    fn end_line(&mut self) {
        let bytes = std::mem::take(&mut self.unfinished);
        let line = String::from_utf8_lossy(&bytes);
        if !line.trim().is_empty() {
            tracing::info!("{}", line.trim_end());
            self.last = line.trim().into();
        }
    }
}
