//! The stage in which a run without `--stage` leaves what the user must accept.

use std::cell::OnceCell;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cofferdam_files::read_through_no_link;
use cofferdam_plan::helper;
use cofferdam_protocol::confinement::Overlay;
use cofferdam_protocol::helper::{Finding, Input, Question};
use cofferdam_protocol::notice::Note;
use cofferdam_stage::{Change, Pending, Stage};

use crate::context::Context;

const MAX_HEAD_BYTES: u64 = 8 << 10;
const MAX_INDEX_BYTES: u64 = 96 << 20;

pub struct PendingStage {
    context: Rc<Context>,
    project: PathBuf,
    git: Option<PathBuf>,
    stage: OnceCell<Stage>,
}

impl PendingStage {
    pub fn new(context: Rc<Context>, project: &Path, git: Option<&Path>) -> Self {
        Self {
            context,
            project: project.into(),
            git: git.map(PathBuf::from),
            stage: OnceCell::new(),
        }
    }

    pub fn opened(&self) -> Option<&Stage> {
        self.stage.get()
    }

    /// Most runs have no need of one, so it is made late.
    pub fn open(&self) -> io::Result<&Stage> {
        if let Some(stage) = self.stage.get() {
            return Ok(stage);
        }
        let stage = Stage::create_pending(&self.context.host_env.state, &self.project)?;
        Ok(self.stage.get_or_init(|| stage))
    }

    /// Takes up what an earlier run has left, and returns an overlay for each of `directories` at least.
    pub fn overlays(&self, directories: &[&Path]) -> io::Result<Vec<Overlay>> {
        let reporter = &self.context.reporter;
        if self.stage.get().is_none() {
            let Pending { usable, others } =
                Pending::find(&self.context.host_env.state, &self.project, &self.head());
            for other in others {
                let conflicts = other
                    .conflicts()
                    .unwrap_or_default()
                    .iter()
                    .map(|path| self.name(path))
                    .collect();
                reporter.note(Note::PendingNotSeen {
                    id: other.id,
                    conflicts,
                });
            }
            usable
                .into_iter()
                .for_each(|stage| _ = self.stage.get_or_init(|| stage));
        }
        if directories.is_empty() {
            return Ok(Vec::new());
        }
        let stage = self.open()?;
        stage.resume(directories, directories, &|warning| reporter.warn(warning))?;
        Ok(stage.overlays())
    }

    /// Says what waits in it, or removes it.
    pub fn finish(&self) {
        let Some(stage) = self
            .stage
            .get()
            .filter(|stage| !(stage.is_empty() && stage.discard().is_ok()))
        else {
            return;
        };
        let files = stage.changes(&|_, _| false).unwrap_or_default();
        let is_tracked = self.is_any_tracked(&files);
        // If that fails, later runs see the files on any branch.
        _ = stage.tie_to_branch(&if is_tracked { self.head() } else { Vec::new() });
        let settings = stage
            .git_settings()
            .into_iter()
            .flat_map(|settings| settings.edits);
        let changes = settings
            .map(|(edit, _)| format!("git's {}", edit.key))
            .chain(files.iter().map(|change| self.name(&change.path())));
        self.context.reporter.note(Note::Pending {
            id: stage.id.clone(),
            changes: changes.collect(),
            is_tracked,
        });
    }

    fn name(&self, path: &Path) -> String {
        path.strip_prefix(&self.context.host_env.directory)
            .unwrap_or(path)
            .display()
            .to_string()
    }

    fn head(&self) -> Vec<u8> {
        let head = self
            .git
            .as_ref()
            .map(|git| read_through_no_link(&git.join("HEAD"), MAX_HEAD_BYTES));
        head.and_then(Result::ok).unwrap_or_default()
    }

    /// Whether git seems to have made one of `changes`: it knows the file as the run left it.
    fn is_any_tracked(&self, changes: &[Change]) -> bool {
        let Some(git) = self.git.as_ref().filter(|_| !changes.is_empty()) else {
            return false;
        };
        let paths = changes
            .iter()
            .map(|change| {
                change
                    .path()
                    .strip_prefix(&self.project)
                    .unwrap_or(Path::new(""))
                    .into()
            })
            .collect();
        let index = read_through_no_link(&git.join("index"), MAX_INDEX_BYTES)
            .unwrap_or_default()
            .into();
        let Ok(Finding::GitIndex(entries)) = helper::ask(Question::Read {
            layers: self.context.layers,
            input: Input::GitIndex { index, paths },
        }) else {
            return false;
        };
        changes.iter().zip(entries).any(|(change, entry)| {
            entry.map(|entry| entry.modified) == change.modified().map(|time| time as u32)
        })
    }
}
