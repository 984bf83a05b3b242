//! The memory of ended tasks, which each worker keeps for its next spawns until it sleeps.
//!
//! A task is too large for the allocator's lock-free paths once more than a handful are in flight.
#![allow(unsafe_code)]

use super::{Carrier, SchedulerRef, Task};
use crate::support::per_thread::PerThread;
use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{Ordering::Acquire, fence};

/// About 100 KiB a worker.
const KEPT: usize = 256;

/// Room for one task, to which nothing else refers.
pub(super) struct TaskMemory(Arc<MaybeUninit<Task>>);

impl TaskMemory {
    pub(crate) fn new() -> TaskMemory {
        TaskMemory(Arc::new_uninit())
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

    /// Drops the task in place, if this is the last reference to it, but for its scheduler.
    #[inline]
    fn of(task: Arc<Task>) -> Option<Remains> {
        // No `Weak` of a task is ever made, so this is `Arc::get_mut` without its atomic write.
        if Arc::strong_count(&task) != 1 {
            return None;
        }
        fence(Acquire);
        let place = Arc::into_raw(task).cast_mut();
        // SAFETY: nobody else can reach the task, and `MaybeUninit` has its size and alignment.
        unsafe {
            let scheduler = (*place).scheduler.take();
            place.drop_in_place();
            Some((TaskMemory(Arc::from_raw(place.cast())), scheduler))
        }
    }
}

/// With a reference to the worker's scheduler, which saves counting that down and up again.
pub(super) type Remains = (TaskMemory, Option<Arc<SchedulerRef>>);

#[derive(Default)]
pub(super) struct TaskCache(RefCell<Vec<Remains>>);

impl TaskCache {
    #[inline]
    pub(crate) fn take(&self) -> Option<Remains> {
        self.0.borrow_mut().pop()
    }

    pub(crate) fn clear(&self) {
        self.0.borrow_mut().clear();
    }
}

/// Drops a reference to a task. If it is the last, a worker of the same runtime keeps the memory.
#[inline]
pub(crate) fn recycle(task: Arc<Task>) {
    let mut remains = TaskMemory::of(task);
    if let Some((_, Some(scheduler))) = &remains {
        let scheduler = scheduler.address();
        Carrier::with_current(|carrier| {
            if let Some(carrier) = carrier.filter(|carrier| carrier.scheduler == scheduler)
                && let mut cache = carrier.cache.0.borrow_mut()
                && cache.len() < KEPT
            {
                cache.extend(remains.take());
            }
        });
    }
}
