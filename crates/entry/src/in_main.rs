//! Workers of a program whose `main` starts threads before it enters, as `#[tokio::main]` does.
//!
//! A process with threads can neither fork safely nor enter a user namespace. So such a program's
//! zygote runs before `main`. A worker that needs one of the program's functions confines itself
//! there, and then goes on into `main`, to where those are registered.

use std::sync::{Mutex, PoisonError};

use cofferdam_agent::Functions;
use cofferdam_confine::enter::WorkerHandles;
use cofferdam_ipc::{Channel, Never};
use cofferdam_protocol::command::FAILED;
use cofferdam_protocol::job::Function;
use cofferdam_protocol::worker::{AgentRequest, ToolRequest};

use crate::workers::block_on;

struct PutOff {
    function: Function,
    log: String,
    handles: WorkerHandles,
}

static PUT_OFF: Mutex<Option<PutOff>> = Mutex::new(None);

pub(crate) fn put_off(function: Function, log: String, handles: WorkerHandles) {
    *PUT_OFF.lock().unwrap_or_else(PoisonError::into_inner) = Some(PutOff {
        function,
        log,
        handles,
    });
}

/// Whether this is such a worker.
pub fn is_worker() -> bool {
    PUT_OFF.lock().is_ok_and(|put_off| put_off.is_some())
}

/// The rest of its life.
pub fn resume(functions: Functions) -> ! {
    let put_off = PUT_OFF.lock().ok().and_then(|mut put_off| put_off.take());
    let work = move || put_off.map_or(FAILED, |put_off| serve(put_off, functions));
    cofferdam_sys::process::finish_on_new_thread(work, FAILED)
}

fn serve(put_off: PutOff, functions: Functions) -> u8 {
    let (is_tool, handles) = (
        matches!(put_off.function, Function::Tool(_)),
        put_off.handles,
    );
    let why = match functions.prepare(put_off.function, put_off.log, None) {
        Ok(serve) => {
            return block_on(serve(handles.channel, handles.resolver)).map_or(FAILED, |()| 0);
        }
        Err(why) => why.to_string(),
    };
    // It fails only if the broker has gone.
    _ =
        match is_tool {
            true => Channel::<_, Never>::from(handles.channel)
                .send(&ToolRequest::Finish(Err(why.into()))),
            false => Channel::<_, Never>::from(handles.channel)
                .send(&AgentRequest::Finish(Err(why.into()))),
        };
    FAILED
}
