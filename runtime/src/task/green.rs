//! Switching to and from a green task's stack.
//!
//! The right to resume a task is a value, [`Runnable`], and there is at most one for each task:
//!
//! ```text
//!   spawn --> Runnable --resume--> Yielded(Runnable) --> a run queue
//!               ^  ^                Parking --commit--> nothing, until ...
//!               |  +---- a wake came first ---+
//!               +------- ... `State::notify` returns `WakeAction::Schedule`, to exactly one waker
//! ```
//!
//! A parked task keeps its `Runnable`'s reference, which that waker takes over.
//!
//! A started stack is never unwound or freed from outside, since it may hold JIT frames and others
//! may borrow from it. The registry keeps every unfinished task alive.
#![allow(unsafe_code)]

use super::panic_count::SetAside;
use super::state::{Mark, WakeAction};
use super::{Carrier, Kind, Route, Task, current};
use crate::stack::Stack;
use corosensei::CoroutineResult;
use corosensei::stack::{Stack as _, StackPointer};
use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::task::{RawWaker, RawWakerVTable, Wake, Waker};

/// Why a task leaves its stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Suspend {
    Yield,
    Park,
    /// A park until another task ends.
    Join,
}

type Inner = corosensei::Coroutine<(), Suspend, (), Bounds>;
type Yielder = corosensei::Yielder<(), Suspend>;

/// What the coroutine knows of its stack, worked out once and not at every switch.
struct Bounds {
    base: StackPointer,
    limit: StackPointer,
}

// SAFETY: they are the bounds of a `Stack`, which is kept beside the coroutine until that returns.
unsafe impl corosensei::stack::Stack for Bounds {
    #[inline]
    fn base(&self) -> StackPointer {
        self.base
    }

    #[inline]
    fn limit(&self) -> StackPointer {
        self.limit
    }
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Coroutine {
    /// Belongs to the task's own code.
    yielder: Cell<Option<ptr::NonNull<Yielder>>>,
    /// Belongs to the holder of the task's `Runnable`.
    inner: UnsafeCell<Option<ManuallyDrop<Inner>>>,
    /// Likewise. Present while `inner` is.
    stack: UnsafeCell<Option<ManuallyDrop<Stack>>>,
    /// Likewise. Present while a task that shares its thread-locals is suspended as it unwinds.
    panics: UnsafeCell<Option<ManuallyDrop<Box<SetAside>>>>,
}

// SAFETY: each field has one user at a time, as said above, and handing over a `Runnable`
// synchronises. `Runnable::resume` lets a started stack change threads only if the task is
// `Migrating`. Then its thread-locals go with it, or else the program has made an `unsafe` promise.
unsafe impl Sync for Coroutine {}
// SAFETY: as above. Dropping the last reference drops no coroutine, on whichever thread.
unsafe impl Send for Coroutine {}
impl std::panic::RefUnwindSafe for Coroutine {}

/// A green task that is ready to run.
pub(crate) struct Runnable(Arc<Task>);

/// A green task that has left its stack to wait, but that wakers do not yet see as parked.
pub(crate) struct Parking(Arc<Task>);

/// A green task that has left its stack for good.
pub(crate) struct Finished(Arc<Task>);

pub(crate) enum Outcome {
    Yielded(Runnable),
    Parking(Parking, Suspend),
    Finished(Finished),
}

impl Runnable {
    /// Only for the scheduler that has just been given `task` to start, and only once.
    pub(crate) fn spawned(task: Arc<Task>) -> Runnable {
        Runnable(task)
    }

    #[inline]
    pub(crate) fn task(&self) -> &Arc<Task> {
        &self.0
    }

    /// Whether only its home worker may run it.
    #[inline]
    pub(crate) fn is_bound(&self) -> bool {
        self.0.affinity.is_bound()
    }

    #[inline]
    pub(crate) fn has_stack(&self) -> bool {
        // SAFETY: `self` is the task's one `Runnable`.
        unsafe { (*self.0.coroutine.inner.get()).is_some() }
    }

    /// Starts loading the task's innermost frames into the cache.
    #[inline]
    pub(crate) fn prefetch_stack(&self) {
        self.0.frames.prefetch();
    }

    /// Prepares a task that has never run.
    #[inline(always)]
    pub(crate) fn give_stack(&mut self, stack: Stack) {
        self.0.frames.set_stack(&stack);
        let (base, limit) = (stack.base(), stack.limit());
        let inner = Inner::with_stack(Bounds { base, limit }, |yielder, ()| {
            current::with_task(|task| {
                task.coroutine.yielder.set(Some(yielder.into()));
                task.run();
                task.coroutine.yielder.set(None);
            });
        });
        // SAFETY: `self` is the task's one `Runnable`.
        unsafe {
            *self.0.coroutine.stack.get() = Some(ManuallyDrop::new(stack));
            *self.0.coroutine.inner.get() = Some(ManuallyDrop::new(inner));
        }
    }

    /// Runs the task on the calling thread, whose carrier is `carrier`.
    #[inline(always)]
    pub(crate) fn resume(self, carrier: &Carrier) -> Outcome {
        let task = self.0;
        let is_at_home = task.affinity.is_bound() && task.affinity.home() == carrier.worker.into();
        assert!(
            is_at_home || task.affinity.kind() == Kind::Migrating,
            "a pinned task has left its worker"
        );
        // SAFETY: the task's one `Runnable` was just consumed, and no other exists before
        // `Parking::commit`.
        let (slot, stack, panics) = unsafe {
            let Coroutine {
                inner,
                stack,
                panics,
                ..
            } = &task.coroutine;
            (&mut *inner.get(), &*stack.get(), &mut *panics.get())
        };
        let (Some(inner), Some(stack)) = (&mut *slot, stack) else {
            unreachable!("a task is given a stack before it runs");
        };
        let outcome = current::run_as(&task, || match stack.descriptor() {
            // SAFETY: the descriptor belongs to the stack, which only we may run, and a worker is a
            // real thread. On this side of the switch a resume uses no thread-local.
            Some(descriptor) => unsafe { descriptor.run(|| inner.resume(())) },
            None => {
                if panics.is_some() {
                    drop(panics.take().map(ManuallyDrop::into_inner));
                }
                let outcome = inner.resume(());
                if let Some(taken) = SetAside::take() {
                    *panics = Some(ManuallyDrop::new(taken));
                }
                outcome
            }
        });
        match outcome {
            CoroutineResult::Yield(Suspend::Yield) => Outcome::Yielded(Runnable(task)),
            CoroutineResult::Yield(why) => Outcome::Parking(Parking(task), why),
            CoroutineResult::Return(()) => {
                // SAFETY: it has returned, so this unwinds nothing, and it is not used again.
                unsafe { ManuallyDrop::drop(inner) };
                *slot = None;
                Outcome::Finished(Finished(task))
            }
        }
    }
}

/// Room for one [`Runnable`], which any thread may take. It is empty when it is dropped, since an
/// unfinished task keeps its runtime alive.
#[derive(Default)]
pub(crate) struct RunNext(AtomicPtr<Task>);

impl RunNext {
    /// Cheaper than `swap`, for a slot that is known to be empty.
    #[inline]
    pub(crate) fn fill(&self, task: Runnable) {
        self.0.store(Arc::into_raw(task.0).cast_mut(), Release);
    }

    #[inline]
    pub(crate) fn swap(&self, task: Option<Runnable>) -> Option<Runnable> {
        let new = task.map_or(ptr::null(), |task| Arc::into_raw(task.0));
        let old = self.0.swap(new.cast_mut(), AcqRel);
        // SAFETY: the slot holds only what was a `Runnable`, and the swap gives it to one thread.
        (!old.is_null()).then(|| Runnable(unsafe { Arc::from_raw(old) }))
    }
}

impl Finished {
    #[inline(always)]
    pub(crate) fn into_parts(self) -> (Arc<Task>, Stack) {
        // SAFETY: this stands for the task's one `Runnable`.
        let stack = unsafe { (*self.0.coroutine.stack.get()).take() }.expect("it has just run");
        if self.0.vm.has_hooks() {
            stack.unpoison();
        }
        (self.0, ManuallyDrop::into_inner(stack))
    }
}

impl Parking {
    /// Lets wakers see the task as parked. Gives it back if one has come already.
    #[inline]
    pub(crate) fn commit(self) -> Option<Runnable> {
        crate::support::fault::edge();
        let task = ManuallyDrop::new(self.0);
        (!task.state.park()).then(|| Runnable(ManuallyDrop::into_inner(task)))
    }
}

impl Task {
    /// Switches to the worker, and returns when the task is resumed. `self` is the current task.
    #[inline(always)]
    pub(super) fn switch_out(&self, why: Suspend) {
        let yielder = self
            .coroutine
            .yielder
            .get()
            .expect("only a running green task suspends");
        // SAFETY: the yielder lies at the base of this task's stack, and we are running on it or on
        // a stack entered from it.
        unsafe { yielder.as_ref() }.suspend(why);
    }

    /// Ends the task's current park, or else its next, setting `mark` first.
    #[inline]
    pub(crate) fn notify(self: &Arc<Self>, mark: Option<Mark>, route: Route) {
        match self.state.notify(mark) {
            WakeAction::Nothing => {}
            WakeAction::Schedule => {
                // SAFETY: `Parking::commit` left a reference, and this action comes once for each park.
                let runnable = Runnable(unsafe { ptr::read(self) });
                let scheduler = self.scheduler().expect("a green task has a scheduler");
                scheduler.schedule(runnable, route);
            }
            WakeAction::Unblock => self.unblock(),
        }
    }

    /// A waker that takes [`Route::InTurn`].
    pub(crate) fn into_waker_in_turn(self: Arc<Self>) -> Waker {
        /// # Safety
        ///
        /// `data` is from `Arc::<Task>::into_raw`, and its reference has not been given back.
        unsafe fn borrow(data: *const ()) -> ManuallyDrop<Arc<Task>> {
            // SAFETY: the caller's promise.
            ManuallyDrop::new(unsafe { Arc::from_raw(data.cast()) })
        }
        // SAFETY (all four): a waker's data is the pointer made below, and owns one reference.
        #[expect(
            clippy::undocumented_unsafe_blocks,
            reason = "one comment covers the table"
        )]
        static TABLE: RawWakerVTable = RawWakerVTable::new(
            |data| {
                RawWaker::new(
                    Arc::into_raw(Arc::clone(&*unsafe { borrow(data) })).cast(),
                    &TABLE,
                )
            },
            |data| ManuallyDrop::into_inner(unsafe { borrow(data) }).notify(None, Route::InTurn),
            |data| unsafe { borrow(data) }.notify(None, Route::InTurn),
            |data| drop(ManuallyDrop::into_inner(unsafe { borrow(data) })),
        );
        // SAFETY: the table counts references as `Arc` does, and `Task` is `Send` and `Sync`.
        unsafe { Waker::new(Arc::into_raw(self).cast(), &TABLE) }
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.notify(None, Route::ToWaker);
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.notify(None, Route::ToWaker);
    }
}
