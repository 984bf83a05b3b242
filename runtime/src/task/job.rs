//! A task's closure and then its result, kept inside the task to save an allocation.
//!
//! The room has one owner at a time, and the state word says who:
//!
//! ```text
//!   spawner --queues the task--> task --sets Returned--> join handle
//! ```
//!
//! A handle that is dropped sets `Released`. Of `Returned` and `Released`, whoever sets the second
//! drops the result. The task does that before it counts as ended, and `Job` has no `Drop`, so
//! nothing that the closure or its result borrows is touched later.
#![allow(unsafe_code)]

use super::spawn::Unstarted;
use super::state::Mark;
use super::{Task, spares};
use crate::defer::contain_panic;
use crate::thread::Thread;
use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{self, AssertUnwindSafe, RefUnwindSafe};
use std::thread::Result;
use std::{io, ptr};

/// Holds one value of any type: in place if it fits, and boxed if not.
struct Room(UnsafeCell<MaybeUninit<[*mut (); 6]>>);

impl Room {
    const fn fits<V>() -> bool {
        size_of::<V>() <= size_of::<Room>() && align_of::<V>() <= align_of::<Room>()
    }

    /// # Safety
    ///
    /// The caller owns the room.
    unsafe fn put<V>(&self, value: V) {
        debug_assert!(!Room::fits::<V>() || self.0.get().cast::<V>().is_aligned());
        // SAFETY: either type fits, and nobody else is using the room.
        unsafe {
            if Room::fits::<V>() {
                self.0.get().cast::<V>().write(value);
            } else {
                self.0.get().cast::<Box<V>>().write(Box::new(value));
            }
        }
    }

    /// # Safety
    ///
    /// The caller owns the room, and it holds a `V` that has not been taken.
    unsafe fn take<V>(&self) -> V {
        // SAFETY: this reads the type that `put` wrote.
        unsafe {
            if Room::fits::<V>() {
                self.0.get().cast::<V>().read()
            } else {
                *self.0.get().cast::<Box<V>>().read()
            }
        }
    }
}

/// [`enter`] for the types of one spawn.
type Entry = unsafe fn(&Task, Option<String>);

pub(crate) struct Job {
    room: Room,
    /// Present while the room holds the closure. Belongs to whoever starts the task.
    entry: Cell<Option<Entry>>,
}

// SAFETY: closures and results are `Send`. Each field has one owner at a time, as said above, and
// both hand-overs synchronise.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}
impl RefUnwindSafe for Job {}

impl Job {
    pub(super) const fn none() -> Job {
        Job {
            room: Room(UnsafeCell::new(MaybeUninit::uninit())),
            entry: Cell::new(None),
        }
    }
}

impl Task {
    /// Calls the closure and keeps its result or its panic. Given a `failure`, drops the closure
    /// instead and keeps that as if it had panicked. Only for whoever starts the task.
    #[inline]
    pub(super) fn do_job(&self, failure: Option<String>) {
        let entry = self.job.entry.take().expect("a task starts once");
        // SAFETY: the entry was made with the closure, and has just been used up.
        unsafe { entry(self, failure) }
    }
}

/// # Safety
///
/// The caller owns the task's room, and it holds an `F`.
unsafe fn enter<F: FnOnce() -> T, T>(task: &Task, failure: Option<String>) {
    let room = &task.job.room;
    // SAFETY: the caller's promise.
    let closure = || unsafe { room.take::<F>() };
    let result: Result<T> = match failure {
        None => panic::catch_unwind(AssertUnwindSafe(|| closure()())),
        Some(message) => {
            contain_panic(|| drop(closure()));
            Err(Box::new(message))
        }
    };
    // SAFETY: the room is the task's until `Returned` is set.
    unsafe { room.put(result) };
    if task.state.set(Mark::Returned).has(Mark::Released) {
        // SAFETY: the handle went without the result.
        contain_panic(|| unsafe { discard::<T>(task) });
    }
}

/// Drops a result that nobody will join.
///
/// # Safety
///
/// The caller owns the task's room, and it holds a `Result<T>`.
unsafe fn discard<T>(task: &Task) {
    // SAFETY: the caller's promise.
    let result = unsafe { task.job.room.take::<Result<T>>() };
    if let (Err(_), Some(scope)) = (&result, &task.scope) {
        scope.note_panic();
    }
}

/// The right to a task's result. There is one for each spawned task.
pub(crate) struct Receipt<T>(Thread, PhantomData<fn(T) -> T>);

impl<T> Receipt<T> {
    /// Gives `task` its closure and starts it. If that fails, drops `f`.
    ///
    /// # Safety
    ///
    /// Whatever `F` and `T` borrow stays valid until the task has ended and the receipt is gone.
    #[inline]
    pub(crate) unsafe fn issue<F>(task: Unstarted, f: F) -> io::Result<Receipt<T>>
    where
        F: FnOnce() -> T + Send,
        T: Send,
    {
        let job = &task.task().job;
        // SAFETY: nobody else knows of the task yet.
        unsafe { job.room.put(f) };
        job.entry.set(Some(enter::<F, T>));
        match task.start() {
            Ok(task) => Ok(Receipt(Thread(task), PhantomData)),
            Err((task, error)) => {
                // SAFETY: the task will never run, so the room is still ours.
                drop(unsafe { task.job.room.take::<F>() });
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
    pub(crate) fn redeem(self) -> Result<T> {
        assert!(self.0.0.is_done(), "only a task's end gives its result");
        // SAFETY: this moves the field out of a receipt that is never used or dropped again.
        let Thread(task) = unsafe { ptr::read(&ManuallyDrop::new(self).0) };
        task.release();
        // SAFETY: the task has ended, and left the result because the receipt still existed.
        let result = unsafe { task.job.room.take() };
        spares::recycle(task);
        result
    }
}

impl<T> Drop for Receipt<T> {
    fn drop(&mut self) {
        let task = &self.0.0;
        if task.release().has(Mark::Returned) {
            // SAFETY: the task left the result because the receipt still existed.
            unsafe { discard::<T>(task) };
        }
    }
}
