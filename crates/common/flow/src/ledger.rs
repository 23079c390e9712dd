//! Who carries which label, and how it spreads through the places that they write.

use std::collections::BTreeMap;
use std::path::Path;

use cofferdam_policy::OsPath;
use serde::{Deserialize, Serialize};

use crate::{Label, Place, Reading, Taint};

/// A place that a tainted worker could write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Mark {
    pub path: OsPath,
    pub taint: Taint,
}

/// A worker, together with the commands that it calls, since they share its pipes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject(u64);

/// What becomes of a source that the policy says nothing of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caution {
    /// Nothing. For unmodified programs, and for tools that the policy trusts.
    Lenient,
    /// It taints what the worker returns and writes. A tool does as it is told, whatever it reads.
    OfOutput,
    /// It taints the worker itself. For the agent.
    Full,
}

#[derive(Debug)]
struct Entry {
    read: Reading,
    caution: Caution,
    places: Vec<Place>,
}

/// The labels of one run. Nothing here can lower one.
#[derive(Debug, Default)]
pub struct Ledger {
    marks: BTreeMap<OsPath, Taint>,
    subjects: BTreeMap<Subject, Entry>,
    entered: u64,
    fresh: Vec<(Mark, bool)>,
}

fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

/// What reading the marked `path` gives.
fn read_back(path: &Path, taint: &Taint) -> Reading {
    // Without this, a source would grow each time that it was passed on.
    let root = |source: &str| source.rsplit(", written after reading ").next().unwrap_or_default().to_owned();
    let through = |source: &String| format!("{}, written after reading {}", path.display(), root(source));
    let taint = Taint {
        untrusted: taint.untrusted.as_ref().map(through),
        private: taint.private.as_ref().map(through),
    };
    Reading { taint, doubt: None }
}

impl Entry {
    /// Says whether anything rose.
    fn absorb(&mut self, Reading { taint, doubt }: &Reading) -> bool {
        let has_risen = self.read.taint.absorb(taint);
        let kept = match self.caution {
            Caution::Lenient => return has_risen,
            Caution::OfOutput => &mut self.read.doubt,
            Caution::Full => &mut self.read.taint.untrusted,
        };
        let is_first_doubt = kept.is_none() && doubt.is_some();
        if is_first_doubt {
            kept.clone_from(doubt);
        }
        has_risen || is_first_doubt
    }

    fn output(&self) -> Taint {
        let Reading { taint, doubt } = self.read.clone();
        Taint { untrusted: taint.untrusted.or(doubt), ..taint }
    }
}

impl Ledger {
    /// A ledger that starts with the marks of earlier runs.
    pub fn new(marks: Vec<Mark>) -> Self {
        let mut ledger = Self::default();
        marks.into_iter().for_each(|mark| _ = ledger.marks.entry(mark.path).or_default().absorb(&mark.taint));
        ledger
    }

    /// Adds a subject that starts with `taint`, and has no places yet.
    pub fn enter(&mut self, taint: Taint, caution: Caution) -> Subject {
        self.entered += 1;
        let entry = Entry { read: Reading { taint, doubt: None }, caution, places: Vec::new() };
        self.subjects.insert(Subject(self.entered), entry);
        Subject(self.entered)
    }

    /// Forgets a subject that has ended. What it marked stays marked.
    pub fn leave(&mut self, subject: Subject) {
        self.subjects.remove(&subject);
    }

    /// Lets `subject` use `places` from now on.
    pub fn grant(&mut self, subject: Subject, places: &[Place]) {
        let Some(entry) = self.subjects.get_mut(&subject) else { return };
        for place in places {
            if !entry.places.contains(place) {
                entry.absorb(&place.reading);
                for (path, taint) in self.marks.iter().filter(|(path, _)| overlap(path, &place.path)) {
                    entry.absorb(&read_back(path, taint));
                }
                entry.places.push(place.clone());
            }
        }
        self.spread(subject);
    }

    /// Notes that `subject` is about to read something.
    pub fn read(&mut self, subject: Subject, reading: &Reading) {
        if self.subjects.get_mut(&subject).is_some_and(|entry| entry.absorb(reading)) {
            self.spread(subject);
        }
    }

    /// Marks all that `first` can write, and so taints whoever else can read it, and so on.
    fn spread(&mut self, first: Subject) {
        let mut risen = vec![first];
        while let Some(writer) = risen.pop() {
            let output = self.subjects[&writer].output();
            let written =
                self.subjects[&writer].places.iter().filter(|place| place.is_writable).map(|place| {
                    let private = output.private.clone().filter(|_| place.is_partly_public);
                    Mark { path: place.path.clone(), taint: Taint { private, ..output.clone() } }
                });
            for mark in written.filter(|mark| mark.taint != Taint::default()).collect::<Vec<_>>() {
                let reading = read_back(&mark.path, &mark.taint);
                for (reader, entry) in self.subjects.iter_mut().filter(|(reader, _)| **reader != writer) {
                    if entry.places.iter().any(|place| overlap(&place.path, &mark.path))
                        && entry.absorb(&reading)
                    {
                        risen.push(*reader);
                    }
                }
                let is_new = self.marks.entry(mark.path.clone()).or_default().absorb(&mark.taint);
                self.fresh.push((mark, is_new));
            }
        }
    }

    /// The marks that have been made since this was last called, and whether each is new. Even an old one
    /// must be stored again, since the user may have accepted it meanwhile.
    pub fn take_fresh_marks(&mut self) -> Vec<(Mark, bool)> {
        std::mem::take(&mut self.fresh)
    }

    /// What governs the actions of `subject`, which must not have left.
    pub fn taint(&self, subject: Subject) -> &Taint {
        &self.subjects[&subject].read.taint
    }

    /// Whether an untrusted worker could have written some file that `subject` can read.
    pub fn reads_untrusted_place(&self, subject: Subject) -> bool {
        let marked = || self.marks.iter().filter(|(_, taint)| taint.untrusted.is_some());
        self.subjects[&subject]
            .places
            .iter()
            .any(|place| marked().any(|(path, _)| overlap(path, &place.path)))
    }

    /// What a subject would take on by being granted `places`.
    pub fn label_of(&self, places: &[Place]) -> Label {
        let marks =
            self.marks.iter().filter(|(path, _)| places.iter().any(|place| overlap(path, &place.path)));
        let taints = marks.map(|(_, taint)| taint).chain(places.iter().map(|place| &place.reading.taint));
        taints.fold(Label::default(), |label, taint| label.join(taint.label()))
    }

    /// What the results of `subject` carry.
    pub fn output(&self, subject: Subject) -> Taint {
        self.subjects[&subject].output()
    }
}
