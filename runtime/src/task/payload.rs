//! A task's closure and then its result, kept inside the task to save an allocation.
//!
//! The storage has one owner at a time, and the state word says who:
//!
//! ```text
//!   spawner --queues the task--> task --sets Returned--> join handle
//! ```
//!
//! A handle that is dropped sets `Released`. Of `Returned` and `Released`, whoever sets the second
//! drops the result. The task does that before it counts as ended, and `Payload` has no `Drop`, so
//! nothing that the closure or its result borrows is touched later.
#![allow(unsafe_code)]

use super::state::Mark;
use super::{Task, Thread, Unstarted, cache};
use crate::support::panics::contain_panic;
use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{self, AssertUnwindSafe, RefUnwindSafe};
use std::sync::Arc;
use std::thread::Result;
use std::{io, ptr};

/// Holds one value of any type: in place if it fits, and boxed if not.
struct Storage(UnsafeCell<MaybeUninit<[*mut (); 6]>>);

impl Storage {
    const fn fits<V>() -> bool {
        size_of::<V>() <= size_of::<Storage>() && align_of::<V>() <= align_of::<Storage>()
    }

    /// # Safety
    ///
    /// The caller owns the storage.
    unsafe fn put<V>(&self, value: V) {
        debug_assert!(!Storage::fits::<V>() || self.0.get().cast::<V>().is_aligned());
        // SAFETY: either type fits, and nobody else is using the storage.
        unsafe {
            if Storage::fits::<V>() {
                self.0.get().cast::<V>().write(value);
            } else {
                self.0.get().cast::<Box<V>>().write(Box::new(value));
            }
        }
    }

    /// # Safety
    ///
    /// The caller owns the storage, and it holds a `V` that has not been taken.
    unsafe fn take<V>(&self) -> V {
        // SAFETY: this reads the type that `put` wrote.
        unsafe {
            if Storage::fits::<V>() {
                self.0.get().cast::<V>().read()
            } else {
                *self.0.get().cast::<Box<V>>().read()
            }
        }
    }
}

/// [`enter`] for the types of one spawn.
type Entry = unsafe fn(&Task, Option<String>);

pub(super) struct Payload {
    storage: Storage,
    /// Present while the storage holds the closure. Belongs to whoever starts the task.
    entry: Cell<Option<Entry>>,
}

// SAFETY: closures and results are `Send`, or are touched by one thread only. Each field has one owner at a time, as said above, and
// both hand-overs synchronise.
unsafe impl Send for Payload {}
// SAFETY: as above.
unsafe impl Sync for Payload {}
impl RefUnwindSafe for Payload {}

impl Payload {
    pub(super) const fn none() -> Payload {
        Payload {
            storage: Storage(UnsafeCell::new(MaybeUninit::uninit())),
            entry: Cell::new(None),
        }
    }
}

impl Task {
    /// Calls the closure and keeps its result or its panic. Given a `failure`, drops the closure
    /// instead and keeps that as if it had panicked. Only for whoever starts the task.
    #[inline]
    pub(super) fn call_closure(&self, failure: Option<String>) {
        let entry = self.payload.entry.take().expect("a task starts once");
        // SAFETY: the entry was made with the closure, and has just been used up.
        unsafe { entry(self, failure) }
    }
}

/// # Safety
///
/// The caller owns the task's storage, and it holds an `F`.
unsafe fn enter<F: FnOnce() -> T, T>(task: &Task, failure: Option<String>) {
    let storage = &task.payload.storage;
    // SAFETY: the caller's promise.
    let closure = || unsafe { storage.take::<F>() };
    let result: Result<T> = match failure {
        None => panic::catch_unwind(AssertUnwindSafe(|| closure()())),
        Some(message) => {
            contain_panic(|| drop(closure()));
            Err(Box::new(message))
        }
    };
    // SAFETY: the storage is the task's until `Returned` is set.
    unsafe { storage.put(result) };
    if task.state.set(Mark::Returned).has(Mark::Released) {
        // SAFETY: the handle went without the result.
        contain_panic(|| unsafe { discard::<T>(task) });
    }
}

/// Drops a result that nobody will join.
///
/// # Safety
///
/// The caller owns the task's storage, and it holds a `Result<T>`.
unsafe fn discard<T>(task: &Task) {
    // SAFETY: the caller's promise.
    let result = unsafe { task.payload.storage.take::<Result<T>>() };
    if let (Err(_), Some(group)) = (&result, task.groups.member_of()) {
        group.note_panic();
    }
}

/// The right to a task's result. There is one for each spawned task.
pub(crate) struct RawJoinHandle<T>(Thread, PhantomData<fn(T) -> T>);

impl<T> RawJoinHandle<T> {
    /// Moves the closure out of `f` into `task`, and calls `start`, which hands the task to its
    /// scheduler. If that fails, the closure goes back, for the caller to drop.
    ///
    /// # Safety
    ///
    /// Whatever `F` and `T` borrow stays valid until the task has ended and the handle is gone.
    /// Unless both are `Send`, the task runs on this thread and the handle stays on it.
    /// `start` runs the task once if it succeeds, and never if it fails.
    #[inline]
    pub(crate) unsafe fn spawn<F>(
        Unstarted(task): Unstarted,
        f: &mut Option<F>,
        start: impl FnOnce(&Arc<Task>) -> io::Result<()>,
    ) -> io::Result<RawJoinHandle<T>>
    where
        F: FnOnce() -> T,
    {
        let payload = &task.payload;
        let closure = f.take().expect("a closure is spawned once");
        // SAFETY: nobody else knows of the task yet.
        unsafe { payload.storage.put(closure) };
        payload.entry.set(Some(enter::<F, T>));
        match start(&task) {
            Ok(()) => Ok(RawJoinHandle(Thread(task), PhantomData)),
            Err(error) => {
                // SAFETY: the task will never run, so the storage is still ours.
                *f = Some(unsafe { task.payload.storage.take::<F>() });
                Err(error)
            }
        }
    }

    #[inline]
    pub(crate) fn thread(&self) -> &Thread {
        &self.0
    }

    /// The result of a task that has ended.
    #[inline]
    pub(crate) fn into_result(self) -> Result<T> {
        assert!(self.0.0.is_done(), "only a task's end gives its result");
        // SAFETY: this moves the field out of a handle that is never used or dropped again.
        let Thread(task) = unsafe { ptr::read(&ManuallyDrop::new(self).0) };
        task.release();
        // SAFETY: the task has ended, and left the result because the handle still existed.
        let result = unsafe { task.payload.storage.take() };
        cache::recycle(task);
        result
    }
}

impl<T> Drop for RawJoinHandle<T> {
    fn drop(&mut self) {
        let task = &self.0.0;
        if task.release().has(Mark::Returned) {
            // SAFETY: the task left the result because the handle still existed.
            unsafe { discard::<T>(task) };
        }
    }
}
