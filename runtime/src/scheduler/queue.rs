//! A queue of ready tasks, which any thread may use.
//!
//! It is a lock around a `VecDeque`. Each use costs one read-modify-write, about what a lock-free
//! deque pays. But one of those that can grow needs epochs to free its old buffer, and epochs keep a
//! record for each set of thread-locals that uses them. Here that is one for each task.
//!
//! A [relay](crate::task::green::Relay) pushes and pops under the thread-locals of a task that has given
//! way. The allocator must not use those, so a queue is resized under the worker's own.

use crate::support::short_lock::ShortLock;
use crate::sys::on_kernel_thread;
use crate::task::green::Runnable;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The room, in tasks, that an empty queue keeps after a burst.
const KEPT: usize = 1024;

/// It has a cache line to itself.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Queue {
    tasks: ShortLock<VecDeque<Runnable>>,
    /// So that a look takes no lock.
    length: AtomicUsize,
}

impl Queue {
    #[inline(always)]
    fn edit<R>(&self, edit: impl FnOnce(&mut VecDeque<Runnable>) -> R) -> R {
        let mut tasks = self.tasks.lock();
        let result = edit(&mut tasks);
        self.length.store(tasks.len(), Relaxed);
        if tasks.is_empty() && tasks.capacity() > KEPT {
            on_kernel_thread(|| tasks.shrink_to(KEPT));
        }
        result
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.length.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns whether the queue was empty.
    #[inline(always)]
    pub(super) fn push(&self, task: Runnable) -> bool {
        self.edit(|tasks| {
            if tasks.len() == tasks.capacity() {
                on_kernel_thread(|| tasks.reserve(1));
            }
            tasks.push_back(task);
            tasks.len() == 1
        })
    }

    /// The one after it will run soon too, so that is brought into the cache meanwhile.
    #[inline(always)]
    pub(super) fn pop_oldest(&self) -> Option<Runnable> {
        let pop = |tasks: &mut VecDeque<Runnable>| {
            tasks.get(1).inspect(|second| second.prefetch());
            tasks.pop_front()
        };
        (!self.is_empty()).then(|| self.edit(pop))?
    }

    #[inline(always)]
    pub(super) fn pop_newest(&self) -> Option<Runnable> {
        (!self.is_empty()).then(|| self.edit(VecDeque::pop_back))?
    }

    /// Moves the older half to `other`. Returns whether there may have been any.
    pub(super) fn give_half(&self, other: &Queue) -> bool {
        if self.is_empty() {
            return false;
        }
        let half = self.edit(|tasks| Vec::from_iter(tasks.drain(..tasks.len().div_ceil(2))));
        other.edit(|tasks| tasks.extend(half));
        true
    }
}
