//! The guard: keeps hidden files hidden, and protected ones protected, while the host changes them.
//!
//! A mask is a mount, and the kernel drops it when the host saves that file by a rename. The guard
//! has the zygote put it back, masks the secrets that the host creates, and stops the run if a
//! worker may have changed a protected file in between. It runs in the reaper, which goes on while
//! the supervisor is suspended, and after it is killed.
//!
//! Not public API: depend on `cofferdam`.

mod activity;
mod content;
mod hide_new;
mod masks;
mod moves;
mod new_files;
mod protected;
mod respond;
mod restore;
#[doc(hidden)]
pub mod routine_git;
mod walk;
mod watches;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use cofferdam_ipc::Channel;
use cofferdam_protocol::confinement::Layers;
use cofferdam_protocol::guard::{GuardCommand, GuardReport, MaskCommand, MaskReply};
use cofferdam_protocol::notice::Warning;
use cofferdam_protocol::setup::{SetupError, describe};
use cofferdam_protocol::text::shown_path;
use cofferdam_state::provenance::Provenance;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::time::ClockId;

use self::activity::{Processes, Sample};
use self::masks::MaskTable;
use self::new_files::NewFiles;
use self::protected::{Observation, Protected, has_other_names};
use self::walk::Walk;
use self::watches::Watches;

/// How often the workers' counts are sampled, and held files checked, when nothing happens.
const TICK: Duration = Duration::from_millis(100);

/// The same, while a protected path is exposed. A run that is shorter than this is never sampled.
const SHORT_TICK: Duration = Duration::from_millis(20);

/// Sampling, and searching where there are no watches, each take at most one part in this many of the time.
const DUTY: u32 = 20;

const DIRECTORIES_PER_TURN: usize = 16;

struct Guard {
    layers: Layers,
    is_staged: bool,
    masks: MaskTable,
    provenance: Provenance,
    watches: Watches,
    walk: Walk,
    protected: BTreeMap<PathBuf, Protected>,
    new_files: NewFiles,
    /// Opened when it is first needed.
    processes: Option<Processes>,
    /// A sample from before every event that has not been read yet.
    baseline: Sample,
    next_sample: Instant,
    /// When the trees were last searched whole, and the baseline then.
    searched: (SystemTime, Sample),
    next_search: Option<Instant>,
    /// Paths whose masks are to be put back at once.
    unmasked: BTreeSet<PathBuf>,
    /// The same, where the view did not show the path yet.
    to_retry: BTreeSet<PathBuf>,
    /// Paths that came to be protected during the run, and are about to have their first mask.
    newly_protected: BTreeSet<PathBuf>,
    /// Protected files whose new content is still to be looked at.
    edited: BTreeSet<PathBuf>,
    /// What came to be protected during the run, but did not exist.
    absent_protected: BTreeSet<PathBuf>,
    /// How many masks have followed a move to a path that was not there.
    absent_followed: usize,
    /// By view, the `.git` of each worktree that git there would not prune.
    marked_worktrees: BTreeSet<(usize, PathBuf)>,
    reports: VecDeque<GuardReport>,
}

/// Guards the run until `zygote`, which is a pidfd, has ended. `began` is from before it built any view.
pub fn run(
    supervisor: Channel<GuardReport, GuardCommand>,
    masking: Channel<MaskCommand, MaskReply>,
    zygote: &OwnedFd,
    layers: Layers,
    began: SystemTime,
) {
    let baseline = Sample::at_start();
    // A sandbox that has none of the host's files needs no guard, unless it is given some later.
    let mut both =
        [supervisor.as_fd(), zygote.as_fd()].map(|each| PollFd::new(each, PollFlags::POLLIN));
    while poll(&mut both, PollTimeout::NONE).is_err() {}
    let Some(Ok(command)) = (both[0].any() == Some(true)).then(|| supervisor.receive()) else {
        return;
    };
    let mut guard = Guard {
        layers,
        is_staged: command.is_staged,
        masks: MaskTable::new(masking),
        provenance: Provenance::within(&command.state),
        watches: Watches::new(),
        walk: Walk::default(),
        protected: BTreeMap::new(),
        new_files: NewFiles::default(),
        processes: None,
        baseline,
        next_sample: Instant::now(),
        searched: (began, baseline),
        next_search: None,
        unmasked: BTreeSet::new(),
        to_retry: BTreeSet::new(),
        newly_protected: BTreeSet::new(),
        edited: BTreeSet::new(),
        absent_protected: BTreeSet::new(),
        absent_followed: 0,
        marked_worktrees: BTreeSet::new(),
        reports: VecDeque::new(),
    };
    guard.add_views(command);
    // If the supervisor has gone, so will the zygote.
    _ = supervisor.send(&GuardReport::Ready);
    let watched = match guard.watch(&supervisor, zygote) {
        // A helper ends with the zygote, and by then no worker is left to need a mask.
        Err(_) if !guard.masks.has_zygote() => Ok(()),
        watched => watched,
    };

    // When process 1 has ended, so has every worker.
    _ = cofferdam_sys::process::kill(zygote);
    while poll(
        &mut [PollFd::new(zygote.as_fd(), PollFlags::POLLIN)],
        PollTimeout::NONE,
    )
    .is_err()
    {}
    guard.finish(watched);
    guard.send_reports(&supervisor);
}

impl Guard {
    /// Returns when the run is over, or must be.
    fn watch(
        &mut self,
        supervisor: &Channel<GuardReport, GuardCommand>,
        zygote: &OwnedFd,
    ) -> Result<(), SetupError> {
        let (mut next_tick, mut has_supervisor) = (Instant::now() + SHORT_TICK, true);
        while !self.protected.values().any(|file| file.is_suspect) {
            let is_busy = !(self.walk.pending.is_empty() && self.unmasked.is_empty());
            let wait = if is_busy {
                Duration::ZERO
            } else {
                next_tick.saturating_duration_since(Instant::now())
            };
            let sources = [
                Some(zygote.as_fd()),
                has_supervisor.then(|| supervisor.as_fd()),
                self.watches.descriptor(),
            ];
            let mut sources: Vec<_> = sources
                .into_iter()
                .flatten()
                .map(|each| PollFd::new(each, PollFlags::POLLIN))
                .collect();
            // After an interruption, nothing is ready and the loop goes round.
            _ = poll(
                &mut sources,
                PollTimeout::try_from(wait + Duration::from_micros(999))
                    .unwrap_or(PollTimeout::MAX),
            );
            if sources[0].any() == Some(true) {
                break;
            }
            if has_supervisor && sources[1].any() == Some(true) {
                has_supervisor = supervisor
                    .receive()
                    .map(|command| self.add_views(command))
                    .is_ok();
            }

            let had_events = self.read_events().0;
            self.restore_masks()?;
            for _ in 0..DIRECTORIES_PER_TURN {
                self.visit_next();
            }
            let is_tick = Instant::now() >= next_tick;
            if is_tick {
                self.tick();
                next_tick = Instant::now() + TICK;
            }
            if had_events || is_tick {
                self.advance_baseline();
                self.restore_masks()?;
                self.judge_exposures()?;
            }
            // An event that came too soon for a sample must not be held against the next.
            if had_events || self.protected.values().any(Protected::is_exposed) {
                next_tick = next_tick.min(self.next_sample.max(Instant::now()) + SHORT_TICK / 4);
            }
            self.send_reports(supervisor);
        }
        Ok(())
    }

    fn tick(&mut self) {
        self.judge_unclosed();
        self.new_files.forget_old();
        self.unmasked.append(&mut self.to_retry);
        self.check_held();
        if !self.walk.is_incomplete || !self.walk.pending.is_empty() {
            return;
        }
        match self.next_search {
            None => self
                .reports
                .push_back(GuardReport::Warning(Warning::TooFewWatches)),
            Some(due) if Instant::now() < due => return,
            Some(_) => {}
        }
        let cost = Duration::from_micros(50) * u32::try_from(self.walk.len()).unwrap_or(u32::MAX);
        self.next_search = Some(Instant::now() + (cost * DUTY).max(TICK));
        self.search_again();
    }

    fn processes(&mut self) -> &Processes {
        self.processes
            .get_or_insert_with(|| Processes(self.masks.open_proc()))
    }

    /// A sample can be the baseline only once the events from before it have been read.
    fn advance_baseline(&mut self) {
        if Instant::now() < self.next_sample {
            return;
        }
        // By the wall clock, a busy machine would space the samples seconds apart.
        let before = processor_time();
        let sample = self.processes().sample();
        self.next_sample = Instant::now() + processor_time().saturating_sub(before) * DUTY;
        if self.read_events().1 {
            self.baseline = sample;
        }
    }

    /// Without waiting, since the supervisor may be suspended.
    fn send_reports(&mut self, supervisor: &Channel<GuardReport, GuardCommand>) {
        while self
            .reports
            .front()
            .is_some_and(|report| supervisor.offer(report).is_ok())
        {
            self.reports.pop_front();
        }
    }

    /// The last check, when no worker is left.
    fn finish(&mut self, watched: Result<(), SetupError>) {
        while !self.read_events().1 {}
        let (gone, now) = (Processes(None), Processes(None).sample());
        for (path, file) in self
            .protected
            .iter_mut()
            .filter(|(_, file)| file.is_exposed() || file.is_held())
        {
            file.judge(path, Observation::of(path, &gone), now);
            file.check_held(Observation::of(path, &gone), now);
        }
        let suspect = self.protected.iter().filter(|(_, file)| file.is_suspect);
        let mut reasons: Vec<String> = suspect.map(|(path, _)| self.set_aside(path)).collect();
        reasons.extend(
            watched
                .err()
                .map(|error| format!("the run was stopped: {error}")),
        );
        if !reasons.is_empty() {
            self.reports
                .push_front(GuardReport::Stopped(reasons.join("\n")));
        }

        // A hard link would outlast the run.
        for (path, file) in self
            .protected
            .iter()
            .filter(|(path, file)| file.is_held() && has_other_names(path))
        {
            let is_parted = file
                .trusted
                .as_ref()
                .is_some_and(|copy| copy.restore(path).is_ok());
            self.reports
                .push_back(GuardReport::Warning(Warning::HardLinked {
                    path: path.into(),
                    is_parted,
                }));
        }
        for path in self.absent_protected.iter().filter(|path| path.exists()) {
            self.reports
                .push_back(GuardReport::Warning(Warning::ProtectedAppeared(
                    path.into(),
                )));
        }
    }

    /// Returns what to tell the user.
    fn set_aside(&self, path: &Path) -> String {
        let shown = shown_path(path);
        let start = format!(
            "the run was stopped: {shown} may have been changed from inside, just as it was replaced outside"
        );
        let aside = match content::set_aside(path) {
            Ok(aside) => shown_path(&aside),
            Err(error) => {
                return format!(
                    "{start}\n  it could not be set aside ({}), so read it before you go on",
                    describe(&error)
                );
            }
        };
        let trusted = self
            .protected
            .get(path)
            .and_then(|file| file.trusted.as_ref());
        let in_its_place = match trusted.map(|copy| copy.restore(path)) {
            Some(Ok(())) => "its earlier content is back in its place",
            _ => "nothing is in its place",
        };
        format!(
            "{start}\n  it is now {aside}, with any change of your own, and {in_its_place}\n  to keep it: read it, and then rename it back"
        )
    }
}

/// How long this thread has run.
fn processor_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID
        .now()
        .map_or(Duration::ZERO, Duration::from)
}
