//! `cofferdam run`.

use std::ffi::OsString;

use cofferdam::Launcher;
use cofferdam_supervisor::Task;

use crate::Exit;
use crate::grants::Grants;

pub fn main(grants: Grants, command: Vec<OsString>, launcher: &Launcher) -> Exit {
    let launcher = grants.launcher(launcher);
    let mut prepared = launcher.prepare(Task::Command(command))?;
    prepared.loaded.policy.main().extend(grants.role().finish()?);
    launcher.run_command(prepared)
}
