//! A task's result, and the handles that wait for it.

use super::scope::Children;
use super::{Result, Thread};
use crate::prim::Mutex;
use crate::task::current::with_task;
use crate::task::spawn::Job;
use crate::wait::Wait;
use crate::{Deadline, WaitError};
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::{fmt, mem, result};

enum Stage<F, T> {
    Unstarted(F),
    Ended(Result<T>),
    Empty,
}

/// One allocation for the closure and then its result, shared by the task and its handle. The
/// later of the two to let go drops an unclaimed result.
pub(super) struct Packet<F, T> {
    stage: Mutex<Stage<F, T>>,
    /// Who is told of a panic that nobody joined.
    scope: Option<Arc<Children>>,
}

impl<F, T> Packet<F, T> {
    pub(super) fn new(f: F, scope: Option<Arc<Children>>) -> Packet<F, T> {
        Packet {
            stage: Mutex::new(Stage::Unstarted(f)),
            scope,
        }
    }

    /// The previous stage is dropped by the caller, outside the lock.
    fn replace(&self, stage: Stage<F, T>) -> Stage<F, T> {
        mem::replace(&mut *self.stage.lock(), stage)
    }
}

impl<F: FnOnce() -> T + Send, T: Send> Job for Packet<F, T> {
    fn run(&self) {
        let Stage::Unstarted(f) = self.replace(Stage::Empty) else {
            unreachable!("a task starts once")
        };
        self.replace(Stage::Ended(panic::catch_unwind(AssertUnwindSafe(f))));
    }

    fn fail(&self, message: String) {
        self.replace(Stage::Ended(Err(Box::new(message))));
    }
}

impl<F, T> Drop for Packet<F, T> {
    fn drop(&mut self) {
        if let (Some(scope), Stage::Ended(Err(_))) = (&self.scope, self.stage.get_mut()) {
            scope.note_panic();
        }
    }
}

/// A packet without the type of its closure.
pub(super) trait Outcome<T>: Send + Sync {
    /// Empties the packet. A closure that has not run is dropped.
    fn take(&self) -> Option<Result<T>>;
}

impl<F: Send, T: Send> Outcome<T> for Packet<F, T> {
    fn take(&self) -> Option<Result<T>> {
        match self.replace(Stage::Empty) {
            Stage::Ended(result) => Some(result),
            _ => None,
        }
    }
}

/// What both kinds of join handle are.
pub(super) struct Joinable<T> {
    pub(super) thread: Thread,
    pub(super) outcome: Arc<dyn Outcome<T>>,
}

impl<T> Joinable<T> {
    fn wait(&self, wait: Wait) -> result::Result<(), WaitError> {
        wait.begin()?;
        self.thread.0.await_end(wait)
    }

    pub(super) fn join(self) -> Result<T> {
        assert!(
            with_task(|caller| caller.id != self.thread.id()),
            "a task cannot join itself"
        );
        self.wait(Wait::plain("join", Deadline::NEVER))
            .expect("nothing cuts a plain wait short");
        self.into_result()
    }

    fn into_result(self) -> Result<T> {
        self.outcome
            .take()
            .expect("a task that has ended has a result")
    }
}

impl<T> Drop for Joinable<T> {
    fn drop(&mut self) {
        self.thread.0.release();
    }
}

/// The methods that both kinds of join handle have.
macro_rules! join_methods {
    () => {
        /// Waits for the task to end, its task-locals' destructors included, and returns its result or
        /// the payload of its panic.
        ///
        /// Neither cancellation nor the enclosing deadline ends this wait: see
        /// [`join_within`](Self::join_within).
        pub fn join(self) -> Result<T> {
            self.0.join()
        }

        /// Like [`join`](Self::join), with the errors of [`wait_within`](Self::wait_within). The handle
        /// comes back with the error, and the task carries on.
        pub fn join_within(
            self,
            limit: impl Into<Deadline>,
        ) -> result::Result<Result<T>, (Self, WaitError)> {
            match self.wait_within(limit) {
                Ok(()) => Ok(self.0.into_result()),
                Err(error) => Err((self, error)),
            }
        }

        /// Waits for the task to end, and leaves its result for [`join`](Self::join).
        ///
        /// # Errors
        ///
        /// If the caller is cancelled, or `limit` or the enclosing deadline passes first.
        pub fn wait_within(&self, limit: impl Into<Deadline>) -> result::Result<(), WaitError> {
            self.0.wait(Wait::fallible("join", limit.into()))
        }

        /// Whether the task has ended, so that [`join`](Self::join) would not wait.
        #[must_use]
        pub fn is_finished(&self) -> bool {
            self.0.thread.0.is_done()
        }

        /// The task.
        #[must_use]
        pub fn thread(&self) -> &Thread {
            &self.0.thread
        }

        /// Short for [`Thread::cancel`].
        pub fn cancel(&self) {
            self.0.thread.cancel();
        }
    };
}

/// The right to a task's result. Dropping it lets the task run on, detached.
pub struct JoinHandle<T>(pub(super) Joinable<T>);

impl<T> JoinHandle<T> {
    join_methods!();
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(self.thread()).finish()
    }
}

/// The right to the result of a task in a [`Scope`](super::Scope). The scope waits for the task
/// whether or not this is kept.
pub struct ScopedJoinHandle<'scope, T>(pub(super) Joinable<T>, pub(super) PhantomData<&'scope ()>);

impl<T> ScopedJoinHandle<'_, T> {
    join_methods!();
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScopedJoinHandle")
            .field(self.thread())
            .finish()
    }
}
