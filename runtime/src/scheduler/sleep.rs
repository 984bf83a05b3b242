//! When workers sleep, and who wakes them.
//!
//! A worker is *running* tasks, *searching* other workers' queues, or *asleep*. The race to rule
//! out: work is queued just as the last searcher gives up, and each side misses the other.
//!
//! ```text
//!   submitter                        searcher
//!   1. queues the work               1. stops counting as a searcher
//!   2. fence                         2. fence
//!   3. looks for searchers           3. looks at the queues again
//! ```
//!
//! One fence comes first, so one side's step 3 sees the other's step 1. The queues have no such
//! fence of their own. Work that only one thread can take follows the same steps with a [`SleepFlag`].

use crate::support::prim::{AtomicBool, AtomicUsize, Mutex, Ordering::*, fence};

#[derive(Default)]
pub(crate) struct Sleep {
    searching: AtomicUsize,
    /// The length of `sleepers`.
    sleeping: AtomicUsize,
    sleepers: Mutex<Vec<usize>>,
}

impl Sleep {
    /// Work that any worker can take has been queued. Returns a worker that must be woken, and
    /// that counts as a searcher from now.
    #[inline]
    pub(crate) fn work_queued(&self) -> Option<usize> {
        fence(SeqCst);
        if !self.lacks_searcher() {
            return None;
        }
        let mut sleepers = self.sleepers.lock();
        let worker = sleepers.pop()?;
        self.searching.fetch_add(1, Relaxed);
        self.sleeping.store(sleepers.len(), Relaxed);
        Some(worker)
    }

    /// Whether workers sleep and none searches. Without a fence before it, this is only a hint.
    #[inline]
    pub(crate) fn lacks_searcher(&self) -> bool {
        self.searching.load(Acquire) == 0 && self.sleeping.load(Relaxed) != 0
    }

    pub(crate) fn search_began(&self) {
        self.searching.fetch_add(1, Relaxed);
    }

    /// A searcher has found work. If this returns true it was the last and others sleep, so it must
    /// look at the queues again on their behalf.
    pub(crate) fn search_succeeded(&self) -> bool {
        let last = self.searching.fetch_sub(1, AcqRel) == 1;
        fence(SeqCst);
        last && self.sleeping.load(Relaxed) != 0
    }

    /// A searcher has found nothing. It must look at the queues again before it sleeps.
    pub(crate) fn search_failed(&self, worker: usize) {
        let mut sleepers = self.sleepers.lock();
        sleepers.push(worker);
        self.sleeping.store(sleepers.len(), Relaxed);
        self.searching.fetch_sub(1, AcqRel);
        drop(sleepers);
        fence(SeqCst);
    }

    /// After `search_failed`, whether it slept or not, the worker is a searcher again. Returns
    /// whether `work_queued` had chosen it.
    pub(crate) fn woke(&self, worker: usize) -> bool {
        let mut sleepers = self.sleepers.lock();
        let place = sleepers.iter().rposition(|&sleeper| sleeper == worker);
        if let Some(place) = place {
            sleepers.remove(place);
            self.searching.fetch_add(1, Relaxed);
            self.sleeping.store(sleepers.len(), Relaxed);
        }
        place.is_none()
    }

    /// A hint: whether some worker has nothing to run.
    pub(crate) fn any_idle(&self) -> bool {
        self.searching.load(Relaxed) + self.sleeping.load(Relaxed) != 0
    }
}

/// Whether one particular thread sleeps.
#[derive(Default)]
pub(crate) struct SleepFlag(AtomicBool);

impl SleepFlag {
    /// The sleeper must look for work again after this.
    pub(crate) fn prepare_to_sleep(&self) {
        self.0.store(true, Relaxed);
        fence(SeqCst);
    }

    pub(crate) fn woke(&self) {
        self.0.store(false, Relaxed);
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// There is work for this thread. If this returns true the caller must wake it.
    #[inline]
    pub(crate) fn work_queued(&self) -> bool {
        fence(SeqCst);
        self.0.load(Relaxed) && self.0.swap(false, Relaxed)
    }
}
