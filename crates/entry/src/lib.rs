//! One executable is every kind of process. This crate is the one table from a kind to its `main`.
//!
//! To add a kind of worker:
//!
//! 1. Give it a crate under `workers/`.
//! 2. In `cofferdam-protocol`, add a `Job`, which is what it starts with, and a `broker::Worker`,
//!    by which the broker asks for one.
//! 3. In the supervisor's `workers/mod.rs`, say which plan and job that `Worker` gets.
//! 4. Add a row to `workers.rs` here, from the `Job` to the crate's `main`.
//! 5. In the broker, add a function that serves its requests.
//!
//! Not public API: depend on `cofferdam`.

pub mod in_main;
mod substitutes;
mod workers;

use std::collections::BTreeMap;

use cofferdam_agent::Functions;
use cofferdam_confine::process_kind::ProcessKind;
use cofferdam_protocol::command::FAILED;
use cofferdam_supervisor::{Executable, Features};

pub use crate::substitutes::{NoSubstitutes, Substitutes};

/// Runs this process as `kind`, to its end.
pub fn run_as(kind: ProcessKind, functions: Functions, substitutes: &dyn Substitutes) -> ! {
    cofferdam_sys::process::exit(run(kind, functions, substitutes))
}

/// The same, with only the built-in functions. It returns in a worker that needs the program's own.
pub fn run_before_main(kind: ProcessKind) {
    let code = run(kind, Functions::built_in(), &NoSubstitutes);
    if !in_main::is_worker() {
        cofferdam_sys::process::exit(code)
    }
}

fn run(kind: ProcessKind, functions: Functions, substitutes: &dyn Substitutes) -> u8 {
    let code = match kind {
        ProcessKind::Supervisor => Ok(cofferdam_supervisor::sandbox::main(&executable(&functions))),
        ProcessKind::Zygote => cofferdam_zygote::main(Box::new(|job, substitute, endpoints| {
            workers::prepare(job, substitute, endpoints, functions, substitutes)
        })),
        ProcessKind::Broker => {
            cofferdam_broker::main(|supervisor, config| substitutes.broker(supervisor, config))
                .map(|()| 0)
        }
        ProcessKind::Helper => {
            cofferdam_inspect::helper::main(|substitute| substitutes.helper(substitute)).map(|()| 0)
        }
        ProcessKind::Stub => Ok(cofferdam_program::stub::main()),
        #[cfg(feature = "vm")]
        ProcessKind::Guest => Ok(cofferdam_vm::guest::main(
            || run_as(ProcessKind::Zygote, functions, substitutes),
            |kind, channel, substitute| substitutes.worker(kind, channel, substitute),
        )),
        #[cfg(not(feature = "vm"))]
        ProcessKind::Guest => Ok(FAILED),
        ProcessKind::Sdk => workers::block_on(cofferdam_agent::sdk::serve_confined()).map(|()| 0),
        ProcessKind::Sudo => Ok(cofferdam_program::sudo::main()),
        #[cfg(feature = "serve")]
        ProcessKind::Api => {
            cofferdam_api::main(|server, substitute| substitutes.worker("api", server, substitute))
                .map(|()| 0)
        }
        #[cfg(feature = "serve")]
        ProcessKind::Sandbox => {
            cofferdam_supervisor::served::main(&executable(&functions)).map(|()| 0)
        }
        #[cfg(feature = "serve")]
        ProcessKind::Copier => {
            cofferdam_image::copier::main(|substitute| substitutes.helper(substitute)).map(|()| 0)
        }
        #[cfg(not(feature = "serve"))]
        ProcessKind::Api | ProcessKind::Sandbox | ProcessKind::Copier => Ok(FAILED),
        ProcessKind::Extension => substitutes.extension().map(|()| 0),
    };
    code.unwrap_or(FAILED)
}

/// What an executable with these `functions` can run.
pub fn executable(functions: &Functions) -> Executable {
    let tools = functions.tools();
    let built_in = tools.iter().filter(|(_, tool)| tool.is_built_in);
    Executable {
        tools: BTreeMap::from_iter(tools.iter().map(|(name, tool)| (name.clone(), tool.needs))),
        built_in_tools: built_in.map(|(name, _)| name.clone()).collect(),
        #[cfg(feature = "wasm")]
        parsers: cofferdam_wasm::BUILT_IN,
        #[cfg(not(feature = "wasm"))]
        parsers: &[],
        is_in_runtime: false,
        features: Features {
            images: cfg!(feature = "images"),
            mcp: cfg!(feature = "mcp"),
            models: cfg!(feature = "models"),
            net: cfg!(feature = "net"),
            vm: cfg!(feature = "vm"),
            wasm: cfg!(feature = "wasm"),
        },
    }
}
