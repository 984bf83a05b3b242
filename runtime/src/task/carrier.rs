//! What a green task needs from the thread that runs it.

use super::cache::TaskCache;
use super::current::{if_task, with_task};
use super::{Kind, Schedule, Task, ThreadId};
use crate::simulation;
use crate::stack::Cache;
use crate::support::per_thread::{PerThread, Word};
use crate::sys::thread_state;
use crate::timer::Timers;
use std::cell::Cell;
use std::sync::Arc;

/// Task ids reserved at a time.
const ID_BLOCK: u64 = 1024;

/// A thread that carries green tasks. A thread without one cannot switch tasks, and blocks to wait.
pub(crate) struct Carrier {
    pub(super) timers: Arc<Timers>,
    pub(super) worker: u16,
    /// The address of the scheduler, which the worker keeps alive.
    pub(super) scheduler: usize,
    pub(super) cache: TaskCache,
    pub(crate) stacks: Cache,
    /// Set by a task that yields at a safepoint, for its worker to see.
    pub(crate) preempted: Cell<bool>,
    /// The pinned tasks here that are letting another thread or task use what they have borrowed.
    lenders: Cell<usize>,
    /// The next id, and the end of its block.
    ids: Cell<(u64, u64)>,
}

impl PerThread for Carrier {
    const WORD: Word = Word::Carrier;
}

impl Carrier {
    /// For worker number `worker` of `scheduler`, which fires `timers`.
    #[expect(clippy::arc_with_non_send_sync, reason = "it stays on its thread")]
    pub(crate) fn new(
        scheduler: &impl Schedule,
        worker: usize,
        timers: Arc<Timers>,
        stacks: Cache,
    ) -> Arc<Carrier> {
        thread_state::AFTER_FORK.store(|| if_task(Task::lose_carrier));
        let simulated_ids = simulation::with(|own| ThreadId::for_simulation(own.epoch.get()));
        Arc::new(Carrier {
            timers,
            worker: worker as u16,
            scheduler: std::ptr::from_ref(scheduler).addr(),
            cache: TaskCache::default(),
            stacks,
            preempted: Cell::new(false),
            lenders: Cell::new(0),
            ids: Cell::new(simulated_ids.unwrap_or((0, 0))),
        })
    }

    #[inline]
    pub(crate) fn timers(&self) -> &Timers {
        &self.timers
    }

    /// The number of the calling thread's worker.
    #[inline]
    pub(crate) fn current_worker() -> Option<usize> {
        Carrier::with_current(|carrier| Some(carrier?.worker.into()))
    }

    /// Records, until the result is dropped, that the calling task lets others use what it has
    /// borrowed, which may be a thread-local of this thread.
    pub(crate) fn count_lender() -> Option<impl Drop> {
        let is_pinned = with_task(|task| task.affinity.kind() == Kind::Pinned);
        let carrier = Carrier::with_current(|carrier| carrier.filter(|_| is_pinned).cloned())?;
        carrier.lenders.update(|count| count + 1);
        Some(scopeguard::guard((), move |()| {
            carrier.lenders.update(|count| count - 1)
        }))
    }

    /// Whether the calling thread has such a task.
    pub(crate) fn has_lenders() -> bool {
        Carrier::with_current(|carrier| carrier.is_some_and(|carrier| carrier.lenders.get() != 0))
    }

    /// Frees the memory that is kept for new tasks.
    pub(crate) fn clear_cache(&self) {
        self.cache.clear();
    }

    #[inline]
    pub(super) fn next_id(&self) -> ThreadId {
        let (mut id, mut end) = self.ids.get();
        if id == end {
            id = ThreadId::reserve(ID_BLOCK);
            end = id + ID_BLOCK;
        }
        self.ids.set((id + 1, end));
        ThreadId::from_raw(id)
    }
}
