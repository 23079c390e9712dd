//! `cofferdam run`.

use std::ffi::OsString;
use std::rc::Rc;

use cofferdam::Launcher;
use cofferdam::internal::{Console, Detail};
use cofferdam_protocol::broker::Outcome;
use cofferdam_supervisor::Task;

use crate::Exit;
use crate::grants::Grants;

pub fn main(grants: Grants, command: Vec<OsString>, launcher: &Launcher) -> Exit {
    let launcher = grants.launcher(launcher);
    let mut prepared = launcher.prepare(Task::Command(command))?;
    prepared.loaded.policy.main().extend(grants.role().finish()?);
    let console = Console::new(Detail::Trouble);
    match launcher.supervise(prepared, Rc::new(move |notice| console.show(notice)))? {
        Outcome::Ended(ending) => Ok(ending.code()),
        other => Err(other.summary()),
    }
}
