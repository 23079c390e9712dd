//! Getting images into the store. Each pull and each import is a run of its own, in which the
//! supervisor reads nothing of the image.

mod login;

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_files::tree::remove_tree;
use cofferdam_ipc::{Fd, codec};
use cofferdam_policy::{ImageName, Limits, MAIN, Policy, PolicyError};
use cofferdam_protocol::broker::Outcome;
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::image::{self, ImageAnswer, Login, Pull, Root, Unpack};
use cofferdam_protocol::setup::{SetupError, Step, failure};
use cofferdam_protocol::text::{one_line, shortened};
use cofferdam_state::images::{Image, Images};
use cofferdam_state::{HostEnv, live};
use cofferdam_stdio::messages;

use crate::console::{Console, Detail};
use crate::load::Loaded;
use crate::{Executable, Notice, Resolved, Run, RunError, RunOptions, Task, supervise};

/// Those of the puller and the unpacker. The second keeps the name of each file in a layer.
pub(crate) const LIMITS: Limits = Limits {
    memory: Some(2 << 30),
    processes: None,
    time: None,
    output: None,
    scratch: None,
};
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// A token may expire while a large image is pulled. What has arrived by then is kept.
const MAX_LOGINS: usize = 4;

/// A run that gets an image.
pub struct ImageTask {
    /// What the audit log calls it.
    pub description: String,
    /// The directory that the workers fill.
    pub work: PathBuf,
    /// A layout of the user's, for the unpacker to read.
    pub source: Option<PathBuf>,
    /// Without this, the image is at hand.
    pub pull: Option<Pull>,
    /// What to do then.
    pub unpack: Unpack,
}

/// All that is needed to start such runs.
#[expect(missing_docs)]
pub struct Fetcher<'a> {
    pub host_env: &'a HostEnv,
    pub layers: Layers,
    pub executable: &'a Executable,
    pub show: Rc<dyn Fn(Notice)>,
}

/// Shows a pull on standard error. On a terminal, a line about one layer replaces the one before.
pub fn on_console() -> Rc<dyn Fn(Notice)> {
    let (console, is_terminal) = (Console::new(Detail::Trouble), io::stderr().is_terminal());
    let last_subject = std::cell::RefCell::new(None);
    Rc::new(move |notice| match notice {
        Notice::Progress(text) => {
            let line = one_line(&shortened(&text, 60)).into_owned();
            let subject = line.split(':').next().map(String::from);
            if last_subject.replace(subject.clone()) == subject && is_terminal {
                messages::write("\x1b[A\x1b[K");
            }
            console.say(&line);
        }
        other => {
            last_subject.take();
            console.show(other)
        }
    })
}

impl Fetcher<'_> {
    fn store(&self) -> Images {
        Images::within(&self.host_env.state)
    }

    /// The stored image of this name, which is pulled if there is none.
    pub fn find_or_pull(&self, name: &ImageName, user: &Policy) -> Result<Image, RunError> {
        match self.store().find(name).step("read the store of images")? {
            Some(image) => Ok(image),
            None => Ok(self.pull(name, user)?.0),
        }
    }

    /// Pulls an image that the user has named, with the `[network]` of their policy and their
    /// login for Docker. Also returns whether it is new.
    pub fn pull(&self, name: &ImageName, user: &Policy) -> Result<(Image, bool), RunError> {
        let stored = self.store().find(name).step("read the store of images")?;
        let policy = login::policy_for(name, user);
        let digest = stored.as_ref().map(|image| image.facts.digest.clone());
        let pulled = self.tidily(|| {
            let pulled = self.pull_with(name, digest, &policy, true)?;
            let name_it = |image: &Image| self.store().name(image, name);
            pulled
                .iter()
                .try_for_each(name_it)
                .step("store the image")?;
            Ok(pulled
                .map(|image| (image, true))
                .or(stored.map(|image| (image, false))))
        })?;
        Ok(pulled.ok_or_else(|| out_of_turn(name))?)
    }

    /// Pulls an image for a tenant, as far as `policy` allows, and gives it no name.
    pub fn pull_unnamed(&self, name: &ImageName, policy: &Policy) -> Result<Image, RunError> {
        let pulled = self.tidily(|| self.pull_with(name, None, policy, false))?;
        Ok(pulled.ok_or_else(|| out_of_turn(name))?)
    }

    /// Nothing, if the registry has the image whose digest is `stored`.
    fn pull_with(
        &self,
        name: &ImageName,
        stored: Option<String>,
        policy: &Policy,
        is_users: bool,
    ) -> Result<Option<Image>, RunError> {
        let step = format!("pull {name}");
        let mut image = self.store().begin().step(&step)?;
        let (mut login, mut next_policy, mut logins) = (Login::Anonymous, policy.clone(), 0);
        loop {
            let task = ImageTask {
                description: format!("image pull {name}"),
                work: image.directory().join("work"),
                source: None,
                pull: Some(Pull {
                    name: name.clone(),
                    stored: stored.clone(),
                    login,
                }),
                unpack: Unpack {
                    source: image::Source::Pulled,
                    wanted: None,
                },
            };
            (login, next_policy) = match self.run(task, next_policy, &step)? {
                ImageAnswer::Unpacked(facts) => {
                    image.finish(facts).step(&step)?;
                    return Ok(Some(image));
                }
                ImageAnswer::Unchanged => return Ok(None),
                ImageAnswer::NeedsLogin(realm) if is_users && logins < MAX_LOGINS => {
                    let with_login =
                        login::with_password(policy, name, realm.as_deref(), self.host_env);
                    let with_login = with_login.map_err(|why| failure(&step, why))?;
                    logins += if realm.is_some() { 1 } else { MAX_LOGINS };
                    (realm.map_or(Login::Anonymous, Login::GetToken), with_login)
                }
                ImageAnswer::Token(token) if logins > 0 => (Login::Token(token), policy.clone()),
                _ => return Err(failure(step, login::REFUSED).into()),
            };
        }
    }

    /// Stores the image in an archive or a directory. `-` is standard input.
    pub fn import(
        &self,
        path: &Path,
        name: Option<ImageName>,
    ) -> Result<(ImageName, Image), RunError> {
        let step = format!("import {}", path.display());
        let archive = |file: io::Result<_>| file.map(Fd).map(image::Source::Archive).step(&step);
        let (source, directory) = if path == Path::new("-") {
            (archive(io::stdin().as_fd().try_clone_to_owned())?, None)
        } else if path.is_dir() {
            (
                image::Source::Directory,
                Some(path.canonicalize().step(&step)?),
            )
        } else {
            (archive(File::open(path).map(Into::into))?, None)
        };
        self.tidily(|| {
            let mut image = self.store().begin().step(&step)?;
            let task = ImageTask {
                description: format!("image {step}"),
                work: image.directory().join("work"),
                source: directory,
                pull: None,
                unpack: Unpack { source, wanted: name.clone() },
            };
            let mut policy = Policy::default();
            policy.main();
            let ImageAnswer::Unpacked(facts) = self.run(task, policy, &step)? else {
                return Err(failure(&step, "the unpacker spoke out of turn").into());
            };
            let is_named = name.is_some();
            let name = name.or_else(|| facts.name.as_ref()?.parse().ok());
            let name = name.ok_or_else(|| failure(&step, "it has no name; give one after its path"))?;
            // A stranger's archive could otherwise take the place of any image that the user trusts.
            if !is_named && self.store().find(&name).step(&step)?.is_some() {
                let why = format!("it calls itself {name}, which is taken; to replace that, give the name after its path");
                return Err(failure(&step, why).into());
            }
            // A name with a digest is taken for that content, and is never pulled again.
            if cofferdam_policy::is_digest(name.version()) && name.version() != facts.digest {
                let why = format!("its digest is {}, so it cannot be called {name}", facts.digest);
                return Err(failure(&step, why).into());
            }
            image.finish(facts).step(&step)?;
            self.store().name(&image, &name).step(&step)?;
            Ok((name, image))
        })
    }

    /// Afterwards, removes what has failed and what has been replaced.
    fn tidily<T>(&self, work: impl FnOnce() -> Result<T, RunError>) -> Result<T, RunError> {
        let result = work();
        // What stays is removed by the next sweep.
        _ = self.store().sweep();
        result
    }

    fn run(&self, task: ImageTask, policy: Policy, step: &str) -> Result<ImageAnswer, SetupError> {
        if !self.layers.namespaces {
            return Err(failure(step, "that needs user namespaces"));
        }
        let run = Run {
            task: Task::Image(Box::new(task)),
            resolved: Resolved {
                loaded: Loaded::from(policy),
                host_env: self.host_env.clone(),
                layers: self.layers,
            },
            executable: self.executable.clone(),
            options: RunOptions::default(),
        };
        match supervise(run, self.show.clone()).map_err(|why| failure(step, why))? {
            Outcome::Answer(answer) if answer.size() <= MAX_ANSWER_BYTES => {
                codec::decode(&answer.to_vec().step(step)?).step(step)
            }
            other => Err(failure(step, other.summary())),
        }
    }
}

fn out_of_turn(name: &ImageName) -> SetupError {
    failure(format_args!("pull {name}"), "the puller spoke out of turn")
}

/// Checks that no role of a run has an image that it could not use.
pub(crate) fn check_roles(policy: &Policy, runs_command: bool) -> Result<(), PolicyError> {
    let roles = policy.reachable_from(MAIN).into_iter();
    let mut others = roles.filter(|name| !(runs_command && *name == MAIN));
    match others.find_map(|name| policy.roles[name].kind.image.as_ref()) {
        Some(image) => Err(PolicyError::new(
            &image.source,
            "only the command after `cofferdam run`, and a template of `cofferdam serve`, can have an image",
        )),
        None => Ok(()),
    }
}

/// Readies `directory` to be the `own` of a [`Root`]. What a worker wrote there earlier stays.
pub fn prepare_own_directory(directory: &Path) -> io::Result<()> {
    // An overlay that does not sync refuses to use its work directory twice.
    remove_tree(&directory.join(Root::WORK));
    [Root::UPPER, Root::WORK, Root::EMPTY]
        .iter()
        .try_for_each(|name| fs::create_dir_all(directory.join(name)))
}

/// Gives the command of the run `id` its image, if it has one. Keep the result until the run is over.
pub(crate) fn use_for_command(run: &mut Run, id: &str) -> Result<Option<Image>, RunError> {
    let Resolved {
        loaded,
        host_env,
        layers,
    } = &run.resolved;
    let named = loaded
        .policy
        .roles
        .get(MAIN)
        .and_then(|main| main.kind.image.as_ref());
    let Some(name) = named.filter(|_| matches!(run.task, Task::Command(_) | Task::Commands)) else {
        return Ok(None);
    };
    let fetcher = Fetcher {
        host_env,
        layers: *layers,
        executable: &run.executable,
        show: on_console(),
    };
    let image = fetcher.find_or_pull(name, &loaded.policy)?;
    // As one of the run's own files, it is removed even if the run is killed.
    let own = live::file(&host_env.state, id, "root")
        .and_then(|own| prepare_own_directory(&own).map(|()| own));
    run.options.root = Some(Root {
        image: Some(image.root().into()),
        changes: None,
        own: own
            .step("create a directory for the image's changes")?
            .into(),
        environment: image.facts.environment.clone(),
    });
    Ok(Some(image))
}
