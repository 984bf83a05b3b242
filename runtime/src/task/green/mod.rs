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
//! A started stack is never unwound or freed from outside, since it may hold JIT frames and others
//! may borrow from it. The registry keeps every unfinished task alive, so a `Runnable` is not counted.
#![allow(unsafe_code)]

mod relay;

pub(crate) use relay::Relay;

use super::panic_count::SetAside;
use super::state::{Mark, WakeAction};
use super::{Carrier, Kind, Route, Schedule, Task, current};
use crate::stack::Stack;
use crate::support::per_thread::PerThread;
use crate::sys::thread_state::out_of_line;
use crate::sys::{Descriptor, DescriptorRef};
use corosensei::CoroutineResult;
use corosensei::stack::{Stack as _, StackPointer};
use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{RawWaker, RawWakerVTable, Wake, Waker};

/// Why a task leaves its stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Suspend {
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
    /// Of the thread that resumed the task last. Belongs to the holder of the task's `Runnable`, and to
    /// the task while it runs.
    carrier: Cell<Option<ptr::NonNull<Carrier>>>,
    /// Belongs to the holder of the task's `Runnable`.
    inner: UnsafeCell<Option<ManuallyDrop<Inner>>>,
    /// Likewise. Present while `inner` is.
    stack: UnsafeCell<Option<ManuallyDrop<Stack>>>,
    /// Likewise. The stack's descriptor, if it has one.
    descriptor: Cell<Option<DescriptorRef>>,
    /// Likewise. Present while a task that shares its thread-locals is suspended as it unwinds.
    panics: UnsafeCell<Option<ManuallyDrop<Box<SetAside>>>>,
    /// Whether a waker has left its reference for the task's next one, which saves counting down and
    /// up again. Belongs to the holder of the `Runnable`, and to the task while it runs.
    has_spare_reference: Cell<bool>,
}

// SAFETY: each field has one user at a time, as said above, and handing over a `Runnable`
// synchronises. `Runnable::resume` lets a started stack change threads only if the task is
// `Migrating`. Then its thread-locals go with it, or else the program has made an `unsafe` promise.
unsafe impl Sync for Coroutine {}
// SAFETY: as above. Dropping the last reference drops no coroutine, on whichever thread.
unsafe impl Send for Coroutine {}
impl std::panic::RefUnwindSafe for Coroutine {}

/// A copy of the registry's reference.
type Uncounted = ManuallyDrop<Arc<Task>>;

/// # Safety
///
/// The result is used only while some counted reference exists.
#[inline(always)]
unsafe fn uncounted(task: *const Task) -> Uncounted {
    // SAFETY: every task is in an `Arc`, whose count is left as it was.
    ManuallyDrop::new(unsafe { Arc::from_raw(task) })
}

/// A green task that is ready to run.
pub(crate) struct Runnable(Uncounted);

/// A green task that has left its stack to wait, but that wakers do not yet see as parked.
pub(crate) struct Parking(Uncounted);

/// A green task that has left its stack for good.
pub(crate) struct Finished(Uncounted);

/// How a turn has ended. It fits in two registers.
pub(crate) enum Outcome {
    Yielded(Runnable),
    Parking(Parking),
    /// It is parking until another task ends.
    Joining(Parking),
    Finished(Finished),
}

impl Runnable {
    /// Only for the scheduler that has just listed `task` in its registry, and only once.
    pub(crate) fn spawned(task: &Arc<Task>) -> Runnable {
        // SAFETY: the task stays listed until it has ended.
        Runnable(unsafe { uncounted(Arc::as_ptr(task)) })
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

    /// Starts loading the task's innermost frames and its descriptor into the cache.
    #[inline]
    pub(crate) fn prefetch(&self) {
        self.0.frames.prefetch();
        self.descriptor().inspect(|it| it.prefetch());
    }

    /// Prepares a task that has never run.
    #[inline(always)]
    pub(crate) fn give_stack(&mut self, stack: Stack) {
        self.0.frames.set_stack(&stack);
        let descriptor = stack.descriptor().map(Descriptor::reference);
        self.0.coroutine.descriptor.set(descriptor);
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

    #[inline(always)]
    fn descriptor(&self) -> Option<DescriptorRef> {
        self.0.coroutine.descriptor.get()
    }

    /// [`resume`](Runnable::resume) for a task that shares its worker's thread-locals.
    #[inline(always)]
    fn resume_sharing(self, carrier: &Carrier) -> Outcome {
        let (task, panics) = (Arc::as_ptr(&self.0), self.0.coroutine.panics.get());
        // SAFETY: the task's one `Runnable` stays with us, as an `Outcome`, until this returns.
        let (task, panics) = unsafe { (uncounted(task), &mut *panics) };
        current::run_as(&task, || {
            if panics.is_some() {
                drop(panics.take().map(ManuallyDrop::into_inner));
            }
            let outcome = self.switch_in(carrier);
            if let Some(taken) = SetAside::take() {
                *panics = Some(ManuallyDrop::new(taken));
            }
            outcome
        })
    }

    /// The switch itself. On this side it uses no thread-local.
    #[inline(always)]
    fn switch_in(self, carrier: &Carrier) -> Outcome {
        let task = self.0;
        let is_at_home = task.affinity.is_bound() && task.affinity.home() == carrier.worker.into();
        assert!(
            task.affinity.kind() == Kind::Migrating || is_at_home,
            "a pinned task has left its worker"
        );
        task.coroutine.carrier.set(Some(carrier.into()));
        // SAFETY: the task's one `Runnable` was just consumed, and no other exists before
        // `Parking::commit`.
        let inner = unsafe { &mut *task.coroutine.inner.get() }.as_mut();
        match inner.expect("a task that runs has a stack").resume(()) {
            CoroutineResult::Yield(Suspend::Yield) => Outcome::Yielded(Runnable(task)),
            CoroutineResult::Yield(Suspend::Park) => Outcome::Parking(Parking(task)),
            CoroutineResult::Yield(Suspend::Join) => Outcome::Joining(Parking(task)),
            CoroutineResult::Return(()) => Outcome::Finished(Finished(task)),
        }
    }
}

/// Room for one [`Runnable`], which any thread may take. It is empty when it is dropped, since an
/// unfinished task keeps its runtime alive.
#[derive(Default)]
pub(crate) struct RunNext(AtomicPtr<Task>);

impl RunNext {
    /// Exact for the one thread that fills it, if the answer is yes.
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(Relaxed).is_null()
    }

    /// Only one thread may call this. Returns the task that was there.
    #[inline]
    pub(crate) fn replace(&self, task: Runnable) -> Option<Runnable> {
        let old = self.take();
        if old.is_none() {
            task.prefetch();
        }
        self.0.store(Arc::as_ptr(&task.0).cast_mut(), Release);
        old
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<Runnable> {
        if self.is_empty() {
            return None;
        }
        let old = self.0.swap(ptr::null_mut(), Acquire);
        // SAFETY: the slot holds only what was a `Runnable`, and the swap gives it to one thread.
        (!old.is_null()).then(|| Runnable(unsafe { uncounted(old) }))
    }
}

impl Finished {
    #[inline]
    pub(crate) fn task(&self) -> &Task {
        &self.0
    }

    /// Gives the task's stack to `free`, and then publishes its end.
    #[inline(always)]
    fn finish(self, free: impl FnOnce(Stack)) {
        let coroutine = &self.0.coroutine;
        // SAFETY: this stands for the task's one `Runnable`.
        let parts = unsafe {
            (*coroutine.inner.get())
                .take()
                .zip((*coroutine.stack.get()).take())
        };
        let (inner, stack) = parts.expect("it has just run");
        // It has returned, so this unwinds nothing.
        drop(ManuallyDrop::into_inner(inner));
        if self.0.vm.has_hooks() {
            stack.unpoison();
        }
        free(ManuallyDrop::into_inner(stack));
        drop(self.0.take_spare_reference());
        super::cache::recycle(Task::finish(&self.0));
    }
}

impl Parking {
    /// Lets wakers see the task as parked. Gives it back if one has come already.
    #[inline]
    fn commit(self) -> Option<Runnable> {
        crate::support::fault::edge();
        (!self.0.state.park()).then_some(Runnable(self.0))
    }
}

impl Task {
    /// If the task can hand its thread to another, reads from its carrier. `self` is the current task.
    #[inline(always)]
    pub(super) fn with_carrier<R>(&self, read: impl FnOnce(&Carrier) -> R) -> Option<R> {
        let carrier = self.coroutine.carrier.get()?;
        let is_held = self.affinity.keeps_worker() || self.vm.holds_thread();
        // SAFETY: whoever resumed the task borrows the carrier until the task gives way.
        (!is_held).then(|| read(unsafe { carrier.as_ref() }))
    }

    /// For the current task in a forked child, where it is all that is left of its runtime.
    pub(super) fn lose_carrier(&self) {
        self.coroutine.carrier.set(None);
    }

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

    /// See [`on_worker_stack`](crate::internal::on_worker_stack). `self` is the current task.
    #[inline(always)]
    pub(crate) fn on_worker_stack<R>(&self, f: impl FnOnce() -> R + Send) -> R {
        // A VM with hooks, or a sanitizer, knows where the task's stack is and must find it there.
        let may_leave = self.can_switch() && self.is_replaceable() && !self.vm.has_hooks();
        let Some(yielder) = self.coroutine.yielder.get().filter(|_| may_leave) else {
            return out_of_line(f);
        };
        let _held = self.vm.hold_thread();
        // SAFETY: as in `switch_out`. While the task holds its thread it cannot switch, so the worker
        // does not come back to its stack, and a call of this inside `f` stays where it is.
        unsafe { yielder.as_ref() }.on_parent_stack(f)
    }

    /// Ends the task's current park, or else its next, setting `mark` first.
    #[inline]
    pub(crate) fn notify(self: &Arc<Self>, mark: Option<Mark>, route: Route) {
        if let Some(runnable) = self.claim(mark) {
            self.green_scheduler().schedule(runnable, route);
        }
    }

    /// [`notify`](Task::notify) for a waker that is used up.
    #[inline]
    fn notify_and_drop(self: Arc<Self>, route: Route) {
        let Some(runnable) = self.claim(None) else {
            return;
        };
        let scheduler = ptr::from_ref(self.green_scheduler());
        let is_on_worker = |carrier: &Arc<Carrier>| carrier.scheduler == scheduler.addr();
        if Carrier::with_current(|carrier| carrier.is_some_and(is_on_worker))
            && !self.coroutine.has_spare_reference.replace(true)
        {
            std::mem::forget(self);
        }
        // SAFETY: the task may end during this call. Then the scheduler is kept alive by `self`, or
        // else by the caller's worker.
        unsafe { &*scheduler }.schedule(runnable, route);
    }

    /// All of a wake but the queueing of a green task.
    #[inline(always)]
    fn claim(self: &Arc<Self>, mark: Option<Mark>) -> Option<Runnable> {
        match self.state.notify(mark) {
            WakeAction::Nothing => {}
            // SAFETY: a parked task is listed, and this action comes once for each park.
            WakeAction::Schedule => return Some(Runnable(unsafe { uncounted(Arc::as_ptr(self)) })),
            WakeAction::Unblock => self.unblock(),
        }
        None
    }

    #[inline(always)]
    fn green_scheduler(&self) -> &(dyn Schedule + 'static) {
        self.scheduler().expect("a green task has a scheduler")
    }

    /// For the task itself, or whoever has its `Runnable`.
    #[inline]
    fn take_spare_reference(self: &Arc<Self>) -> Option<Arc<Task>> {
        let has_one = self.coroutine.has_spare_reference.replace(false);
        // SAFETY: a waker has left this reference, and the flag gives it out once.
        has_one.then(|| unsafe { ptr::read(self) })
    }

    /// A reference to the calling task, for a waker.
    #[inline]
    pub(crate) fn current_for_waker() -> Arc<Task> {
        current::with_task(|task| task.take_spare_reference().unwrap_or_else(|| task.clone()))
    }

    /// A waker that takes [`Route::InTurn`].
    pub(crate) fn into_waker_in_turn(self: Arc<Self>) -> Waker {
        // SAFETY (all four): a waker's data is the pointer made below, and owns one reference.
        #[expect(
            clippy::undocumented_unsafe_blocks,
            reason = "one comment covers the table"
        )]
        static TABLE: RawWakerVTable = RawWakerVTable::new(
            |data| {
                RawWaker::new(
                    Arc::into_raw(Arc::clone(&*unsafe { uncounted(data.cast()) })).cast(),
                    &TABLE,
                )
            },
            |data| unsafe { Arc::<Task>::from_raw(data.cast()) }.notify_and_drop(Route::InTurn),
            |data| unsafe { uncounted(data.cast()) }.notify(None, Route::InTurn),
            |data| drop(unsafe { Arc::<Task>::from_raw(data.cast()) }),
        );
        // SAFETY: the table counts references as `Arc` does, and `Task` is `Send` and `Sync`.
        unsafe { Waker::new(Arc::into_raw(self).cast(), &TABLE) }
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.notify_and_drop(Route::ToWaker);
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.notify(None, Route::ToWaker);
    }
}
