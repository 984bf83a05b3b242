//! A task's state word, and the protocol between a task that parks and whoever wakes it.
//!
//! ```text
//!   parker                                   waker
//!   1. sees that its event has not come      1. makes the event visible
//!   2. leaves its stack (green only)         2. clears PARKED or BLOCKED,
//!   3. sets PARKED or BLOCKED                   or else sets NOTIFIED
//! ```
//!
//! Both last steps are read-modify-writes of this word, so one comes second and sees the other's
//! bit. That side, and only that side, makes the task run again. A green task's worker sets
//! `PARKED` after the switch, so nobody can resume a stack that is still in use. On resuming, the
//! task clears any bits that are left with `Acquire`, and so sees the event of every wake that it
//! swallows. Usually none are, which saves it a write.

use crate::support::prim::{AtomicU32, Ordering::*};

/// A wake has found the task not waiting, since it last resumed from a park.
pub(super) const NOTIFIED: u32 = 1;
/// The task is off its stack. Without `NOTIFIED`, it is in no run queue either.
pub(super) const PARKED: u32 = 1 << 1;
/// The task's OS thread is asleep, or about to be. Never set together with `PARKED`.
pub(super) const BLOCKED: u32 = 1 << 2;

const WAKE_BITS: u32 = NOTIFIED | PARKED | BLOCKED;

/// A lasting fact about a task, kept beside the wake protocol's bits.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Mark {
    /// The token of `thread::park`. Internal waits leave it alone.
    Token = 1 << 3,
    /// Never cleared.
    Cancelled = 1 << 4,
    /// A task dump wants a backtrace.
    Trace = 1 << 5,
    /// Somebody has queued to be told of `Done`.
    Awaited = 1 << 6,
    /// The closure has ended and the task-locals are gone. Never cleared.
    Done = 1 << 7,
    /// The join handle went before `Done`. Never cleared.
    Released = 1 << 8,
    /// The task has waited while it held its thread, and so may have swallowed a wake.
    NestedWait = 1 << 9,
    /// The closure's result is in place. Always set before `Done`, and never cleared.
    Returned = 1 << 10,
}

/// The word at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Snapshot(u32);

/// What a waker must do to finish its wake.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum WakeAction {
    Nothing,
    Schedule,
    Unblock,
}

impl Snapshot {
    #[inline]
    pub(crate) fn has(self, mark: Mark) -> bool {
        self.0 & mark as u32 != 0
    }

    /// Whether the task waits and no wake is on its way.
    #[inline]
    pub(crate) fn is_parked(self) -> bool {
        matches!(self.0 & WAKE_BITS, PARKED | BLOCKED)
    }
}

pub(crate) struct State(AtomicU32);

impl State {
    pub(crate) fn new() -> State {
        State(AtomicU32::new(0))
    }

    #[inline]
    pub(crate) fn load(&self) -> Snapshot {
        Snapshot(self.0.load(Acquire))
    }

    /// Wakes the task, setting `mark` in the same step.
    #[inline]
    pub(crate) fn notify(&self, mark: Option<Mark>) -> WakeAction {
        let mark = mark.map_or(0, |mark| mark as u32);
        let mut word = self.0.load(Relaxed);
        loop {
            let (action, new) = match word & WAKE_BITS {
                PARKED => (WakeAction::Schedule, word - PARKED),
                BLOCKED => (WakeAction::Unblock, word - BLOCKED),
                _ => (WakeAction::Nothing, word | NOTIFIED),
            };
            match self
                .0
                .compare_exchange_weak(word, new | mark, AcqRel, Relaxed)
            {
                Ok(_) => return action,
                Err(changed) => word = changed,
            }
        }
    }

    /// The task has left its stack. False if a wake came first: the caller must schedule it.
    #[inline]
    pub(crate) fn park(&self) -> bool {
        self.0.fetch_add(PARKED, AcqRel) & NOTIFIED == 0
    }

    /// The task's thread is about to sleep. False if a wake came first.
    pub(crate) fn block(&self) -> bool {
        self.0.fetch_add(BLOCKED, AcqRel) & NOTIFIED == 0
    }

    /// The task runs again after `park` or `block`.
    #[inline]
    pub(crate) fn resumed(&self) {
        if self.load().0 & WAKE_BITS != 0 {
            self.0.fetch_and(!WAKE_BITS, Acquire);
        }
    }

    /// Sets `mark` and returns the word as it was.
    #[inline]
    pub(crate) fn set(&self, mark: Mark) -> Snapshot {
        Snapshot(self.0.fetch_or(mark as u32, AcqRel))
    }

    /// Clears `mark` and says whether it was set.
    #[inline]
    pub(crate) fn take(&self, mark: Mark) -> bool {
        self.load().has(mark) && Snapshot(self.0.fetch_and(!(mark as u32), AcqRel)).has(mark)
    }
}
