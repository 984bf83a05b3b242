//! Tasks that borrow, and that are cancelled together.

use super::{Builder, ScopedJoinHandle};
use crate::Deadline;
use crate::scheduler::Context;
use crate::task::current::with_task;
use crate::task::{Carrier, Group};
use crate::wait::Wait;
use std::fmt;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe, RefUnwindSafe};
use std::sync::Arc;

/// Spawns tasks that may borrow for `'env`, and that end within `'scope`. See [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    pub(super) group: Arc<Group>,
    /// The owner's runtime. If the owner has none, each child goes to its spawner's.
    pub(super) runtime: Option<Arc<Context>>,
    /// The owner's thread, if it has no runtime.
    pub(super) plain_owner: Option<std::thread::ThreadId>,
    /// The owner is a local runtime's host, which cannot both wait for a child and run it.
    pub(super) blocks_runtime: bool,
    /// Both lifetimes are invariant: a shorter `'scope` would let a child borrow from the closure.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl RefUnwindSafe for Scope<'_, '_> {}

/// Calls `f` with a [`Scope`], then waits for every task spawned in it, whatever else happens.
///
/// The tasks run on the caller's runtime, whoever spawns them, and inherit their spawner's enclosing
/// deadline. Cancelling the caller cancels them too, unless the scope was opened inside a
/// [`shield`](crate::cancel::shield). The caller may see its cancellation a moment before they do.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// use sapwood::thread;
///
/// let mut numbers = [1, 2, 3, 4];
/// thread::scope(|scope| {
///     for number in &mut numbers {
///         scope.spawn(move || *number *= 10);
///     }
/// });
/// assert_eq!(numbers, [10, 20, 30, 40]);
/// ```
///
/// A task cannot borrow what ends before the scope does:
///
/// ```compile_fail,E0373
/// # use sapwood_runtime as sapwood;
/// sapwood::thread::scope(|scope| {
///     let short_lived = 1;
///     scope.spawn(|| short_lived + 1);
/// });
/// ```
///
/// # Panics
///
/// Once all the tasks have ended, if `f` panicked or a task that nobody joined did. A panic does
/// not cancel the other tasks.
#[track_caller]
pub fn scope<'env, F, T>(f: F) -> T
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
{
    let runtime = Context::current();
    let scope = Scope {
        group: Arc::default(),
        blocks_runtime: runtime.as_ref().is_some_and(|own| {
            own.scheduler().is_hosted_here() && Carrier::current_worker().is_none()
        }),
        plain_owner: runtime.is_none().then(|| std::thread::current().id()),
        runtime,
        lifetimes: PhantomData,
    };
    let result = with_task(|owner| {
        let _lender = Carrier::count_lender();
        let _open = scope.group.open(owner);
        let result = panic::catch_unwind(AssertUnwindSafe(|| f(&scope)));
        while let Some(child) = scope.group.newest_live() {
            // However the wait ends, the child is unlisted only once it is done.
            let _ = Wait::plain(&"scope", Deadline::NEVER).until_ended(&child);
        }
        result
    });
    match result {
        Err(payload) => panic::resume_unwind(payload),
        Ok(_) if scope.group.has_panicked() => panic!("a scoped thread panicked"),
        Ok(value) => value,
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Runs `f` as a new task, which may borrow whatever outlives the scope.
    ///
    /// # Panics
    ///
    /// If the task cannot be made. [`Builder::spawn_scoped`] returns the error instead.
    #[track_caller]
    pub fn spawn<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        super::spawned(Builder::new().spawn_scoped(self, f))
    }

    /// [Cancels](crate::cancel) the scope's tasks, present and future, but not the task that opened
    /// it.
    pub fn cancel(&self) {
        self.group.cancel();
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("cancelled", &self.group.is_cancelled())
            .finish_non_exhaustive()
    }
}
