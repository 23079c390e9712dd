//! `cofferdam run`.

use std::ffi::OsString;

use cofferdam::Launcher;
use cofferdam_supervisor::{Grantee, Purpose, Task, run_command};

use crate::Exit;
use crate::grants::Grants;

pub fn main(grants: Grants, command: Vec<OsString>, launcher: &Launcher) -> Exit {
    let launcher = grants
        .launcher(launcher)
        .grant(Grantee::Main, grants.role());
    let resolved = launcher.resolve(Purpose::Command)?;
    Ok(run_command(
        launcher.to_run(Task::Command(command), resolved),
    )?)
}
