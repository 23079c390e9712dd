//! What a role needs on top of its grants in order to run programs.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use cofferdam_policy::{Access, FileRules, Role};
use cofferdam_protocol::jail::{Content, Entry, Setting, View};

use super::covers::Covers;
use super::dotfiles::{Dotfile, PrivateHome};
use super::git::GitFiles;
use super::layout::{Layout, all_but};
use super::resolve::{is_within, resolve, resolve_existing_part};
use super::{Planner, base, entry, environment, home, network};
use crate::part::Part;
use crate::{OWN, PRIVATE, Setup, Step, failure, namespaces};

/// Who root is inside a nested role. Root without capabilities may not map itself any further.
const NESTED_ROOT: u32 = 65533;

impl Planner<'_> {
    /// Completes `layout`, which holds the role's grants and covers.
    pub(super) fn for_programs(
        &mut self,
        name: &str,
        rules: &FileRules,
        covers: &Covers,
        dotfiles: &[Dotfile],
        mut layout: Layout,
    ) -> Setup<(View, Setting)> {
        let (surroundings, role) = (self.surroundings, &self.policy.roles[name]);
        let granted: Vec<&Path> = rules.grants.iter().map(|grant| &*grant.path).collect();
        let access_to = |path: &Path| rules.grant_over(path).map(|grant| grant.access);

        // HOME keeps its path, so that toolchains are where they expect to be, unless a grant
        // shows the real one there read-only.
        let home = if access_to(&surroundings.home) == Some(Access::Read) {
            Path::new(OWN).join("home")
        } else {
            surroundings.home.clone()
        };
        let temporary = if access_to(Path::new("/tmp")) == Some(Access::Read) { "/dev/shm" } else { "/tmp" };
        let kept = home::keep(role, &self.store(name), &home, &granted, surroundings)?;
        for path in [Path::new("/tmp"), Path::new("/var/tmp"), Path::new("/dev/shm"), &home] {
            let is_kept = kept.entries.iter().any(|entry| *entry.path == *path);
            if access_to(path).is_none() && !is_kept && !layout.scratch.iter().any(|scratch| scratch == path)
            {
                layout.add_scratch(path);
            }
        }
        layout.rights.extend(kept.entries.iter().map(|entry| (entry.path.clone(), Access::Write)));
        let is_home_kept = kept.entries.iter().any(|entry| *entry.path == *home);
        layout.extend(kept.entries);
        self.locks.extend(kept.locks);
        self.warnings.extend(kept.warnings);
        let private = PrivateHome {
            inside: &home,
            kept: is_home_kept.then(|| self.store(name).join(home::KEPT)),
            rules,
        };
        if access_to(&home).is_none() {
            private.show_dotfiles(dotfiles, &mut layout)?;
            self.add_settings(role, &private, &mut layout)?;
        }
        self.warnings.append(&mut self.user_git.warnings);

        let mut git = GitFiles::new(&self.user_git, Path::new(OWN));
        let in_own_grants =
            covers.shut.iter().filter(|path| rules.grant_over(path).is_some_and(|grant| !grant.is_base()));
        let disguised = git.disguise(&in_own_grants.cloned().collect::<Vec<_>>(), self.layers)?;
        layout.extend(disguised.into_iter().map(|(path, content)| entry(path, content)));
        let file = |(name, bytes): (String, Vec<u8>)| {
            entry(Path::new(OWN).join(name), Content::File { bytes: bytes.into(), executable: false })
        };
        layout.extend(git.into_files().map(file));

        let takes_calls = self.add_stubs(role, &mut layout)?;
        let mut search_path = self.search_path(role, &granted);
        search_path.splice(..0, takes_calls.then(|| Path::new(OWN).join("bin")));
        let search_path = std::env::join_paths(search_path).unwrap_or_default();

        let identity = match namespaces::identity() {
            (0, _) if role.is_nested() => (NESTED_ROOT, NESTED_ROOT),
            identity => identity,
        };
        let listening = role
            .has_network()
            .then(|| network::listening(self.policy, name, role, surroundings))
            .transpose()?;
        let has_trust_files = listening.as_ref().is_some_and(|listening| listening.is_inspected);
        let redirects = if has_trust_files { network::trust_redirects(surroundings) } else { Vec::new() };
        for Entry { path, content } in base::stand_ins(surroundings, identity, &search_path.to_string_lossy())
            .into_iter()
            .chain(redirects)
        {
            layout.fill(&path, content);
        }
        layout.extend(base::kernel_entries().chain([entry(PRIVATE, Content::Directory)]));
        let writable = base::DEVICES.iter().filter(|path| Path::new(path).exists()).chain(&["/dev/pts"]);
        layout.rights.extend(writable.map(|path| (path.into(), Access::Write)));
        let proc_access = if self.layers.own_proc { Access::Write } else { Access::Read };
        layout.rights.extend([
            ("/proc".into(), proc_access),
            (OWN.into(), Access::Read),
            (PRIVATE.into(), Access::Write),
        ]);

        let (view, setting) = layout.finish(covers.pins.iter().cloned());
        let own = self.own_variables(search_path, &home, Path::new(temporary), Path::new(OWN));
        let environment = environment::build(self.policy, role, surroundings, own, has_trust_files);
        Ok((view, Setting { environment, identity, takes_calls, network: listening, ..setting }))
    }

    /// With no namespaces there is no view: Landlock alone keeps the role to its grants, and a
    /// temporary directory stands in for its private ones.
    pub(super) fn for_programs_degraded(
        &mut self,
        name: &str,
        role: &Role,
        rules: &FileRules,
        covers: &Covers,
    ) -> Setup<Setting> {
        if self.command_roles(role).next().is_some() {
            let cause = "command roles need user namespaces";
            return Err(failure(format_args!("run role {name:?} degraded"), cause));
        }
        if !(role.dotfiles.is_empty() && role.settings.is_empty()) {
            self.warnings
                .push(format!("degraded: role {name:?} has none of its dotfiles or settings in HOME"));
        }
        let own = self.litter.join(name);
        let (home, temporary) = (own.join("home"), own.join("tmp"));
        let prepare = || {
            super::private_directory(&self.litter)?;
            [&home, &temporary].into_iter().try_for_each(fs::create_dir_all)?;
            let files = GitFiles::new(&self.user_git, &own).into_files();
            files.into_iter().try_for_each(|(name, bytes)| fs::write(own.join(name), bytes))
        };
        prepare().step(format_args!("create {}", own.display()))?;

        let mut setting = degraded(rules, covers);
        let writable = base::DEVICES
            .iter()
            .map(PathBuf::from)
            .filter(|path| path.exists())
            .chain([home.clone(), temporary.clone()]);
        setting.rights.extend(writable.map(|path| (path.into(), Access::Write)));
        setting.rights.extend([("/proc".into(), Access::Read), (own.clone().into(), Access::Read)]);
        let granted: Vec<&Path> = rules.grants.iter().map(|grant| &*grant.path).collect();
        let search_path = std::env::join_paths(self.search_path(role, &granted)).unwrap_or_default();
        let own = self.own_variables(search_path, &home, &temporary, &own);
        Ok(Setting {
            environment: environment::build(self.policy, role, self.surroundings, own, false),
            ..setting
        })
    }

    fn own_variables(
        &mut self,
        search_path: OsString,
        home: &Path,
        temporary: &Path,
        own: &Path,
    ) -> Vec<(&'static str, OsString)> {
        let mut variables = vec![("PATH", search_path), ("HOME", home.into()), ("TMPDIR", temporary.into())];
        // A stage is a filesystem of its own, and git would not look above it for its repository.
        variables.push(("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1".into()));
        variables.push(("GIT_CONFIG_SYSTEM", own.join("gitconfig").into()));
        variables.extend(self.base().variables.iter().map(|(name, path)| (*name, path.into())));
        variables
    }

    /// The user's PATH, without what the role cannot see. A command role must not find a program
    /// that its caller wrote.
    fn search_path(&self, role: &Role, granted: &[&Path]) -> Vec<PathBuf> {
        let is_usable = |entry: &PathBuf| {
            let real = resolve_existing_part(entry);
            is_within(&real, granted) && !(role.program().is_some() && self.files.is_writable(entry))
        };
        self.surroundings.search_path().into_iter().filter(is_usable).collect()
    }

    fn command_roles<'a>(&'a self, role: &'a Role) -> impl Iterator<Item = &'a str> {
        let is_command =
            |tool: &&str| self.policy.roles.get(*tool).is_some_and(|role| role.command.is_some());
        role.tools().iter().map(|tool| tool.as_str()).filter(is_command)
    }

    /// Puts each command role that `role` may call on its PATH, and says whether there were any.
    fn add_stubs(&self, role: &Role, layout: &mut Layout) -> Setup<bool> {
        if self.command_roles(role).next().is_none() {
            return Ok(false);
        }
        let (own, itself) =
            (Path::new(OWN), resolve(Path::new("/proc/self/exe")).step("find this executable")?);
        let script = format!("#!{OWN}/self {}\n", Part::Stub.argument()).into_bytes();
        let stub = |name| {
            entry(
                own.join("bin").join(name),
                Content::File { bytes: script.clone().into(), executable: true },
            )
        };
        layout.extend(self.command_roles(role).map(stub));
        layout.extend([entry(
            own.join("self"),
            Content::Host { source: itself.path.into(), access: Access::Read },
        )]);
        Ok(true)
    }
}

/// The Landlock rules for a role that has no view.
pub(super) fn degraded(rules: &FileRules, covers: &Covers) -> Setting {
    let mut setting = Setting::default();
    for grant in &rules.grants {
        let paths =
            if grant.is_base() { all_but(&grant.path, &covers.shut) } else { vec![grant.path.to_path_buf()] };
        setting.rights.extend(paths.into_iter().map(|path| (path.into(), grant.access)));
    }
    setting
}
