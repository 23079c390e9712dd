//! The worker that compiles one component.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use cofferdam_ipc::{Blob, Channel, Never};
use cofferdam_protocol::refusal::WorkerError;
use cofferdam_protocol::zygote::Compiled;
use wasmtime::{Engine, bail};

use crate::{engine, explain};

/// A compiler that has looked at the processor, which it can no longer do once it is confined.
pub struct Compiler(Engine);

impl Compiler {
    /// Readies one.
    pub fn new() -> Result<Self, WorkerError> {
        engine().map(Self).map_err(|error| explain(&error).into())
    }

    /// Writes the native code for `component` to `code`, and tells the supervisor how it went.
    pub fn serve(self, component: &Blob, code: OwnedFd, supervisor: OwnedFd) -> io::Result<()> {
        let compiled = self
            .compile(&component.to_vec()?)
            .and_then(|bytes| Ok(File::from(code).write_all(&bytes)?));
        Ok(Channel::<Compiled, Never>::from(supervisor)
            .send(&Compiled(compiled.map_err(|error| explain(&error).into())))?)
    }

    fn compile(&self, bytes: &[u8]) -> wasmtime::Result<Vec<u8>> {
        match bytes {
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
                bail!("it is a core WebAssembly module, not a component")
            }
            [0, b'a', b's', b'm', ..] => {}
            _ => bail!("it is not WebAssembly"),
        }
        self.0.precompile_component(bytes)
    }
}
