//! `cofferdam run`.

use std::ffi::OsString;

use cofferdam::Launcher;
use cofferdam_policy::ImageName;
use cofferdam_supervisor::{Grantee, Purpose, Task, run_command};

use crate::Exit;
use crate::grants::Grants;

pub fn main(
    grants: Grants,
    image: Option<ImageName>,
    learns: bool,
    is_internal: bool,
    command: Vec<OsString>,
    launcher: &Launcher,
) -> Exit {
    let launcher = grants
        .launcher(launcher)
        .grant(Grantee::Main, grants.role())
        .adjust(|request, options| {
            (request.is_users, request.image, options.learns) = (!is_internal, image, learns)
        });
    let resolved = launcher.resolve(Purpose::Command)?;
    Ok(run_command(
        launcher.to_run(Task::Command(command), resolved),
    )?)
}
