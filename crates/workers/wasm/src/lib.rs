//! Running parsers: WebAssembly components that import nothing.
//!
//! A [`compiler`] turns a component into native code and never sees a document. A [`host`] loads
//! that code, takes one document, gives up all but a few system calls, and only then runs it.
//!
//! Not public API: depend on `cofferdam`.

pub mod compiler;
pub mod host;
mod limiter;

use cofferdam_protocol::document::BuiltIn;
use wasmtime::{Config, Engine};

#[allow(missing_docs, unsafe_code)]
mod bindings {
    wasmtime::component::bindgen!({ path: "wit", world: "parser" });
}

macro_rules! built_in {
    ($($name:literal: $formats:expr),* $(,)?) => {
        &[$(BuiltIn {
            formats: &$formats,
            component: include_bytes!(concat!("../components/", $name, ".wasm")),
            digest: env!(concat!("DIGEST_", $name)),
        }),*]
    };
}

/// The parsers that are part of the executable.
pub static BUILT_IN: &[BuiltIn] = built_in! {
    "html": ["html", "eml", "epub"],
    "text": ["text", "markdown", "csv", "tsv", "json"],
    "pdf": ["pdf"],
    "office": ["docx", "pptx"],
    "office97": ["doc", "ppt"],
    "writer": ["odt", "rtf"],
    "sheet": ["xlsx", "xls", "ods"],
    "image": ["png", "jpeg", "gif", "webp"],
};

const STACK_BYTES: usize = 4 << 20;

/// A host maps its code itself, since copying it would take a quarter of a small document's time.
struct AlreadyExecutable;

impl wasmtime::CustomCodeMemory for AlreadyExecutable {
    fn required_alignment(&self) -> usize {
        1
    }

    fn publish_executable(&self, _: *const u8, _: usize) -> wasmtime::Result<()> {
        Ok(())
    }

    fn unpublish_executable(&self, _: *const u8, _: usize) -> wasmtime::Result<()> {
        Ok(())
    }
}

/// Time is limited by ending the whole process, which costs a parser nothing while it runs.
fn engine() -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config
        .max_wasm_stack(STACK_BYTES)
        .async_stack_size(STACK_BYTES * 2)
        .wasm_backtrace_max_frames(None);
    config.native_unwind_info(false).generate_address_map(false);
    // Sharing memory between instances needs a memfd, and a host has only the one instance.
    config.memory_init_cow(false);
    config.with_custom_code_memory(Some(std::sync::Arc::new(AlreadyExecutable)));
    Engine::new(&config)
}

/// The first line of each cause. Some go on to print the whole component.
fn explain(error: &wasmtime::Error) -> String {
    let causes = error.chain().map(|cause| {
        cause
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned()
    });
    cofferdam_protocol::text::shortened(&causes.collect::<Vec<_>>().join(": "), 1000).into()
}
