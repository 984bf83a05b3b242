//! The embedder's per-task words, and its hooks around a task's turns.

use crate::task::Task;
use crate::task::current::with_task;
use crate::task::state::Mark;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

/// Calls that bracket each turn of each task, so that a VM can swap its thread state.
///
/// A task sees `start`, any number of `suspend` and `resume` pairs, then `exit`. Each runs as the
/// task, on its stack, and never while the world is stopped. `slot` is the task's [`slot`].
///
/// Keep hooks short. One that waits blocks its OS thread and calls no further hook, so it must not
/// need a lock that a parked task may hold or be waiting for. One that panics aborts the process,
/// since the VM's state would be left half swapped.
#[expect(unused_variables, reason = "the names document the methods")]
pub trait Hooks: Send + Sync + 'static {
    /// The task is about to call its closure.
    fn start(&self, slot: *mut ()) {}

    /// The task is about to wait, yield or make a [`native`](super::native) call.
    fn suspend(&self, slot: *mut ()) {}

    /// The task runs again: on another thread, perhaps, if it can migrate.
    fn resume(&self, slot: *mut ()) {}

    /// The closure has returned or panicked, and the task-locals are gone. Any that this hook makes
    /// are dropped after it, and their destructors count as part of it.
    fn exit(&self, slot: *mut ()) {}
}

#[derive(Clone, Copy)]
pub(crate) enum Hook {
    Start,
    Resume,
    Suspend,
    Exit,
}

impl Task {
    #[inline]
    pub(crate) fn call_hook(&self, hook: Hook) {
        if !self.hooked {
            return;
        }
        if let Some(hooks) = self
            .runtime()
            .and_then(|runtime| runtime.config.hooks.as_deref())
        {
            self.run_hook(hooks, hook);
        }
    }

    #[inline(never)]
    fn run_hook(&self, hooks: &dyn Hooks, hook: Hook) {
        // To the VM, a task in a native call is suspended already.
        if self.keeps_its_place() {
            return;
        }
        let _held = self.holds_thread.raise();
        let slot = self.slot.load(Relaxed);
        let call = || match hook {
            Hook::Start => hooks.start(slot),
            Hook::Resume => hooks.resume(slot),
            Hook::Suspend => hooks.suspend(slot),
            Hook::Exit => hooks.exit(slot),
        };
        if let Err(_payload) = catch_unwind(AssertUnwindSafe(call)) {
            let task = self.label();
            crate::sys::abort(format_args!("a VM hook panicked in {task}; aborting"));
        }
        // The hook may have run between a wait's test and its park: make that wait test again. The
        // task is running, so there is no duty.
        if self.state.take(Mark::NestedWait) && matches!(hook, Hook::Suspend) {
            self.state.notify(None);
        }
    }
}

/// The calling task's word for the embedder, usually its VM thread state. Null until it is set.
///
/// Sapwood never reads through it.
#[inline]
pub fn slot() -> *mut () {
    with_task(|task| task.slot.load(Relaxed))
}

/// Sets the calling task's [`slot`].
#[inline]
pub fn set_slot(slot: *mut ()) {
    with_task(|task| task.slot.store(slot, Relaxed));
}

/// The pointer that a collector is shown for the calling task even when the task has no stack.
///
/// Given at the spawn, it keeps the closure's object alive until the task starts. Set before the
/// task ends, it keeps the result alive until the join handle is joined or dropped.
#[inline]
pub fn root() -> *mut () {
    with_task(|task| task.root.load(Relaxed))
}

/// Sets the calling task's [`root`].
#[inline]
pub fn set_root(root: *mut ()) {
    with_task(|task| task.root.store(root, Relaxed));
}
