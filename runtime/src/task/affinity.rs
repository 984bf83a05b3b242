//! Which threads may run a task.

use super::Task;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, Ordering::Relaxed};

/// The home of a task that has not started and may still start anywhere.
const NO_HOME: u16 = u16::MAX;

/// The number of yields that count as a wait.
const WAITED: u8 = 2;

/// What runs a task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A coroutine that stays on the worker that starts it.
    Pinned,
    /// A coroutine that any worker may resume.
    Migrating,
    /// An OS thread: one of the thread backend's, or one that Sapwood did not start.
    Thread,
}

pub(crate) struct Affinity {
    home: AtomicU16,
    kind: Kind,
    bound: AtomicBool,
    /// The task holds a mutex that the kernel takes for its worker's.
    holds_kernel_mutex: AtomicBool,
    /// So its waits block that worker.
    keeps_worker: AtomicBool,
    /// The times that the task has yielded, up to `WAITED`.
    pauses: AtomicU8,
}

impl Affinity {
    #[inline]
    pub(super) fn new(kind: Kind) -> Affinity {
        Affinity {
            home: AtomicU16::new(NO_HOME),
            kind,
            bound: AtomicBool::new(false),
            holds_kernel_mutex: AtomicBool::new(false),
            keeps_worker: AtomicBool::new(false),
            pauses: AtomicU8::new(0),
        }
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    /// The worker on which a green task last ran, or on which it must start.
    #[inline]
    pub(crate) fn home(&self) -> usize {
        self.home.load(Relaxed).into()
    }

    /// Makes `worker` the task's home unless it has one, and returns the home. The worker that
    /// starts the task and a task that is spawned beside it may both be asking.
    #[inline]
    pub(crate) fn claim_home(&self, worker: usize) -> usize {
        let claimed = self
            .home
            .compare_exchange(NO_HOME, worker as u16, Relaxed, Relaxed);
        claimed.map_or_else(usize::from, |_| worker)
    }

    /// Whether the task must next run on its home.
    #[inline]
    pub(crate) fn is_bound(&self) -> bool {
        self.bound.load(Relaxed)
    }

    /// Makes a task that has not started, and has a home, start there.
    pub(crate) fn bind(&self) {
        self.bound.store(true, Relaxed);
    }

    /// The task is about to run on `worker`. Panics if it may not.
    #[inline]
    pub(super) fn resuming_on(&self, worker: u16) {
        if self.home.load(Relaxed) != worker {
            assert!(!self.is_bound(), "a pinned task reached another worker");
            self.home.store(worker, Relaxed);
        }
    }

    /// The task has left its stack.
    #[inline]
    pub(super) fn suspended(&self) {
        let must_return = self.kind == Kind::Pinned || self.holds_kernel_mutex();
        self.bound.store(must_return, Relaxed);
    }

    #[inline]
    pub(super) fn holds_kernel_mutex(&self) -> bool {
        self.holds_kernel_mutex.load(Relaxed)
    }

    /// Whether no other task may have the task's thread while it waits.
    #[inline]
    pub(super) fn has_thread_to_itself(&self) -> bool {
        self.kind == Kind::Thread || self.keeps_worker.load(Relaxed)
    }

    /// Whether the task has parked other than to join, or has yielded more than once.
    #[inline]
    pub(crate) fn has_waited(&self) -> bool {
        self.pauses.load(Relaxed) >= WAITED
    }

    /// Records a yield, or else a park. Returns whether that has just made `has_waited` true.
    #[inline]
    pub(crate) fn record_pause(&self, is_yield: bool) -> bool {
        if self.has_waited() {
            return false;
        }
        let pauses = if is_yield {
            self.pauses.load(Relaxed) + 1
        } else {
            WAITED
        };
        self.pauses.store(pauses, Relaxed);
        pauses == WAITED
    }
}

impl Task {
    /// Records whether the calling task holds a mutex whose owner the kernel knows.
    ///
    /// To the kernel, any other task on the same worker would own that mutex too. So the holder keeps
    /// its worker to itself, and a spare takes over. If there can be no spare, or other tasks may be
    /// pinned beside it, that could leave it waiting for ever, so it parks and comes back.
    pub(super) fn hold_kernel_mutex(&self, holds: bool) {
        let Affinity {
            kind,
            holds_kernel_mutex,
            keeps_worker,
            ..
        } = &self.affinity;
        let has_spares = self.scheduler().is_some_and(|own| own.common().has_spares);
        holds_kernel_mutex.store(holds, Relaxed);
        keeps_worker.store(holds && has_spares && *kind == Kind::Migrating, Relaxed);
    }
}
