//! Which threads may run a task.

use super::{Carrier, Task};
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};

/// Bits beside the number of a task's home. While either is set, the home does not change.
const PINNED: u16 = 1 << 15;
/// The task holds a mutex that the kernel takes for its worker's.
const HOLDS_KERNEL_MUTEX: u16 = 1 << 14;
const BOUND: u16 = PINNED | HOLDS_KERNEL_MUTEX;

/// What runs a task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A coroutine that stays on the worker that starts it.
    Pinned,
    /// A coroutine that any worker may resume.
    Migrating,
    /// An OS thread: one that Sapwood started for the task, or a plain one.
    Thread,
}

pub(crate) struct Affinity {
    home: AtomicU16,
    kind: Kind,
    /// The task's waits block its worker, because of a mutex that it holds.
    keeps_worker: AtomicBool,
}

impl Affinity {
    #[inline]
    pub(super) fn new(kind: Kind) -> Affinity {
        Affinity {
            home: AtomicU16::new(0),
            kind,
            keeps_worker: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    /// The worker on which a green task last ran, or that it was given at its spawn.
    #[inline]
    pub(crate) fn home(&self) -> usize {
        (self.home.load(Relaxed) & !BOUND).into()
    }

    /// Whether only its home may run the task.
    #[inline]
    pub(crate) fn is_bound(&self) -> bool {
        self.home.load(Relaxed) & BOUND != 0
    }

    /// For the spawner, before anybody else knows of the task.
    #[inline]
    pub(crate) fn set_home(&self, worker: usize, pins: bool) {
        self.home
            .store(worker as u16 | if pins { PINNED } else { 0 }, Relaxed);
    }

    /// Makes `worker` the task's home, for good if this `pins` it, and returns the old one. If the
    /// task is bound elsewhere, the error is where. Its worker and a task that is spawned beside it
    /// may both be asking.
    pub(crate) fn move_to(&self, worker: usize, pins: bool) -> Result<usize, usize> {
        let (worker, pin) = (worker as u16, if pins { PINNED } else { 0 });
        let step = |word: u16| {
            (word & BOUND == 0 || word & !BOUND == worker).then_some(word & BOUND | worker | pin)
        };
        let home = |word: u16| usize::from(word & !BOUND);
        self.home
            .fetch_update(Relaxed, Relaxed, step)
            .map(home)
            .map_err(home)
    }

    #[inline]
    pub(super) fn holds_kernel_mutex(&self) -> bool {
        self.home.load(Relaxed) & HOLDS_KERNEL_MUTEX != 0
    }

    #[inline]
    pub(super) fn keeps_worker(&self) -> bool {
        self.keeps_worker.load(Relaxed)
    }
}

impl Task {
    /// Whether any worker may run the task, and a spare would take over from one that is blocked.
    #[inline]
    pub(crate) fn is_replaceable(&self) -> bool {
        !self.affinity.is_bound() && self.has_spares()
    }

    #[inline]
    fn has_spares(&self) -> bool {
        self.scheduler().is_some_and(|own| own.common().has_spares)
    }

    /// Records whether the calling task holds a mutex whose owner the kernel knows.
    ///
    /// To the kernel, any other task on the same worker would own that mutex too. So the holder keeps
    /// its worker to itself, and a spare takes over. If there can be no spare, or other tasks may be
    /// pinned beside it, that could leave it waiting for ever, so it parks and comes back.
    pub(super) fn hold_kernel_mutex(&self, holds: bool) {
        let Affinity {
            home,
            kind,
            keeps_worker,
        } = &self.affinity;
        match holds {
            true => home.fetch_or(HOLDS_KERNEL_MUTEX, Relaxed),
            false => home.fetch_and(!HOLDS_KERNEL_MUTEX, Relaxed),
        };
        // A task that has just been pinned from outside may not have reached its home yet.
        let is_away = Carrier::current_worker() != Some(self.affinity.home());
        keeps_worker.store(
            holds && (is_away || (self.has_spares() && *kind == Kind::Migrating)),
            Relaxed,
        );
    }
}
