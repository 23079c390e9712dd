//! Who carries which label, and how it spreads through the places that they write.

use std::collections::BTreeMap;
use std::path::Path;

use cofferdam_policy::OsPath;
use serde::{Deserialize, Serialize};

use crate::{Label, LabelledTree, SourceLabel, Taint};

/// A place that a tainted worker could write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Mark {
    pub path: OsPath,
    pub taint: Taint,
}

/// A worker, together with the commands that it calls, since they share its pipes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LabelId(u64);

/// What becomes of a source that the policy says nothing of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnknownSourceRule {
    /// Nothing. For unmodified programs, and for tools that the policy trusts.
    Lenient,
    /// It taints what the worker returns and writes. A tool does as it is told, whatever it reads.
    OfOutput,
    /// It taints the worker itself. For the agent.
    Full,
}

#[derive(Debug)]
struct Entry {
    read: SourceLabel,
    unknown_sources: UnknownSourceRule,
    labelled_trees: Vec<LabelledTree>,
}

/// The labels of one run. Nothing here can lower one.
#[derive(Debug, Default)]
pub struct TaintTracker {
    marks: BTreeMap<OsPath, Taint>,
    subjects: BTreeMap<LabelId, Entry>,
    entered: u64,
    fresh: Vec<(Mark, bool)>,
}

fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

/// What reading the marked `path` gives.
fn read_back(path: &Path, taint: &Taint) -> SourceLabel {
    // Without this, a source would grow each time that it was passed on.
    let root = |source: &str| {
        source
            .rsplit(", written after reading ")
            .next()
            .unwrap_or_default()
            .to_owned()
    };
    let through =
        |source: &String| format!("{}, written after reading {}", path.display(), root(source));
    let taint = Taint {
        untrusted: taint.untrusted.as_ref().map(through),
        private: taint.private.as_ref().map(through),
        confidential: taint.confidential.as_ref().map(through),
    };
    SourceLabel {
        taint,
        presumed_untrusted: None,
    }
}

impl Entry {
    /// Says whether anything rose.
    fn absorb(
        &mut self,
        SourceLabel {
            taint,
            presumed_untrusted,
        }: &SourceLabel,
    ) -> bool {
        let has_risen = self.read.taint.absorb(taint);
        let kept = match self.unknown_sources {
            UnknownSourceRule::Lenient => return has_risen,
            UnknownSourceRule::OfOutput => &mut self.read.presumed_untrusted,
            UnknownSourceRule::Full => &mut self.read.taint.untrusted,
        };
        let is_first_doubt = kept.is_none() && presumed_untrusted.is_some();
        if is_first_doubt {
            kept.clone_from(presumed_untrusted);
        }
        has_risen || is_first_doubt
    }

    fn output(&self) -> Taint {
        let SourceLabel {
            taint,
            presumed_untrusted,
        } = self.read.clone();
        Taint {
            untrusted: taint.untrusted.or(presumed_untrusted),
            ..taint
        }
    }
}

impl TaintTracker {
    /// A tracker that starts with the marks of earlier runs.
    pub fn new(marks: Vec<Mark>) -> Self {
        let mut tracker = Self::default();
        tracker.add_marks(marks);
        tracker
    }

    /// Takes in the marks of other runs, for the places that are granted from now on.
    pub fn add_marks(&mut self, marks: Vec<Mark>) {
        for mark in marks {
            self.marks.entry(mark.path).or_default().absorb(&mark.taint);
        }
    }

    /// Adds a subject that starts with `taint`, and has no places yet.
    pub fn enter(&mut self, taint: Taint, unknown_sources: UnknownSourceRule) -> LabelId {
        self.entered += 1;
        let entry = Entry {
            read: SourceLabel {
                taint,
                presumed_untrusted: None,
            },
            unknown_sources,
            labelled_trees: Vec::new(),
        };
        self.subjects.insert(LabelId(self.entered), entry);
        LabelId(self.entered)
    }

    /// Forgets a subject that has ended. What it marked stays marked.
    pub fn leave(&mut self, label_id: LabelId) {
        self.subjects.remove(&label_id);
    }

    /// Lets `label_id` use `labelled_trees` from now on.
    pub fn grant(&mut self, label_id: LabelId, labelled_trees: &[LabelledTree]) {
        let Some(entry) = self.subjects.get_mut(&label_id) else {
            return;
        };
        for place in labelled_trees {
            if !entry.labelled_trees.contains(place) {
                entry.absorb(&place.source_label);
                for (path, taint) in self
                    .marks
                    .iter()
                    .filter(|(path, _)| overlap(path, &place.path))
                {
                    entry.absorb(&read_back(path, taint));
                }
                entry.labelled_trees.push(place.clone());
            }
        }
        self.spread(label_id);
    }

    /// Notes that `label_id` is about to read something.
    pub fn read(&mut self, label_id: LabelId, source_label: &SourceLabel) {
        if self
            .subjects
            .get_mut(&label_id)
            .is_some_and(|entry| entry.absorb(source_label))
        {
            self.spread(label_id);
        }
    }

    /// Marks all that `first` can write, and so taints whoever else can read it, and so on.
    fn spread(&mut self, first: LabelId) {
        let mut risen = vec![first];
        while let Some(writer) = risen.pop() {
            let output = self.subjects[&writer].output();
            let written = self.subjects[&writer]
                .labelled_trees
                .iter()
                .filter(|place| place.is_writable)
                .map(|place| {
                    let is_raised = place.is_partly_public || output.confidential.is_some();
                    let private = output.private.clone().filter(|_| is_raised);
                    Mark {
                        path: place.path.clone(),
                        taint: Taint {
                            private,
                            ..output.clone()
                        },
                    }
                });
            for mark in written
                .filter(|mark| mark.taint != Taint::default())
                .collect::<Vec<_>>()
            {
                let source_label = read_back(&mark.path, &mark.taint);
                for (reader, entry) in self
                    .subjects
                    .iter_mut()
                    .filter(|(reader, _)| **reader != writer)
                {
                    if entry
                        .labelled_trees
                        .iter()
                        .any(|place| overlap(&place.path, &mark.path))
                        && entry.absorb(&source_label)
                    {
                        risen.push(*reader);
                    }
                }
                let is_new = self
                    .marks
                    .entry(mark.path.clone())
                    .or_default()
                    .absorb(&mark.taint);
                self.fresh.push((mark, is_new));
            }
        }
    }

    /// The marks that have been made since this was last called, and whether each is new. Even an old one
    /// must be stored again, since the user may have accepted it meanwhile.
    pub fn take_fresh_marks(&mut self) -> Vec<(Mark, bool)> {
        std::mem::take(&mut self.fresh)
    }

    /// What governs the actions of `label_id`, which must not have left.
    pub fn taint(&self, label_id: LabelId) -> &Taint {
        &self.subjects[&label_id].read.taint
    }

    /// Whether an untrusted worker could have written some file that `label_id` can read.
    pub fn reads_untrusted_tree(&self, label_id: LabelId) -> bool {
        let marked = || {
            self.marks
                .iter()
                .filter(|(_, taint)| taint.untrusted.is_some())
        };
        self.subjects[&label_id]
            .labelled_trees
            .iter()
            .any(|place| marked().any(|(path, _)| overlap(path, &place.path)))
    }

    /// The labels that a worker would take on by being granted `labelled_trees`.
    pub fn label_of(&self, labelled_trees: &[LabelledTree]) -> Label {
        let marks = self.marks.iter().filter(|(path, _)| {
            labelled_trees
                .iter()
                .any(|place| overlap(path, &place.path))
        });
        let taints = marks
            .map(|(_, taint)| taint)
            .chain(labelled_trees.iter().map(|place| &place.source_label.taint));
        taints.fold(Label::default(), |label, taint| label.join(taint.label()))
    }

    /// What the results of `label_id` carry.
    pub fn output(&self, label_id: LabelId) -> Taint {
        self.subjects[&label_id].output()
    }
}
