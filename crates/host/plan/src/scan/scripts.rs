//! The code of the tools that are functions in Python or JavaScript.

use std::path::{Path, PathBuf};

use cofferdam_files::resolve;
use cofferdam_policy::{Access, MAIN, Role, Script, Source, Sourced};
use cofferdam_protocol::setup::{SetupError, Step, failure};

use super::Scanner;
use super::grants::Granted;

/// Installed packages are not searched for secrets: they are many, and have test keys that they need.
const PACKAGE_DIRECTORIES: [&str; 3] = ["node_modules", "site-packages", "dist-packages"];

impl<'a> Scanner<'a> {
    /// The roles of this run that are functions, each with its script.
    fn scripts(&self) -> impl Iterator<Item = (&'a Role, &'a Sourced<Script>)> {
        let roles = self.granted.keys().map(|name| &self.policy.roles[*name]);
        roles.filter_map(|role| Some((role, role.kind.script.as_ref()?)))
    }

    /// The directories of their interpreters, which count as if they were on PATH.
    pub(super) fn interpreter_directories(&self) -> Vec<PathBuf> {
        let interpreters = self.scripts().filter_map(|(role, _)| self.program_of(role));
        interpreters
            .filter_map(|path| path.parent().map(PathBuf::from))
            .collect()
    }

    /// Refuses code that a worker could change, since it would then run with another role's grants.
    pub(super) fn check_scripts(&self) -> Result<(), SetupError> {
        for (role, script) in self.scripts() {
            let step = format!("use the function at {}", script.source);
            let interpreter = self.program_of(role).ok_or_else(|| {
                let cause = "is not on PATH, or only where a role can write";
                failure(&step, format_args!("{} {cause}", script.interpreter))
            })?;
            let environment = interpreter.ancestors().nth(2).map(PathBuf::from);
            let environment = environment.filter(|top| top.join("pyvenv.cfg").exists());
            let code = script.paths().map(|path| self.host_env.anchor(path));
            for path in code.chain([interpreter]).chain(environment) {
                let real = resolve(&path).step(format_args!("find {}", path.display()))?;
                if self.files.is_writable(&path) || self.files.has_writable_part(&real.path) {
                    let cause = format!(
                        "a role can write its code, in {}\n  \
                         give that role a directory without code, such as \"data\", or move the code",
                        path.display()
                    );
                    return Err(failure(step, cause));
                }
            }
        }
        Ok(())
    }

    /// What the role `name` reads in order to load its function. A confined agent is the same
    /// program as its tools, so it reads all of theirs.
    pub(super) fn code_for(&self, name: &str) -> Vec<Granted> {
        let own = self.policy.roles[name].kind.script.iter();
        let all = self.scripts().map(|(_, script)| script);
        let scripts = own.chain(all.filter(|_| name == MAIN));
        let mut granted = Vec::<Granted>::new();
        for script in scripts {
            let paths = script.paths().map(|path| self.host_env.anchor(path));
            for real in paths.filter_map(|path| resolve(&path).ok()) {
                let source = match is_packages(&real.path) {
                    true => Source::built_in("a function's packages"),
                    false => script.source.clone(),
                };
                if !granted.iter().any(|each| *each.grant.path == real.path) {
                    granted.push(Granted {
                        links: real.links,
                        ..Granted::new(real.path, Access::Read, source)
                    });
                }
            }
        }
        granted
    }
}

fn is_packages(path: &Path) -> bool {
    PACKAGE_DIRECTORIES.iter().any(|name| path.ends_with(name))
}
