//! The list of a runtime's tasks, for shutdown, dumps and collectors.
//!
//! Each worker lists its spawns in a shard of its own, so spawning writes no shared counter. The
//! total matters only once the runtime is closing, and is kept only from then on.

use super::Task;
use crate::support::short_lock::ShortLock;
use crossbeam_utils::CachePadded;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::*};

/// Where a task is listed. Changed only under that shard's lock.
#[derive(Default)]
pub(super) struct Registration {
    shard: AtomicU32,
    index: AtomicU32,
}

#[derive(Default)]
struct Shard {
    tasks: Vec<Arc<Task>>,
    /// Listed tasks that have not ended.
    live: usize,
    closed: bool,
}

impl Shard {
    fn remove(&mut self, task: &Task) -> Arc<Task> {
        let index = task.registration.index.load(Relaxed);
        let removed = self.tasks.swap_remove(index as usize);
        if let Some(moved) = self.tasks.get(index as usize) {
            moved.registration.index.store(index, Relaxed);
        }
        if self.tasks.capacity() > 1024.max(self.tasks.len() * 4) {
            self.tasks.shrink_to(self.tasks.capacity() / 2);
        }
        removed
    }
}

/// Whether a new task may run.
#[derive(PartialEq, Eq)]
pub(crate) enum Admission {
    Open,
    /// The runtime is closing and waits for this task too.
    Closing,
    Refused,
}

pub(crate) struct Registry {
    shards: Box<[CachePadded<ShortLock<Shard>>]>,
    /// Once closed, the tasks that have not ended.
    remaining: AtomicUsize,
}

impl Registry {
    pub(crate) fn new(shards: usize) -> Registry {
        Registry {
            shards: (0..shards).map(|_| Default::default()).collect(),
            remaining: AtomicUsize::new(0),
        }
    }

    fn shard_of(&self, task: &Task) -> &ShortLock<Shard> {
        &self.shards[task.registration.shard.load(Relaxed) as usize]
    }

    /// Lists a new task. A closing runtime takes children only as part of its own work, and only
    /// while it has a task left, since its workers exit with the last.
    #[inline]
    pub(crate) fn admit(
        &self,
        task: &Arc<Task>,
        shard: usize,
        is_own_work: impl FnOnce() -> bool,
    ) -> Admission {
        let mut list = self.shards[shard].lock();
        let mut admission = Admission::Open;
        if list.closed {
            let one_more = |remaining| (remaining > 0).then_some(remaining + 1);
            if !is_own_work()
                || self
                    .remaining
                    .fetch_update(Relaxed, Relaxed, one_more)
                    .is_err()
            {
                return Admission::Refused;
            }
            admission = Admission::Closing;
        }
        task.registration.shard.store(shard as u32, Relaxed);
        task.registration
            .index
            .store(list.tasks.len() as u32, Relaxed);
        list.tasks.push(task.clone());
        list.live += 1;
        admission
    }

    /// Counts a task's end. Returns a reference to it and, if the runtime is closing, how many remain.
    #[inline]
    pub(crate) fn end(&self, task: &Arc<Task>, stays_listed: bool) -> (Arc<Task>, Option<usize>) {
        let mut list = self.shard_of(task).lock();
        list.live -= 1;
        let reference = match stays_listed {
            true => task.clone(),
            false => list.remove(task),
        };
        let remaining = list.closed.then(|| self.remaining.fetch_sub(1, AcqRel) - 1);
        (reference, remaining)
    }

    /// Removes a task that stayed listed after its end.
    pub(crate) fn unlist(&self, task: &Task) {
        self.shard_of(task).lock().remove(task);
    }

    /// Stops admitting outsiders' tasks and returns how many tasks remain. Called once.
    pub(crate) fn close(&self) -> usize {
        let mut lists: Vec<_> = self.shards.iter().map(|shard| shard.lock()).collect();
        lists.iter_mut().for_each(|list| list.closed = true);
        let live = lists.iter().map(|list| list.live).sum();
        self.remaining.store(live, Release);
        live
    }

    pub(crate) fn remaining(&self) -> usize {
        self.remaining.load(Acquire)
    }

    pub(crate) fn live(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().live).sum()
    }

    /// For a debugger, the address of each shard's `Vec` of tasks.
    pub(crate) fn addresses(&self) -> impl Iterator<Item = usize> {
        let address = |shard: &ShortLock<Shard>| (&raw const shard.lock().tasks).addr();
        self.shards.iter().map(move |shard| address(shard))
    }

    pub(crate) fn tasks(&self) -> Vec<Arc<Task>> {
        let mut tasks = Vec::new();
        for shard in &self.shards {
            tasks.extend_from_slice(&shard.lock().tasks);
        }
        tasks
    }
}
