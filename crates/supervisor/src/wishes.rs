//! Planning afresh, with the further grants that the user has given. The ceilings are checked here,
//! against the supervisor's own policy.

use std::cell::RefCell;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_jail::plan::{Needs, OwnFiles, Planner, Watch, resolve_existing_part};
use cofferdam_jail::{Setup, Step};
use cofferdam_policy::path_class::{EntryKind, PathClass, Tree};
use cofferdam_policy::{
    Access, FileGrant, FileRules, FileVerdict, MAIN, OsPath, PathGrant, Policy, Role, Sourced, Wish,
};
use cofferdam_protocol::broker::Chart;
use cofferdam_protocol::guard::GuardOrder;
use cofferdam_protocol::zygote::ZygoteOrder;

use crate::plans::Plans;
use crate::{Notice, Supervisor};

/// What it takes to plan the run's roles again.
pub struct Planning {
    pub roles: Vec<(String, Needs)>,
    pub own: OwnFiles,
    pub litter: PathBuf,
    /// From each time that they were planned.
    pub kept: RefCell<Vec<(Watch, Vec<File>)>>,
}

impl Supervisor {
    /// `wish`, with its path resolved, if some role may be given it.
    pub(crate) fn vet(&self, wish: Wish) -> Result<Wish, String> {
        let wish = match wish {
            Wish::Path(path, access) => {
                Wish::Path(resolve_existing_part(&self.surroundings.anchor(&path)).into(), access)
            }
            host => host,
        };
        let is_staged = |path: &OsPath| self.stage.iter().all(|stage| stage.covers(path));
        let is_covered = self.policy.roles.iter().any(|(name, role)| {
            name != MAIN
                && match &wish {
                    Wish::Path(path, access) => self.within_ceiling(role, path, *access).is_some(),
                    Wish::Host(host) => role.may_ask.net.iter().any(|rule| rule.covers_host(host)),
                }
        });
        match &wish {
            _ if !is_covered => Err("it is beyond every role's may_ask".into()),
            Wish::Path(path, _) if !path.exists() => Err("it does not exist".into()),
            Wish::Path(path, Access::Write) if !is_staged(path) => {
                Err("its changes would not be staged".into())
            }
            _ => Ok(wish),
        }
    }

    fn widened(&self, wishes: &[Wish]) -> Policy {
        let mut policy = self.policy.clone();
        for (_, role) in policy.roles.iter_mut().filter(|(name, _)| *name != MAIN) {
            for wish in wishes {
                match wish {
                    Wish::Path(path, Access::Write)
                        if let Some(grant) = self.within_ceiling(role, path, Access::Write) =>
                    {
                        role.write.push(grant)
                    }
                    // Leave to write is also leave to read, for a tool that can do no more.
                    Wish::Path(path, _) => role.read.extend(self.within_ceiling(role, path, Access::Read)),
                    Wish::Host(host) => {
                        let narrowed = role
                            .may_ask
                            .net
                            .iter()
                            .filter_map(|rule| Some(rule.source.clone().gives(rule.narrowed_to(host)?)));
                        role.net.extend(narrowed);
                    }
                }
            }
        }
        policy
    }

    /// The grant of `path`, if granting the whole ceiling would give as much. Planning also
    /// withholds what only a survey of the ceiling can find, such as the hooks that a git config names.
    fn within_ceiling(&self, role: &Role, path: &OsPath, access: Access) -> Option<Sourced<PathGrant>> {
        let real = |path: &OsPath| resolve_existing_part(&self.surroundings.anchor(path));
        let grants = [(&role.may_ask.read, Access::Read), (&role.may_ask.write, Access::Write)]
            .into_iter()
            .flat_map(|(trees, access)| {
                trees.iter().map(move |tree| FileGrant {
                    path: real(tree).into(),
                    access,
                    source: tree.source.clone(),
                })
            });
        let own = self.surroundings.own_directories().into_iter();
        let ceiling = FileRules {
            home: self.surroundings.home.clone().into(),
            grants: grants.collect(),
            hide: role.hide.iter().map(|glob| glob.source.clone().gives(glob.anchored(real))).collect(),
            sealed: own.map(|path| cofferdam_policy::Source::built_in("").gives(path.into())).collect(),
            protected: Vec::new(),
        };
        let top = &ceiling.grant_over(path)?.path;
        let entry = |path: &Path| Some(path.symlink_metadata().ok()?.file_type().into());
        let tree = Tree { root: top, home: &ceiling.home, entry: &entry };
        let is_obeyed =
            tree.classify(path, entry(path).unwrap_or(EntryKind::Other)).0 == PathClass::Protected;
        match ceiling.decide(path, access, path.is_dir()) {
            FileVerdict::Allowed(source)
                if real(path) == **path && !(is_obeyed && access == Access::Write) =>
            {
                Some(source.gives(PathGrant { part_of: Some(top.clone()), ..path.clone().into() }))
            }
            _ => None,
        }
    }

    /// Plans the workers that start from now on. The zygote's answer arrives in `oversee`, and a
    /// failure there stops the run.
    pub(crate) async fn widen(&self, wishes: Vec<Wish>) -> Setup<Chart> {
        let wishes: Vec<Wish> =
            wishes.into_iter().filter(|wish| self.vet(wish.clone()).as_ref() == Ok(wish)).collect();
        let (policy, Planning { roles, own, litter, kept }) = (self.widened(&wishes), &self.planning);
        let roles: Vec<_> = roles.iter().map(|(name, needs)| (name.as_str(), *needs)).collect();
        let names: Vec<&str> = roles.iter().map(|(name, _)| *name).collect();
        let mut planner =
            Planner::new(&self.surroundings, &policy, &names, own, self.layers, litter.clone())?;
        let (plans, views) =
            Plans::make(&mut planner, &policy, &roles, &self.surroundings.directory, self.plans().views)?;
        planner.warnings().into_iter().for_each(|warning| self.notify(Notice::Warning(warning)));
        kept.borrow_mut().push((planner.watch, planner.locks));
        self.zygote
            .send(ZygoteOrder::Build { staged: Vec::new(), views: views.to_build })
            .await
            .step("reach the zygote")?;
        if let Some(guard) = &self.guard {
            guard
                .send(GuardOrder { views: views.to_guard, is_staged: self.stage.is_some() })
                .await
                .step("reach the guard")?;
        }
        self.plans.replace(Rc::new(plans));
        self.spares.clear();
        Ok(self.plans().chart(policy, true))
    }
}
