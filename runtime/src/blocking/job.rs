//! The meeting point of one closure's result and its caller.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::thread;

use crate::os_thread::pool::{QueueEntry, Work};
use crate::scheduler::Context;
use crate::simulation;
use crate::support::per_thread;
use crate::support::prim::Mutex;
use crate::task::current::with_task;
use crate::task::interception::{self, Setting};
use crate::task::{BLOCKING_JOB, Route, Task};
use crate::wait::{self, Wait};
use crate::{Deadline, WaitError};

struct Progress<T> {
    outcome: Option<thread::Result<T>>,
    waiter: Option<Waker>,
    /// With the feature `intercept`, the task of the thread that is running the closure.
    runner: Option<Arc<Task>>,
    is_given_up: bool,
}

impl<T> Progress<T> {
    /// Runs `work` so that its intercepted calls fail once the job has been given up on.
    fn run(progress: &Mutex<Self>, intercepts: bool, work: impl FnOnce() -> T) -> T {
        if !cfg!(feature = "intercept") || simulation::is_active() {
            return work();
        }
        with_task(|task| {
            let _restore = task.interception.set(if intercepts {
                Setting::on()
            } else {
                Setting::default()
            });
            let mut own = progress.lock();
            task.interception.count_given_up(own.is_given_up.into());
            own.runner = Some(task.clone());
            drop(own);
            let _leave = scopeguard::guard((), |()| {
                let mut own = progress.lock();
                own.runner = None;
                task.interception
                    .count_given_up(-i32::from(own.is_given_up));
            });
            work()
        })
    }
}

/// A closure given to a [`BlockingPool`](crate::BlockingPool).
///
/// Dropping the job [withdraws](Self::withdraw) it. If it has started, it runs to its end and its
/// result is dropped.
#[must_use = "a job that is dropped before it starts never runs"]
pub struct BlockingJob<T> {
    progress: Arc<Mutex<Progress<T>>>,
    pub(super) entry: Option<Entry>,
    is_detached: bool,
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
        let progress = Arc::new(Mutex::new(Progress {
            outcome: None,
            waiter: None,
            runner: None,
            is_given_up: false,
        }));
        let job = Self {
            progress: progress.clone(),
            entry: None,
            is_detached: false,
        };
        let (runtime, intercepts) = (
            Context::current(),
            interception::may_be_on() && interception::is_on(),
        );
        let work = Box::new(move || {
            // Declared before `progress`, so that a result that nobody takes is dropped inside it.
            // A simulation's thread has its context already, and there jobs do not end in order.
            let _entered = (!simulation::is_active()).then(|| per_thread::enter(runtime));
            let progress = progress;
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                Progress::run(&progress, intercepts, work)
            }));
            let mut progress = progress.lock();
            progress.outcome = Some(outcome);
            progress.waiter.take()
        });
        (job, work)
    }
}

impl<T> BlockingJob<T> {
    /// Parks until the closure has ended and returns its result, or carries on its panic.
    pub fn join(self) -> T {
        let wait = Wait::fallible(&BLOCKING_JOB, Deadline::NEVER);
        if cfg!(feature = "intercept") && self.finished_unless(wait, is_given_up) != Ok(true) {
            self.give_up();
        }
        self.finished(Wait::plain(&BLOCKING_JOB, Deadline::NEVER))
            .expect("a plain wait without a deadline cannot fail");
        let outcome = self.progress.lock().outcome.take();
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
        (self.entry, self.is_detached) = (None, true);
    }

    /// Has the closure's intercepted calls fail from now on.
    fn give_up(&self) {
        let mut progress = self.progress.lock();
        if !std::mem::replace(&mut progress.is_given_up, true)
            && let Some(runner) = &progress.runner
        {
            runner.interception.count_given_up(1);
            runner.notify(None, Route::InTurn);
        }
    }

    pub(super) fn finished(&self, wait: Wait) -> Result<(), WaitError> {
        self.finished_unless(wait, || false).map(drop)
    }

    /// Gives false if `stops` has come to hold first.
    pub(crate) fn finished_unless(
        &self,
        wait: Wait,
        stops: fn() -> bool,
    ) -> Result<bool, WaitError> {
        let mut finished = false;
        let result = wait.until(|| {
            let mut progress = self.progress.lock();
            finished = progress.outcome.is_some();
            if !finished {
                progress.waiter.get_or_insert_with(wait::waker);
            }
            finished || stops()
        });
        // The next to wait may be another task.
        self.progress.lock().waiter = None;
        result.map(|()| finished)
    }
}

/// Whether the caller is itself a job that has been given up on.
fn is_given_up() -> bool {
    with_task(|task| task.interception.is_given_up())
}

impl<T> Drop for BlockingJob<T> {
    fn drop(&mut self) {
        // The pool drops its share of the progress when it has run the closure.
        if Arc::strong_count(&self.progress) > 1 {
            drop(self.entry.take().and_then(Entry::remove));
            if cfg!(feature = "intercept") && !self.is_detached {
                self.give_up();
            }
        }
    }
}

impl<T> fmt::Debug for BlockingJob<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let finished = self.progress.lock().outcome.is_some();
        f.debug_struct("BlockingJob")
            .field("finished", &finished)
            .finish_non_exhaustive()
    }
}
