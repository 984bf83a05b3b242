//! The set of workers that are not asleep. Only those can have tasks to steal, so a search costs
//! little however many workers there are.

use super::Scheduler;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A worker joins before it runs a task, so the fences of [`sleep`](super::sleep) order this too.
/// Tasks that its poller has woken before then are announced when its search ends.
pub(super) struct Awake(Box<[AtomicU64]>);

impl Awake {
    /// An empty set with room for `workers`.
    pub(super) fn new(workers: usize) -> Awake {
        let words = (0..workers.div_ceil(64)).map(|_| AtomicU64::new(0));
        Awake(words.collect())
    }

    pub(super) fn insert(&self, worker: usize) {
        self.0[worker / 64].fetch_or(1 << (worker % 64), Relaxed);
    }

    pub(super) fn remove(&self, worker: usize) {
        self.0[worker / 64].fetch_and(!(1 << (worker % 64)), Relaxed);
    }
}

impl Scheduler {
    /// The numbers of the workers that are awake, in order.
    pub(super) fn awake_workers(&self) -> impl Iterator<Item = usize> {
        let is_in_use = |(word, _): &(usize, _)| self.workers[word * 64].get().is_some();
        let words = self.awake.0.iter().enumerate().take_while(is_in_use);
        words.flat_map(|(word, bits)| {
            let mut bits = bits.load(Relaxed);
            std::iter::from_fn(move || {
                let lowest = std::num::NonZero::new(bits)?.trailing_zeros();
                bits &= bits - 1;
                Some(word * 64 + lowest as usize)
            })
        })
    }
}
