//! All that a task knows of its scheduler.

use super::green::Runnable;
use super::registry::Registry;
use super::{Counters, Task};
use crate::support::panics::contain_panic;
use crate::sys::CxxRuntimes;
use crate::world::{Hooks, Slices};
use crossbeam_utils::CachePadded;
use std::sync::Arc;

/// Where a woken task that is free to move should run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// Next, on the waker's worker: it probably wants what the waker just made.
    ToWaker,
    /// Behind the tasks that are ready: its waker carries on, and has made nothing for it.
    InTurn,
}

/// The calls that a task makes to the layer above it.
pub(crate) trait Schedule: Send + Sync {
    /// Queues a green task that has just been woken. Any thread may call it.
    fn schedule(&self, task: Runnable, route: Route);

    /// A task has left its stack for good. If it `stays_listed`, it leaves the registry later.
    /// The result keeps it alive meanwhile.
    fn task_ended(&self, task: &Arc<Task>, stays_listed: bool) -> Arc<Task>;

    /// A task of the thread backend has begun a turn, which the monitor must time.
    fn wake_monitor(&self);

    fn common(&self) -> &Common;
}

/// What the tasks of one scheduler have in common.
pub(crate) struct Common {
    pub(crate) registry: Registry,
    /// For events on threads that are not workers.
    pub(crate) counters: CachePadded<Counters>,
    pub(crate) hooks: Option<Box<dyn Hooks>>,
    /// Those that were loaded when the scheduler started.
    pub(crate) cxx: CxxRuntimes,
    pub(crate) slices: Slices,
    /// Whether a spare can stand in for a worker that is blocked.
    pub(crate) has_spares: bool,
    /// What each task starts with.
    pub(crate) interception: super::interception::Setting,
    /// The variable that the report of a stack overflow names.
    pub(crate) stack_variable: String,
    /// For a local runtime, the one thread that runs its tasks.
    pub(crate) host: Option<std::thread::ThreadId>,
}

/// The last reference to a scheduler can go anywhere: on a worker between tasks, or in a scope that
/// still has children. Neither may unwind.
impl Drop for Common {
    fn drop(&mut self) {
        contain_panic(|| drop(self.hooks.take()));
    }
}

/// A task's reference to its scheduler. Each worker has one of its own to give out, so spawning on
/// many workers does not contend for one reference count.
#[repr(align(128))]
pub(crate) struct SchedulerRef(Arc<dyn Schedule>);

impl SchedulerRef {
    pub(crate) fn new(scheduler: Arc<dyn Schedule>) -> Arc<SchedulerRef> {
        Arc::new(SchedulerRef(scheduler))
    }

    #[inline]
    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    #[inline]
    pub(super) fn get(&self) -> &(dyn Schedule + 'static) {
        &*self.0
    }
}
