//! What a thread does for the embedder as it changes tasks and stacks: it calls the [`Hooks`], swaps
//! the exception state of C++, and tells AddressSanitizer. A task that needs none of these pays one
//! test of a flag.

use super::state::Mark;
use super::vm::Hook;
use super::{Common, Kind, Schedule, Task};
use crate::stack::Stack;
use crate::stack::sanitizer;
use crate::sys::{self, Exceptions};
use crate::world::{self, Hooks};
use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A panic would leave the VM's state half swapped.
fn abort_on_panic(place: impl Display, hook: impl FnOnce()) {
    if let Err(_payload) = catch_unwind(AssertUnwindSafe(hook)) {
        sys::abort(format_args!("a VM hook panicked in {place}; aborting"));
    }
}

impl Common {
    /// Whether a task of this kind has anything to do around its turns.
    #[inline]
    pub(crate) fn has_hooks_for(&self, kind: Kind) -> bool {
        self.hooks.is_some()
            || (kind != Kind::Thread && (!self.cxx.is_empty() || sanitizer::is_present()))
    }

    /// Puts the exceptions of a host that runs tasks on its thread aside, until the result is dropped.
    pub(crate) fn set_exceptions_aside(&self) -> impl Drop {
        let mut exceptions = Exceptions::default();
        self.cxx.swap(&mut exceptions);
        let scanned = sanitizer::keep_thread_scanned();
        scopeguard::guard((), move |()| {
            drop(scanned);
            self.cxx.swap(&mut exceptions);
        })
    }

    /// Calls the hook for a thread's start, and the one for its end when the result is dropped. The
    /// thread is inside the world at both.
    pub(crate) fn announce_thread(&self) -> impl Drop {
        let call = |hook: fn(&dyn Hooks)| {
            if let Some(hooks) = self.hooks.as_deref() {
                abort_on_panic("a thread's start or end", || hook(hooks));
            }
        };
        call(|hooks| hooks.thread_start());
        let scanned = sanitizer::keep_thread_scanned();
        scopeguard::guard((), move |()| {
            drop(scanned);
            call(|hooks| hooks.thread_end());
        })
    }
}

/// All of these are for the calling task.
impl Task {
    fn hooks(&self) -> Option<(&dyn Schedule, &dyn Hooks)> {
        let scheduler = self.scheduler()?;
        Some((scheduler, scheduler.common().hooks.as_deref()?))
    }

    #[inline]
    pub(super) fn call_hook(&self, hook: Hook) {
        if self.vm.has_hooks() {
            self.run_hook(hook);
        }
    }

    #[inline(never)]
    fn run_hook(&self, hook: Hook) {
        if matches!(hook, Hook::Start) {
            if self.affinity.kind() != Kind::Thread {
                sanitizer::task_started(self.frames.bounds());
            }
            // The thread's last task may have left a `catch` block by `longjmp`.
            self.swap_exceptions(&mut Exceptions::default());
            self.announce_stack(Some(self.frames.bounds()));
        }
        // To the VM, a task in a native call is suspended already.
        if let Some((scheduler, hooks)) = self.hooks().filter(|_| self.vm.can_leave_world()) {
            let slot = self.vm.slot();
            let call = || match hook {
                Hook::Start => hooks.start(slot),
                Hook::Resume => hooks.resume(slot),
                Hook::Suspend => hooks.suspend(slot),
                Hook::Exit => hooks.exit(slot),
            };
            let call = || self.in_hook(matches!(hook, Hook::Suspend), call);
            let slices = &scheduler.common().slices;
            match hook {
                _ if self.affinity.kind() != Kind::Thread => call(),
                Hook::Start | Hook::Resume => {
                    slices.begin(call);
                    scheduler.wake_monitor();
                }
                Hook::Suspend | Hook::Exit => {
                    slices.end();
                    call();
                }
            }
        }
    }

    /// A hook that `may_precede_park` runs after a wait has tested its condition. If the hook waited
    /// too, it may have used up that wait's wake, so the task wakes itself.
    fn in_hook(&self, may_precede_park: bool, hook: impl FnOnce()) {
        let _held = self.vm.hold_thread();
        self.last_wait
            .preserved(|| abort_on_panic(self.label(), hook));
        if self.state.take(Mark::NestedWait) && may_precede_park {
            self.state.notify(None);
        }
    }

    fn swap_exceptions(&self, other: &mut Exceptions) {
        if let Some(scheduler) = self.scheduler() {
            scheduler.common().cxx.swap(other);
        }
    }

    /// Tells the hooks which stack the thread changes to. The thread is inside the world.
    pub(crate) fn announce_stack(&self, stack: Option<Range<usize>>) {
        if let Some((_, hooks)) = self.hooks() {
            self.in_hook(true, || hooks.switch_stack(stack));
        }
    }

    /// Runs `f` on a further stack, and tells the hooks. `self` is the caller.
    pub(crate) fn run_on_stack<R>(&self, stack: &mut Stack, f: impl FnOnce() -> R) -> R {
        let (inner, outer) = (stack.usable(), self.frames.bounds());
        self.cross_for_stack_hook(world::enter);
        let _out = scopeguard::guard((), |()| self.cross_for_stack_hook(world::leave));
        // Both hooks run on the new stack, since the old one may be nearly full.
        self.frames.on_stack(stack, || {
            self.announce_stack(Some(inner));
            self.cross_for_stack_hook(world::leave);
            let _back = scopeguard::guard((), |()| {
                self.cross_for_stack_hook(world::enter);
                self.announce_stack(Some(outer));
            });
            f()
        })
    }

    /// In a native call of a runtime with hooks, calls `cross`, which enters or leaves the world.
    /// A change of stacks is made from inside, so that no stop comes between it and its hook.
    pub(crate) fn cross_for_stack_hook(&self, cross: fn()) {
        if self.vm.is_in_native_call() && !self.vm.holds_thread() && self.hooks().is_some() {
            cross();
        }
    }

    /// Calls `switch`, which leaves the task's thread and returns on any, between the hooks.
    #[inline(always)]
    pub(super) fn switch_with_hooks(&self, switch: impl FnOnce()) {
        let mut exceptions = Exceptions::default();
        self.run_hook(Hook::Suspend);
        self.announce_stack(None);
        self.swap_exceptions(&mut exceptions);
        self.carry_flag(false);
        if sanitizer::is_present() {
            sanitizer::suspend(self.frames.bounds(), switch);
        } else {
            switch();
        }
        self.carry_flag(true);
        self.swap_exceptions(&mut exceptions);
        self.announce_stack(Some(self.frames.bounds()));
        self.run_hook(Hook::Resume);
    }

    /// The yield of a task that has a thread to itself.
    #[cold]
    pub(super) fn yield_thread(&self) {
        let hooks = self.hooks().filter(|_| self.vm.can_leave_world());
        self.as_if_suspended(|| {
            if let Some((scheduler, _)) = hooks {
                scheduler.common().slices.hand_over();
            }
            std::thread::yield_now();
        });
    }

    /// Whether the task has a thread to itself, and has used up a time slice there.
    pub(super) fn is_thread_preempted(&self) -> bool {
        self.affinity.kind() == Kind::Thread
            && world::with_member(|own| own.is_preempted()) == Some(true)
    }
}
