//! What cuts a task's waits short: its enclosing deadline, and cancellation.

use super::Task;
use super::flag::ScopedFlag;
use super::state::Mark;
use crate::clock::Deadline;
use crossbeam_utils::atomic::AtomicCell;

pub(crate) struct Limits {
    deadline: AtomicCell<Deadline>,
    /// Cancellation is held off.
    shielded: ScopedFlag,
    /// Calls on descriptors are tried once, although the deadline has passed.
    tries_once: ScopedFlag,
}

impl Limits {
    #[inline]
    pub(super) fn new(deadline: Deadline) -> Limits {
        Limits {
            deadline: AtomicCell::new(deadline),
            shielded: ScopedFlag::default(),
            tries_once: ScopedFlag::default(),
        }
    }

    /// The enclosing deadline.
    #[inline]
    pub(crate) fn deadline(&self) -> Deadline {
        self.deadline.load()
    }

    /// Replaces the enclosing deadline until the result is dropped.
    pub(crate) fn set_deadline(&self, deadline: Deadline) -> impl Drop {
        let outer = self.deadline.load();
        self.deadline.store(deadline);
        scopeguard::guard((), move |()| self.deadline.store(outer))
    }

    /// Replaces the enclosing deadline for good.
    pub(crate) fn store_deadline(&self, deadline: Deadline) {
        self.deadline.store(deadline);
    }

    /// Holds cancellation off until the result is dropped.
    pub(crate) fn shield(&self) -> impl Drop {
        self.shielded.raise()
    }

    /// Lets no call wait, but has those on descriptors try once, until the result is dropped.
    pub(crate) fn try_once(&self) -> impl Sized {
        (self.set_deadline(Deadline::PAST), self.tries_once.raise())
    }

    #[inline]
    pub(crate) fn tries_once(&self) -> bool {
        self.tries_once.is_raised()
    }

    pub(super) fn is_shielded(&self) -> bool {
        self.shielded.is_raised()
    }
}

impl Task {
    /// Whether a wait that can report cancellation must do so.
    #[inline]
    pub(crate) fn must_stop(&self) -> bool {
        self.state.load().has(Mark::Cancelled) && !self.limits.is_shielded()
    }
}
