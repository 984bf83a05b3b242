//! The one way to wait.
//!
//! Whatever blocks leaves a [`Waker`] where its event will find it and calls [`Wait::until`].
//! Wakes carry no meaning and may be spurious: the caller's condition decides. A wake that comes
//! before the park is remembered, so there is no window between the test and the park.

mod block_on;

pub(crate) use crate::task::lock_wait::{Holder, LockWait, ShortId};
pub(crate) use block_on::block_on;

use crate::Deadline;
use crate::task::current::with_task;
use crate::task::{Task, WaitReason};
use std::sync::Arc;
use std::task::Waker;
use std::{error, fmt, io};

/// Why a wait ended without its event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WaitError {
    /// The call's own limit or the enclosing deadline passed.
    TimedOut,
    /// The task was cancelled.
    Cancelled,
}

impl WaitError {
    /// The `WaitError` that `error` was made from, if any.
    ///
    /// Cancellation has no [`io::ErrorKind`] of its own: it is `Other`, and never `Interrupted`,
    /// on which `read_exact` and its kin would retry.
    pub fn of(error: &io::Error) -> Option<WaitError> {
        error.get_ref()?.downcast_ref().copied()
    }
}

impl fmt::Display for WaitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            WaitError::TimedOut => "the deadline passed",
            WaitError::Cancelled => "the task was cancelled",
        })
    }
}

impl error::Error for WaitError {}

impl From<WaitError> for io::Error {
    fn from(error: WaitError) -> io::Error {
        match error {
            WaitError::TimedOut => io::Error::new(io::ErrorKind::TimedOut, error),
            WaitError::Cancelled => io::Error::other(error),
        }
    }
}

/// What, besides its own deadline, may end a wait early. It follows from what the caller's
/// signature can report.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Obeys {
    Nothing,
    EnclosingDeadline,
    DeadlineAndCancellation,
}

/// The terms of one wait.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    /// What a task dump says the task waits on.
    what: WaitReason,
    deadline: Deadline,
    obeys: Obeys,
    on_child: bool,
}

impl Wait {
    /// For a call that cannot report an error: only `deadline` ends it.
    #[inline]
    pub(crate) fn plain(what: WaitReason, deadline: Deadline) -> Wait {
        Wait {
            what,
            deadline,
            obeys: Obeys::Nothing,
            on_child: false,
        }
    }

    /// For a call that can report a timeout and nothing else.
    #[inline]
    pub(crate) fn timed(what: WaitReason, deadline: Deadline) -> Wait {
        Wait {
            obeys: Obeys::EnclosingDeadline,
            ..Wait::plain(what, deadline)
        }
    }

    /// For a call that can report any [`WaitError`].
    #[inline]
    pub(crate) fn fallible(what: WaitReason, deadline: Deadline) -> Wait {
        Wait {
            obeys: Obeys::DeadlineAndCancellation,
            ..Wait::plain(what, deadline)
        }
    }

    /// Parks the caller until `task` has ended. The scheduler tells this from other waits.
    #[inline]
    pub(crate) fn until_ended(self, task: &Task) -> Result<(), WaitError> {
        if task.is_done() {
            return Ok(());
        }
        let ticket = task.add_joiner(None);
        let wait = Wait {
            on_child: true,
            ..self
        };
        let ended = wait.until(|| task.is_done());
        task.remove_joiner(ticket);
        ended
    }

    /// Starts an operation: spends budget, which may yield, and reports a pending cancellation.
    #[inline]
    pub(crate) fn begin(self) -> Result<(), WaitError> {
        self.begin_as().map(drop)
    }

    /// [`begin`](Wait::begin), which also says who the caller is.
    #[inline]
    pub(crate) fn begin_as(self) -> Result<ShortId, WaitError> {
        with_task(|task| {
            task.spend(1, self.deadline);
            self.check_cancelled(task).map(|()| task.id().into())
        })
    }

    /// [`until`](Wait::until) for a mutex, which a dump then names.
    #[inline(always)]
    pub(crate) fn on_lock(
        self,
        lock: &LockWait<'_>,
        mut done: impl FnMut() -> bool,
    ) -> Result<(), WaitError> {
        with_task(
            #[inline(always)]
            |task| {
                task.waiting_for(
                    lock,
                    self.deadline_for(task),
                    #[inline(always)]
                    || {
                        while !done() {
                            self.park(task, false)?;
                        }
                        Ok(())
                    },
                )
            },
        )
    }

    /// Parks the caller until `done` holds. `done` is tested first, and again after every wake.
    #[inline(always)]
    pub(crate) fn until(self, done: impl FnMut() -> bool) -> Result<(), WaitError> {
        with_task(
            #[inline(always)]
            |task| self.until_as(task, done),
        )
    }

    /// [`until`](Wait::until) for a caller that has its own `task` at hand.
    #[inline(always)]
    pub(crate) fn until_as(
        self,
        task: &Arc<Task>,
        mut done: impl FnMut() -> bool,
    ) -> Result<(), WaitError> {
        let mut first = true;
        while !done() {
            self.park(task, std::mem::take(&mut first))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn park(&self, task: &Arc<Task>, first: bool) -> Result<(), WaitError> {
        self.check_cancelled(task)?;
        let deadline = self.deadline_for(task);
        let mut now = Deadline::PAST;
        if deadline != Deadline::NEVER {
            now = Deadline::now();
            if deadline <= now {
                return Err(WaitError::TimedOut);
            }
        }
        task.park(deadline, now, first.then_some(self.what), self.on_child);
        Ok(())
    }

    /// Fails if the wait's time is up.
    #[inline]
    pub(crate) fn check_deadline(self) -> Result<(), WaitError> {
        let passed = with_task(|task| self.deadline_for(task)).has_passed();
        if passed {
            Err(WaitError::TimedOut)
        } else {
            Ok(())
        }
    }

    #[inline]
    fn deadline_for(&self, task: &Task) -> Deadline {
        match self.obeys {
            Obeys::Nothing => self.deadline,
            _ => self.deadline.min(task.limits.deadline()),
        }
    }

    #[inline]
    fn check_cancelled(&self, task: &Task) -> Result<(), WaitError> {
        if self.obeys == Obeys::DeadlineAndCancellation && task.must_stop() {
            return Err(WaitError::Cancelled);
        }
        Ok(())
    }
}

/// Wakes the caller. A migrating task moves to its waker's worker and runs next there.
#[inline]
pub(crate) fn waker() -> Waker {
    Waker::from(Task::current_for_waker())
}

/// Wakes the caller behind the tasks that are ready. For locks, whose waker carries on running.
pub(crate) fn waker_in_turn() -> Waker {
    Task::current_for_waker().into_waker_in_turn()
}

/// Charges the caller for one operation that did not wait, and yields when its turn is used up.
/// Says who the caller is.
#[inline]
pub(crate) fn spend_budget() -> ShortId {
    with_task(|task| {
        task.spend(1, Deadline::NEVER);
        task.id().into()
    })
}

/// Who the caller is, as a mutex records its holder.
#[inline]
pub(crate) fn caller() -> ShortId {
    with_task(|task| task.id().into())
}

/// Charges the caller for a `try_` call that failed. It yields only a task that does nothing else.
#[inline]
pub(crate) fn count_poll() {
    with_task(|task| task.spend(1, Deadline::PAST));
}

/// Passes on the answer to a question that the caller may be asking in a loop, until it is yes.
#[inline]
pub(crate) fn polled(answer: bool) -> bool {
    if !answer {
        count_poll();
    }
    answer
}

/// Whether a wake can leave the caller waiting for long, because no other worker could run it.
pub(crate) fn may_be_held_up() -> bool {
    with_task(|task| task.can_switch() && !task.is_replaceable())
}
