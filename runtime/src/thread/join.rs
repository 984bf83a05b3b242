//! The handles that wait for a task's result.

use super::{Result, Thread};
use crate::task::current::with_task;
use crate::task::{Joiner, Kind, RawJoinHandle, Schedule, Task};
use crate::wait::Wait;
use crate::{Deadline, WaitError};
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, result};

fn wait_for<T>(task: &RawJoinHandle<T>, wait: Wait) -> result::Result<(), WaitError> {
    wait.begin()?;
    wait.until_ended(&task.thread().0)
}

/// Whether `task` belongs to a local runtime of the calling thread, and the caller does not.
#[inline(never)]
fn waits_for_this_thread(task: &Task) -> bool {
    let theirs = task
        .scheduler()
        .filter(|_| task.affinity.kind() != Kind::Thread);
    theirs.is_some_and(|theirs| {
        let is_ours = |ours: &dyn Schedule| std::ptr::addr_eq(ours, theirs);
        theirs.common().host.is_some_and(|host| {
            !with_task(|caller| caller.scheduler().is_some_and(is_ours))
                && host == std::thread::current().id()
        })
    })
}

#[inline]
pub(super) fn join<T>(task: RawJoinHandle<T>) -> Result<T> {
    assert!(
        with_task(|caller| caller.id() != task.thread().id()),
        "a task cannot join itself"
    );
    assert!(
        task.thread().0.is_done() || !waits_for_this_thread(&task.thread().0),
        "this join would never return: the task's local runtime needs this thread to run it"
    );
    wait_for(&task, Wait::plain(&"join", Deadline::NEVER))
        .expect("nothing cuts a plain wait short");
    task.into_result()
}

/// The methods that all kinds of join handle have.
macro_rules! join_methods {
    () => {
        /// Waits for the task to end, its task-locals' destructors included, and returns its result or
        /// the payload of its panic.
        ///
        /// Neither cancellation nor the enclosing deadline ends this wait: see
        /// [`join_within`](Self::join_within).
        pub fn join(self) -> Result<T> {
            join(self.0)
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
            wait_for(&self.0, Wait::fallible(&"join", limit.into()))
        }

        /// Whether the task has ended, so that [`join`](Self::join) would not wait.
        #[must_use]
        pub fn is_finished(&self) -> bool {
            crate::wait::polled(self.thread().0.is_done())
        }

        /// The task.
        #[must_use]
        pub fn thread(&self) -> &Thread {
            self.0.thread()
        }

        /// Short for [`Thread::cancel`].
        pub fn cancel(&self) {
            self.thread().cancel();
        }
    };
}

/// The right to a task's result. Dropping it lets the task run on, detached.
pub struct JoinHandle<T>(pub(crate) RawJoinHandle<T>);

impl<T> JoinHandle<T> {
    join_methods!();
}

/// Any executor can await a task.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// let answer = sapwood::future::block_on(async { sapwood::thread::spawn(|| 6 * 7).await });
/// assert_eq!(answer.unwrap(), 42);
/// ```
impl<T> IntoFuture for JoinHandle<T> {
    type Output = Result<T>;
    type IntoFuture = JoinFuture<T>;

    fn into_future(self) -> JoinFuture<T> {
        JoinFuture {
            task: Some(self.0),
            joiner: None,
        }
    }
}

/// The future of a [`JoinHandle`]. Dropping it lets the task run on, detached.
#[must_use = "futures do nothing unless polled"]
pub struct JoinFuture<T> {
    /// `None` once it has been ready.
    task: Option<RawJoinHandle<T>>,
    joiner: Option<Joiner>,
}

impl<T> JoinFuture<T> {
    fn withdraw_waker(&mut self) {
        if let Some((task, joiner)) = self.task.as_ref().zip(self.joiner.take()) {
            task.thread().0.remove_joiner(joiner);
        }
    }
}

impl<T> Future for JoinFuture<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let this = self.get_mut();
        this.withdraw_waker();
        let task = &this
            .task
            .as_ref()
            .expect("a future is not polled after its end")
            .thread()
            .0;
        this.joiner = Some(task.add_joiner(Some(context.waker().clone())));
        if !task.is_done() {
            return Poll::Pending;
        }
        this.withdraw_waker();
        Poll::Ready(this.task.take().expect("it was just there").into_result())
    }
}

impl<T> Drop for JoinFuture<T> {
    fn drop(&mut self) {
        self.withdraw_waker();
    }
}

impl<T> fmt::Debug for JoinFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinFuture").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").finish_non_exhaustive()
    }
}

/// The right to the result of a task in a [`Scope`](super::Scope). The scope waits for the task
/// whether or not this is kept.
pub struct ScopedJoinHandle<'scope, T>(
    pub(crate) RawJoinHandle<T>,
    pub(super) PhantomData<&'scope ()>,
);

impl<T> ScopedJoinHandle<'_, T> {
    join_methods!();
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedJoinHandle").finish_non_exhaustive()
    }
}

/// The right to the result of a task from [`spawn_local`](super::spawn_local). Dropping it lets the
/// task run on, detached. It stays on its thread:
///
/// ```compile_fail,E0277
/// fn sent(_: impl Send) {}
/// sent(sapwood_runtime::thread::spawn_local(|| ()));
/// ```
pub struct LocalJoinHandle<T>(
    pub(super) RawJoinHandle<T>,
    pub(super) PhantomData<*const ()>,
);

impl<T> LocalJoinHandle<T> {
    join_methods!();
}

impl<T> fmt::Debug for LocalJoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalJoinHandle").finish_non_exhaustive()
    }
}
