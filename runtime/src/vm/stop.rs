//! Stopping the world, and what a collector sees while it is stopped.
#![allow(unsafe_code)]

use super::state::{State, everyone};
use crate::channel::Receiver;
use crate::runtime::Handle;
use crate::scheduler::Scheduler;
use crate::task::current::with_task;
use crate::task::{Task, TaskInfo, ThreadId};
use crate::world::{self, Membership};
use crate::{Deadline, WaitError};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::{error, fmt};

/// Why the world was not stopped. Everything is running again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum StopError {
    /// These tasks reached no safepoint in time. The list is empty if the time went on waiting for
    /// another collector, or for a worker that was between tasks.
    TimedOut(Vec<TaskInfo>),
    /// The caller was cancelled before its turn came.
    Cancelled,
    /// The caller has already stopped a world, or is in a [hook](super::Hooks).
    Nested,
    /// The runtime belongs to the process that this one was forked from.
    Inherited,
}

impl fmt::Display for StopError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot stop the world: ")?;
        match self {
            StopError::TimedOut(late) => {
                WaitError::TimedOut.fmt(f)?;
                late.iter()
                    .try_for_each(|task| write!(f, "; no safepoint in {task}"))
            }
            StopError::Cancelled => WaitError::Cancelled.fmt(f),
            StopError::Nested => f.write_str("the caller has already stopped it, or is in a hook"),
            StopError::Inherited => f.write_str("the runtime was inherited through fork"),
        }
    }
}

impl error::Error for StopError {}

impl Handle {
    /// Stops every other task and [attached](Handle::attach) thread, calls `f`, and resumes them.
    ///
    /// Running tasks stop at their next [`safepoint`](super::safepoint) or wait. Parked tasks and
    /// those in a [`native`](super::native) call count as stopped, and neither they nor new tasks
    /// run until `f` has returned or panicked. Collectors take turns.
    ///
    /// `limit` bounds the stopping, not `f`. So does the caller's enclosing deadline, and a cancelled
    /// caller gets no turn: a collection that must happen belongs in a
    /// [`shield`](crate::cancel::shield).
    ///
    /// If the [hooks](super::Hooks) take an interpreter lock, a task that waits for it cannot stop
    /// while the caller holds it. Make this call inside [`native`](super::native), which runs the
    /// hook that releases the lock.
    ///
    /// A wait in `f` blocks the OS thread, so `f` must not need a lock that a stopped task may hold
    /// or be waiting for.
    ///
    /// # Errors
    ///
    /// See [`StopError`]. `f` has not run.
    pub fn stop_the_world<R>(
        &self,
        limit: impl Into<Deadline>,
        f: impl FnOnce(&World<'_>) -> R,
    ) -> Result<R, StopError> {
        let (runtime, deadline) = (&**self.scheduler(), limit.into());
        runtime
            .check_not_inherited()
            .map_err(|_| StopError::Inherited)?;
        with_task(|task| {
            if task.vm.holds_thread() {
                return Err(StopError::Nested);
            }
            let (state, gate) = (State::of(runtime), &runtime.gate);
            state
                .turn
                .lock_within(deadline)
                .map_err(|error| match error {
                    WaitError::TimedOut => StopError::TimedOut(Vec::new()),
                    WaitError::Cancelled => StopError::Cancelled,
                })?;
            let _next = scopeguard::guard((), |()| {
                state.turn.unlock().expect("the collector holds the turn")
            });
            let _held = task.vm.hold_thread();
            let _resume = scopeguard::guard((), |()| gate.resume());
            let own = world::with_member(Arc::clone);
            // A collector in a native call goes back into the world first, since it might detach,
            // and only a thread that is inside may do that. It holds the turn, so this cannot wait.
            let steps_in = task.vm.is_in_native_call() && Membership::belongs_to(gate);
            let _out = steps_in.then(|| {
                world::enter();
                scopeguard::guard((), |()| world::leave())
            });
            if let Err(ids) = gate.stop(own.as_ref(), deadline.min(task.limits.deadline())) {
                let late = everyone(runtime)
                    .into_iter()
                    .filter(|task| ids.contains(&task.id().as_u64()));
                return Err(StopError::TimedOut(
                    late.map(|task| runtime.describe(&task)).collect(),
                ));
            }
            let collect = || f(&World { runtime });
            // A native call has published its frames, and another runtime may be reading them.
            Ok(if task.vm.is_in_native_call() {
                collect()
            } else {
                task.frames.published(collect)
            })
        })
    }
}

/// A stopped runtime. See [`Handle::stop_the_world`].
pub struct World<'a> {
    runtime: &'a Scheduler,
}

impl World<'_> {
    /// Every task and attached thread, in no order: the caller if it is one, tasks that have not
    /// started, and ended ones whose result has a [`root`](super::root) and awaits its join.
    ///
    /// Values in channels, task-locals, boxed closures and blocking jobs are on no task's stack.
    /// [`values_in`](World::values_in) reaches the first, and the VM must keep track of the rest.
    pub fn tasks(&self) -> impl Iterator<Item = StoppedTask<'_>> {
        everyone(self.runtime).into_iter().map(|task| StoppedTask {
            task,
            world: PhantomData,
        })
    }

    /// Copies of the values in a channel, in no order: those in its buffer, those that waiting
    /// senders offer, and those that have been handed to receivers which have not run since.
    pub fn values_in<T: Copy>(&self, channel: &Receiver<T>) -> Vec<T> {
        channel.held()
    }
}

impl fmt::Debug for World<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.tasks()).finish()
    }
}

/// One task of a stopped [`World`].
pub struct StoppedTask<'a> {
    task: Arc<Task>,
    world: PhantomData<&'a ()>,
}

impl StoppedTask<'_> {
    /// The task's id.
    pub fn id(&self) -> ThreadId {
        self.task.id()
    }

    /// The task's [`slot`](super::slot).
    pub fn slot(&self) -> *mut () {
        self.task.vm.slot()
    }

    /// The task's [`root`](super::root).
    pub fn root(&self) -> *mut () {
        self.task.vm.root()
    }

    /// The words in which the task's frames can hold a value: its saved registers and the live part
    /// of each of its stacks. Empty before it starts and after it ends.
    ///
    /// The ranges are aligned and stay mapped until the world resumes. Read them with volatile
    /// loads: they include padding, and a task in a native call may write to its own locals.
    pub fn segments(&self) -> Vec<Range<*const usize>> {
        // SAFETY: `self` borrows the stopped world. A task publishes and withdraws its frames only
        // from inside the world, and the collector's own stay published until the borrow ends.
        unsafe { self.task.frames.segments() }
    }
}

impl fmt::Debug for StoppedTask<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.task.describe().fmt(f)
    }
}
