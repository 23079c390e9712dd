//! Building a template. Its steps run in a sandbox like any other, under the same rules.

use std::fs::File;
use std::rc::Rc;

use cofferdam_ipc::{Fd, channel};
use cofferdam_policy::{ImageName, MAIN};
use cofferdam_protocol::daemon::{BuildStep, DaemonCommand, Defaults, StartCommand, StepReport};
use cofferdam_protocol::sandbox::{SandboxCommand, SandboxReport};
use cofferdam_protocol::service::{
    BuildFrom, BuildStatus, Fault, NewBuild, Recipe, ServiceError, Settings, Size, TemplateInfo,
    split_tag,
};
use cofferdam_protocol::setup::Step;
use cofferdam_protocol::text::{printable, shortened};
use cofferdam_state::runs::now;
use serde_json::json;
use tokio::sync::SetOnce;
use tokio::task::spawn_local;

use crate::Server;
use crate::base::{Base, BaseRecord};
use crate::keys::Key;
use crate::lifecycle::NewSandbox;
use crate::operator::USUAL_NAMES;
use crate::sandbox::Sandbox;
use crate::store::UPLOADS;
use crate::template::checked_tags;
use crate::templates::Own;

const TIMEOUT_SECONDS: u64 = 3600;
const MAX_STEPS: usize = 500;
const MAX_LOG_LINES: usize = 5000;
const MAX_LINE_BYTES: usize = 1000;
/// For a template's variables, user and directory together.
const MAX_DEFAULTS_BYTES: usize = 100 << 10;
/// E2B's own images, which its SDKs start from by default. The operator's templates stand for them.
const USUAL_IMAGES: [&str; 2] = ["e2bdev/base", "e2bdev/code-interpreter"];

/// One build, as it goes on.
#[derive(Clone)]
struct Build {
    key: &'static Key,
    template: Own,
    id: String,
}

/// The step that has failed, as [`BuildStatus::Failed`] names it, and why.
type Failure = (String, ServiceError);

fn at<E: Into<ServiceError>>(step: impl ToString) -> impl Fn(E) -> Failure {
    move |error| (step.to_string(), error.into())
}

impl Build {
    fn log(&self, text: &str) {
        let mut template = self.template.borrow_mut();
        let log = template.logs.entry(self.id.clone()).or_default();
        for line in text.lines().take(MAX_LOG_LINES.saturating_sub(log.len())) {
            let line = if log.len() + 1 < MAX_LOG_LINES {
                line
            } else {
                "(the rest of the log is left out)"
            };
            log.push((now(), printable(&shortened(line, MAX_LINE_BYTES)).into()));
        }
    }
}

fn describe(step: &BuildStep) -> String {
    match step {
        BuildStep::Run { command, .. } => format!("RUN {command}"),
        BuildStep::Copy { from, to, .. } => format!("COPY {from} {to}"),
        BuildStep::Environment(variables) => format!(
            "ENV {}",
            Vec::from_iter(variables.iter().map(|(name, _)| &**name)).join(" ")
        ),
        BuildStep::Directory(path) => format!("WORKDIR {path}"),
        BuildStep::User(name) => format!("USER {name}"),
    }
}

impl Server {
    /// The new build is the template's last.
    pub fn new_build(
        &self,
        key: &Key,
        NewBuild {
            name,
            mut tags,
            size,
        }: NewBuild,
    ) -> Result<TemplateInfo, ServiceError> {
        let (name, tag) = split_tag(&name);
        tags.extend(tag.map(Into::into));
        let (tags, usual) = (
            checked_tags(tags)?,
            self.use_template(key, USUAL_NAMES[0])?.1,
        );
        self.require_storage(key)?;
        self.require_kind(key, name, false)?;
        let own = self.templates.own_or_new(key, Some(name))?;
        let mut template = own.borrow_mut();
        let id = template.add_build(tags, self.filled_in(&usual, size));
        template.sizes.insert(id, size);
        template.save(&self.store)?;
        Ok(template.info.clone())
    }

    pub fn start_build(
        &'static self,
        key: &'static Key,
        name: &str,
        id: String,
        recipe: Recipe,
    ) -> Result<(), ServiceError> {
        let template = self.templates.own(key, name)?;
        if recipe.steps.len() > MAX_STEPS {
            return Err(Fault::Invalid.because(format!("a build has a limit of {MAX_STEPS} steps")));
        }
        let size = template.borrow_mut().begin_build(&id)?;
        template.borrow_mut().save(&self.store)?;
        let build = Build { key, template, id };
        spawn_local(async move {
            let built = self.build(&build, recipe, size).await;
            if self.templates.has(&build.template)
                && let Err(error) = self.finish_build(&build, built)
            {
                self.log.warn(
                    "not stored",
                    json!({ "build": build.id, "text": error.message }),
                );
            }
        });
        Ok(())
    }

    fn finish_build(
        &self,
        build: &Build,
        built: Result<Rc<Base>, Failure>,
    ) -> Result<(), ServiceError> {
        let why = built.as_ref().map_or_else(
            |(_, error)| error.message.clone(),
            |_| "the build is ready".into(),
        );
        build.log(&why);
        let mut template = build.template.borrow_mut();
        self.log.info(
            "built",
            json!({ "template": template.info.id, "key": build.key.name, "text": why }),
        );
        match built {
            // Only this is a change. A build that fails must outdate nothing on other nodes.
            Ok(base) => {
                template.finish_build(&build.id, base)?;
                self.mark_changed(&build.key.name, &mut template.info);
            }
            Err((step, _)) => {
                template.build(&build.id)?.status = BuildStatus::Failed {
                    step,
                    why: shortened(&why, 4000).into(),
                }
            }
        }
        if !template
            .info
            .builds
            .iter()
            .any(|other| matches!(other.status, BuildStatus::Building | BuildStatus::Waiting))
        {
            cofferdam_files::tree::remove_tree(
                &self.store.top.join(UPLOADS).join(&template.info.id),
            );
        }
        Ok(template.save(&self.store)?)
    }

    async fn build(
        &'static self,
        build: &Build,
        recipe: Recipe,
        size: Size,
    ) -> Result<Rc<Base>, Failure> {
        let Recipe {
            from,
            steps,
            start,
            ready,
        } = recipe;
        let base = self.find_base(build, from).await.map_err(at("base"))?;
        let sandbox = self
            .make_for_build(build, base, size)
            .await
            .map_err(at("base"))?;
        let built = async {
            let mut record = BaseRecord {
                size: sandbox.record.borrow().size,
                ..sandbox.base.record.clone()
            };
            for (step, number) in steps.iter().zip(1..) {
                build.log(&format!("[{number}/{}] {}", steps.len(), describe(step)));
                record.defaults = self
                    .run_step(build, &sandbox, step)
                    .await
                    .map_err(at(number))?;
            }
            record.defaults.environment.remove("E2B_SANDBOX_ID");
            if start.is_some() || ready.is_some() {
                record.start = Some(StartCommand {
                    start,
                    ready,
                    defaults: record.defaults.clone(),
                });
            }
            let _turn = sandbox.turn.lock().await;
            self.copy_to_base(&sandbox, record)
                .await
                .map_err(at("finalize"))
        };
        let built = built.await;
        self.end_build(&sandbox).await.map_err(at("finalize"))?;
        let base = built?;
        // A start command that does not work should fail the build, and not each later sandbox.
        if let Some(start) = base.record.start.clone() {
            build.log("trying the start command");
            let trial = self
                .make_for_build(build, base.clone(), size)
                .await
                .map_err(at("finalize"))?;
            let started = async {
                self.run_start_command(&*trial.require_running()?, start)
                    .await
            }
            .await;
            started
                .and(self.end_build(&trial).await)
                .map_err(at("finalize"))?;
        }
        Ok(base)
    }

    async fn make_for_build(
        &'static self,
        build: &Build,
        base: Rc<Base>,
        size: Size,
    ) -> Result<Rc<Sandbox>, ServiceError> {
        let info = build.template.borrow().info.clone();
        let most = self
            .limits_of(&base)
            .time
            .map_or(u64::MAX, |time| time.as_secs());
        let timeout = Some(TIMEOUT_SECONDS.min(most));
        let new = NewSandbox {
            base,
            template: (info.id, info.name),
            timeout,
            size,
            settings: Settings::default(),
            is_build: true,
        };
        self.make(build.key, new).await
    }

    async fn end_build(&self, sandbox: &Sandbox) -> Result<(), ServiceError> {
        let _turn = sandbox.turn.lock().await;
        self.kill(sandbox, "its build is over").await
    }

    async fn find_base(
        &'static self,
        build: &Build,
        from: BuildFrom,
    ) -> Result<Rc<Base>, ServiceError> {
        let name: ImageName = match from {
            BuildFrom::Template(name) => return Ok(self.use_template(build.key, &name)?.1),
            BuildFrom::Image(name) => name.parse().map_err(|why| Fault::Invalid.because(why))?,
        };
        let usual = USUAL_IMAGES
            .iter()
            .position(|usual| name.is_on_docker_hub() && name.repository() == *usual);
        if let Some(base) = self.templates.shared_with_image(&name) {
            Ok(base)
        } else if let Some(template) = usual.map(|position| USUAL_NAMES[position]) {
            build.log(&format!(
                "the server's template {template} stands for {name}"
            ));
            Ok(self.use_template(build.key, template)?.1)
        } else {
            self.pull(build, name).await
        }
    }

    /// Under the rules of `main`, which the build then has too.
    async fn pull(&'static self, build: &Build, name: ImageName) -> Result<Rc<Base>, ServiceError> {
        let mut policy = self.roles[MAIN].clone();
        let main = policy.main();
        (main.kind, main.grants.read, main.grants.write) = Default::default();
        let (_place, pulled) = (self.take_slot(build.key)?, Rc::<SetOnce<String>>::default());
        let (logged, heard) = (build.clone(), pulled.clone());
        let supervisor = self.start_supervisor(move |report| match report {
            // It is sent only once.
            SandboxReport::Pulled(id) => _ = heard.set(id),
            SandboxReport::Said(text) | SandboxReport::Ended(text) => logged.log(&text),
        })?;
        supervisor
            .channel
            .send(SandboxCommand::Pull {
                name,
                policy: Box::new(policy),
            })
            .await
            .step("pull the image")?;
        let why = tokio::select! {
            id = pulled.wait() => {
                let record = BaseRecord { role: MAIN.into(), image: Some(id.clone()), ..BaseRecord::default() };
                return Ok(Base::create(&self.store, record)?);
            }
            why = supervisor.ended.wait() => return Err(Fault::Invalid.because(why)),
            () = tokio::time::sleep(std::time::Duration::from_secs(TIMEOUT_SECONDS)) => "the pull has run out of time",
            () = self.until_draining() => "the server is stopping",
        };
        supervisor.kill();
        Err(Fault::Failed.because(why))
    }

    /// Returns what later steps, and the template's sandboxes, start with.
    async fn run_step(
        &self,
        build: &Build,
        sandbox: &Sandbox,
        step: &BuildStep,
    ) -> Result<Defaults, ServiceError> {
        let ended = || {
            Fault::Failed.because("the build's sandbox has ended: it ran out of time or of disk space, or the server is stopping")
        };
        let archive = match step {
            BuildStep::Copy { hash, .. } => {
                File::open(self.upload_path(&build.template, hash)?).ok()
            }
            _ => None,
        };
        let (reports, reply_to) = channel().step("run the step")?;
        let command = DaemonCommand::Step {
            step: step.clone(),
            archive: archive.map(|file| Fd(file.into())),
            reply_to,
        };
        sandbox
            .running()
            .ok_or_else(ended)?
            .tell_daemon(command)
            .await?;
        let reports = reports.into_async().step("run the step")?;
        loop {
            match reports.receive().await.map_err(|_| ended())? {
                StepReport::Output(text) => build.log(&text),
                StepReport::Done(Ok(defaults))
                    if json!(defaults).to_string().len() <= MAX_DEFAULTS_BYTES =>
                {
                    return Ok(defaults);
                }
                StepReport::Done(Ok(_)) => {
                    return Err(Fault::TooLarge.because(format!(
                        "the variables are over the limit of {} KiB",
                        MAX_DEFAULTS_BYTES >> 10
                    )));
                }
                StepReport::Done(Err(why)) => return Err(Fault::Invalid.because(why)),
            }
        }
    }
}
