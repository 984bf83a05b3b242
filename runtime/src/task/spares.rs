//! The memory of ended tasks, which each worker keeps for its next spawns until it sleeps.
//!
//! A task is too large for the allocator's lock-free paths once more than a handful are in flight.
#![allow(unsafe_code)]

use super::{Task, current};
use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::sync::Arc;

/// About 100 KiB a worker.
const KEPT: usize = 256;

/// Room for one task, to which nothing else refers.
pub(crate) struct Shell(Arc<MaybeUninit<Task>>);

impl Shell {
    pub(crate) fn new() -> Shell {
        Shell(Arc::new_uninit())
    }

    /// Inlined, so that the task is built in place.
    #[inline(always)]
    pub(super) fn fill(self, task: Task) -> Arc<Task> {
        // SAFETY: this is the only reference, and the write initialises what it points to.
        unsafe {
            Arc::as_ptr(&self.0).cast::<Task>().cast_mut().write(task);
            self.0.assume_init()
        }
    }

    /// Drops the task in place, if this is the last reference to it.
    fn of(mut task: Arc<Task>) -> Option<Shell> {
        Arc::get_mut(&mut task)?;
        let place = Arc::into_raw(task).cast_mut();
        // SAFETY: nobody else can reach the task, and `MaybeUninit` has its size and alignment.
        unsafe {
            place.drop_in_place();
            Some(Shell(Arc::from_raw(place.cast())))
        }
    }
}

#[derive(Default)]
pub(crate) struct Spares(RefCell<Vec<Shell>>);

impl Spares {
    #[inline]
    pub(crate) fn take(&self) -> Shell {
        self.0.borrow_mut().pop().unwrap_or_else(Shell::new)
    }

    pub(crate) fn clear(&self) {
        self.0.borrow_mut().clear();
    }
}

/// Drops a reference to a task. If it is the last, the caller's worker keeps the memory.
pub(crate) fn recycle(task: Arc<Task>) {
    if Arc::strong_count(&task) == 1
        && let Some(shell) = Shell::of(task)
    {
        current::with_worker(|worker| {
            if let Some(mut spares) = worker.map(|worker| worker.spares.0.borrow_mut())
                && spares.len() < KEPT
            {
                spares.push(shell);
            }
        });
    }
}
