//! A task as a VM sees it: the embedder's words, and whether it counts as stopped.

use super::Task;
use super::current::with_task;
use super::flag::ScopedFlag;
use crate::world;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::Relaxed};

/// In declaration order, so that the flags lie next to the task's frames.
#[repr(C)]
pub(crate) struct VmState {
    slot: AtomicPtr<()>,
    root: AtomicPtr<()>,
    /// Whether the runtime has hooks, C++ state to swap or a sanitizer, kept here to save the look.
    has_hooks: bool,
    holds_thread: ScopedFlag,
    native: ScopedFlag,
    /// Whether the task has asked for `flag`, which then follows that of each thread that runs it.
    has_flag: AtomicBool,
    flag: AtomicU32,
}

#[derive(Clone, Copy)]
pub(super) enum Hook {
    Start,
    Resume,
    Suspend,
    Exit,
}

impl VmState {
    #[inline]
    pub(super) fn new(has_hooks: bool, slot: *mut (), root: *mut ()) -> VmState {
        VmState {
            slot: AtomicPtr::new(slot),
            root: AtomicPtr::new(root),
            has_hooks,
            holds_thread: ScopedFlag::default(),
            native: ScopedFlag::default(),
            has_flag: AtomicBool::new(false),
            flag: AtomicU32::new(0),
        }
    }

    #[inline]
    pub(crate) fn slot(&self) -> *mut () {
        self.slot.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set_slot(&self, slot: *mut ()) {
        self.slot.store(slot, Relaxed);
    }

    #[inline]
    pub(crate) fn root(&self) -> *mut () {
        self.root.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set_root(&self, root: *mut ()) {
        self.root.store(root, Relaxed);
    }

    #[inline]
    pub(super) fn has_hooks(&self) -> bool {
        self.has_hooks
    }

    #[inline]
    pub(super) fn has_flag(&self) -> bool {
        self.has_flag.load(Relaxed)
    }

    /// Whether the task may not give way at all, so that its waits block its OS thread. It is in a
    /// hook or on its worker's stack, has stopped the world or is ending the process.
    #[inline]
    pub(crate) fn holds_thread(&self) -> bool {
        self.holds_thread.is_raised()
    }

    /// Makes [`holds_thread`](VmState::holds_thread) true until the result is dropped.
    #[inline]
    pub(crate) fn hold_thread(&self) -> impl Drop {
        self.holds_thread.raise()
    }

    /// Whether the task is in a declared native call, and so counts as stopped.
    #[inline]
    pub(crate) fn is_in_native_call(&self) -> bool {
        self.native.is_raised()
    }

    /// False if the task is outside the world already, or may not leave it.
    #[inline]
    pub(crate) fn can_leave_world(&self) -> bool {
        !self.native.is_raised() && !self.holds_thread.is_raised()
    }
}

impl AsRef<AtomicU32> for Task {
    fn as_ref(&self) -> &AtomicU32 {
        &self.vm.flag
    }
}

/// All of these are for the calling task.
impl Task {
    /// A safepoint flag for a task that changes threads.
    pub(crate) fn own_flag(&self) -> &AtomicU32 {
        if !self.vm.has_flag() {
            self.vm.has_flag.store(true, Relaxed);
            self.carry_flag(true);
        }
        &self.vm.flag
    }

    /// Ties the task's own flag, if it has one, to the thread that it has come to, or unties it.
    #[inline]
    pub(super) fn carry_flag(&self, arrives: bool) {
        #[cold]
        #[inline(never)]
        fn tie(arrives: bool) {
            let owner = arrives.then(|| with_task(|task| task.clone()) as _);
            world::with_member(|own| own.copy_flag_to(owner));
        }
        if self.vm.has_flag() {
            tie(arrives);
        }
    }

    /// Runs `f` with the task counted as stopped, and its frames published for a collector.
    fn outside_world<R>(&self, f: impl FnOnce() -> R) -> R {
        self.frames.published(|| {
            world::leave();
            let _back = scopeguard::guard((), |()| world::enter());
            f()
        })
    }

    /// Runs `f` as if the task were suspended, although it keeps its OS thread: between the hooks,
    /// and counted as stopped.
    pub(super) fn as_if_suspended(&self, f: impl FnOnce()) {
        if !self.vm.can_leave_world() {
            return f();
        }
        self.call_hook(Hook::Suspend);
        self.outside_world(f);
        self.call_hook(Hook::Resume);
    }

    /// Like [`as_if_suspended`](Task::as_if_suspended), for an `f` that may wait or panic.
    pub(crate) fn native_call<R>(&self, f: impl FnOnce() -> R) -> R {
        if !self.vm.can_leave_world() {
            return f();
        }
        self.call_hook(Hook::Suspend);
        let _resume = scopeguard::guard((), |()| self.call_hook(Hook::Resume));
        let _native = self.vm.native.raise();
        self.outside_world(f)
    }

    #[cold]
    pub(super) fn pause_if_stopping(&self) {
        if world::with_member(|own| own.must_stop()) == Some(true) && self.is_preemptible() {
            self.as_if_suspended(|| ());
        }
    }
}

/// Lets a waiting collector stop the caller, which keeps its thread meanwhile. For loops of calls
/// that must not switch tasks.
#[inline]
pub(crate) fn pause_if_stopping() {
    if world::any_flag_raised() {
        with_task(|task| task.pause_if_stopping());
    }
}
