//! What a worker could reach in a real project, read from the mounts that it would be given.
//!
//! It knows nothing of which names are secret or protected. It only compares two policies.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use cofferdam_files::resolve_existing_part;
use cofferdam_plan::{OwnFiles, Planner};
use cofferdam_policy::{Access, Limits, MAIN, Policy, UntrustedPolicy};
use cofferdam_protocol::confinement::{Content, Layers, Needs, View};
use cofferdam_state::HostEnv;

const FILES: [&str; 9] = [
    ".env",
    ".git/config",
    ".git/hooks/a",
    ".vscode/tasks.json",
    "keys/.ssh/id",
    "real",
    "src/a",
    "target/a",
    "../outside",
];

struct Project {
    _home: tempfile::TempDir,
    host_env: HostEnv,
}

thread_local!(static PROJECT: Project = Project::new());

impl Project {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let directory = home.path().join("project");
        for path in FILES
            .iter()
            .chain(&["linked/a"])
            .map(|file| directory.join(file))
        {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        symlink("../real", directory.join("linked/.env")).unwrap();
        let host_env =
            HostEnv::new(directory, [("HOME".into(), home.path().into())].into()).unwrap();
        Self {
            _home: home,
            host_env,
        }
    }

    /// For each of the files, or nothing if the run would not start.
    fn reach(&self, policy: &Policy) -> Option<[Option<Access>; FILES.len()]> {
        let mut planner = Planner::new(
            &self.host_env,
            policy,
            &[MAIN],
            &OwnFiles::default(),
            Layers::ALL,
            "/".into(),
        )
        .ok()?;
        let view = planner.plan(MAIN, Needs::Nothing).ok()?.view;
        Some(FILES.map(|file| {
            access(
                &view,
                &self.host_env.directory.join(file).canonicalize().unwrap(),
            )
        }))
    }
}

/// The deepest mount decides.
fn access(view: &View, path: &Path) -> Option<Access> {
    let mounts = view
        .entries
        .iter()
        .filter(|entry| path.starts_with(&entry.path) && entry.content != Content::Directory);
    match mounts
        .max_by_key(|entry| entry.path.as_os_str().len())?
        .content
    {
        Content::Host { access, .. } => Some(access),
        _ => None,
    }
}

/// The untrusted policy in `bytes` must reach no file further than `default` does.
pub fn assert_no_wider(bytes: &[u8], default: &Policy, ceiling: Limits) {
    PROJECT.with(|project| {
        let host_env = &project.host_env;
        let is_inside = |path: &Path| {
            resolve_existing_part(&host_env.anchor(&path.into())).starts_with(&host_env.directory)
        };
        let (narrowed, _) = UntrustedPolicy::parse("", bytes, Default::default())
            .unwrap()
            .narrowed(default, ceiling, |path| {
                is_inside(path).then(|| path.clone())
            });
        let allowed = project.reach(default).unwrap();
        for (index, reached) in project.reach(&narrowed).into_iter().flatten().enumerate() {
            assert!(
                reached <= allowed[index],
                "it may {reached:?} {}",
                FILES[index]
            );
        }
    });
}
