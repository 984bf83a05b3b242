//! The meeting point of one closure's result and its caller.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::thread;

use crate::scheduler::Context;
use crate::support::per_thread;
use crate::support::prim::Mutex;
use crate::support::simulation;
use crate::support::thread_pool::{QueueEntry, Work};
use crate::task::BLOCKING_JOB;
use crate::wait::{self, Wait};
use crate::{Deadline, WaitError};

struct Slot<T> {
    outcome: Option<thread::Result<T>>,
    waiter: Option<Waker>,
}

/// A closure given to a [`BlockingPool`](crate::BlockingPool).
///
/// Dropping the job [withdraws](Self::withdraw) it. If it has started, it runs to its end and its
/// result is dropped.
#[must_use = "a job that is dropped before it starts never runs"]
pub struct BlockingJob<T> {
    slot: Arc<Mutex<Slot<T>>>,
    pub(super) entry: Option<Entry>,
}

/// Where a job waits for its start.
pub(super) enum Entry {
    Pool(QueueEntry),
    Simulated(super::simulated::Queued),
}

impl Entry {
    /// Takes the work back, unless it has started.
    fn remove(self) -> Option<Work> {
        match self {
            Entry::Pool(entry) => entry.remove(),
            Entry::Simulated(job) => job.lock().take(),
        }
    }
}

impl<T: Send + 'static> BlockingJob<T> {
    pub(super) fn new(work: impl FnOnce() -> T + Send + 'static) -> (Self, Work) {
        let slot = Arc::new(Mutex::new(Slot {
            outcome: None,
            waiter: None,
        }));
        let job = Self {
            slot: slot.clone(),
            entry: None,
        };
        let runtime = Context::current();
        let work = Box::new(move || {
            // Declared before `slot`, so that a result that nobody takes is dropped inside it.
            // A simulation's thread has its context already, and there jobs do not end in order.
            let _entered = (!simulation::is_active()).then(|| per_thread::enter(runtime));
            let slot = slot;
            let outcome = catch_unwind(AssertUnwindSafe(work));
            let mut slot = slot.lock();
            slot.outcome = Some(outcome);
            slot.waiter.take()
        });
        (job, work)
    }
}

impl<T> BlockingJob<T> {
    /// Parks until the closure has ended and returns its result, or carries on its panic.
    pub fn join(self) -> T {
        self.finished(Wait::plain(&BLOCKING_JOB, Deadline::NEVER))
            .expect("a plain wait without a deadline cannot fail");
        let outcome = self.slot.lock().outcome.take();
        outcome
            .expect("the job has finished")
            .unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Parks until [`join`](Self::join) would return at once, giving up at `limit`, at the
    /// enclosing deadline or on cancellation. The job goes on either way.
    pub fn wait_within(&mut self, limit: impl Into<Deadline>) -> Result<(), WaitError> {
        let wait = Wait::fallible(&BLOCKING_JOB, limit.into());
        wait.begin()?;
        self.finished(wait)
    }

    /// Drops the closure unless it has started. If it has, the job is handed back.
    pub fn withdraw(mut self) -> Result<(), Self> {
        match self.entry.take().and_then(Entry::remove) {
            Some(_unstarted) => Ok(()),
            None => Err(self),
        }
    }

    /// Lets the closure run with nobody waiting for it.
    pub fn detach(mut self) {
        self.entry = None;
    }

    pub(super) fn finished(&self, wait: Wait) -> Result<(), WaitError> {
        let result = wait.until(|| {
            let mut slot = self.slot.lock();
            let finished = slot.outcome.is_some();
            if !finished {
                slot.waiter.get_or_insert_with(wait::waker);
            }
            finished
        });
        // The next to wait may be another task.
        self.slot.lock().waiter = None;
        result
    }
}

impl<T> Drop for BlockingJob<T> {
    fn drop(&mut self) {
        // The pool drops its share of the slot when it has run the closure.
        if Arc::strong_count(&self.slot) > 1 {
            drop(self.entry.take().and_then(Entry::remove));
        }
    }
}

impl<T> fmt::Debug for BlockingJob<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let finished = self.slot.lock().outcome.is_some();
        f.debug_struct("BlockingJob")
            .field("finished", &finished)
            .finish_non_exhaustive()
    }
}
