//! Choosing the home of a new task.
//!
//! A task that can move starts wherever it is found. A pinned one goes where it was told, or else to
//! the less loaded of two workers, and is a [resident](super::phase) there until it ends.

use super::{Scheduler, Worker};
use crate::task::{Home, Kind, Task};
use std::sync::atomic::Ordering::Relaxed;

impl Scheduler {
    /// Gives a new task its home. Returns whether it must be sent there. `own` is the caller's worker.
    #[inline]
    pub(super) fn place(&self, task: &Task, asked: Option<&Home>, own: Option<&Worker>) -> bool {
        let is_pinned = task.affinity.kind() == Kind::Pinned;
        if asked.is_none() && !(is_pinned && self.has_peers()) {
            task.affinity
                .set_home(own.map_or(0, |own| own.index), is_pinned);
            return false;
        }
        let told = asked.and_then(|home| self.home_as_told(home, is_pinned));
        let mut home = told.unwrap_or_else(|| self.less_loaded_of_two(task));
        if is_pinned && self.has_peers() && !self.remote(home).life.add_resident() {
            // It is a spare that has gone, or else the runtime is ending.
            home %= self.config.workers;
            self.remote(home).life.add_resident();
        }
        // Until any other starts, the monitor may take it from a worker that is stuck.
        task.affinity.set_home(home, is_pinned && told.is_some());
        true
    }

    fn home_as_told(&self, home: &Home, is_pinned: bool) -> Option<usize> {
        let workers = self.config.workers;
        let other = match home {
            Home::Worker(index) => return Some(index % workers),
            Home::Beside(other) => &other.0,
        };
        let (kind, home) = (other.affinity.kind(), other.affinity.home());
        if !self.owns(other) || kind == Kind::Thread {
            return None;
        }
        // The two must stay together, unless the host has had every task migrate.
        if is_pinned && (kind == Kind::Pinned || self.config.glibc.is_some()) {
            let (Ok(_) | Err(_)) = other.affinity.move_to(home % workers, true);
            return Some(other.affinity.home());
        }
        Some(home % workers)
    }

    fn less_loaded_of_two(&self, task: &Task) -> usize {
        let candidates = candidates(task.id().as_u64(), self.config.workers);
        let load = |&worker: &usize| {
            let remote = self.remote(worker);
            // The monitor's word may be a tick old.
            let is_held = remote.is_held.load(Relaxed) && remote.member.running() != 0;
            (is_held, remote.life.residents())
        };
        candidates.into_iter().min_by_key(load).unwrap_or_default()
    }

    /// Whether the runtime has, or may get, more than one worker.
    pub(super) fn has_peers(&self) -> bool {
        self.config.workers + self.config.max_spares > 1
    }

    /// `task` has ended.
    pub(super) fn remove_resident(&self, task: &Task) {
        if task.affinity.kind() == Kind::Pinned && self.has_peers() {
            self.remote(task.affinity.home()).life.remove_resident();
        }
    }
}

/// The workers that the pinned task with this `id` may go to. The first wins a tie. They are scrambled,
/// so that when every n-th task is a busy one, those do not all land together.
fn candidates(id: u64, workers: usize) -> [usize; 2] {
    let mut random = fastrand::Rng::with_seed(id);
    let first = random.usize(..workers);
    [
        first,
        (first + 1 + random.usize(..workers.max(2) - 1)) % workers,
    ]
}

#[cfg(test)]
mod tests {
    use super::candidates;

    #[test]
    fn the_two_candidates_differ_and_no_period_favours_one_worker() {
        for workers in [2, 3, 8] {
            assert!(
                (0..1000)
                    .map(|id| candidates(id, workers))
                    .all(|[a, b]| a != b && a.max(b) < workers)
            );
            for period in [1, 2, 3, 4, 8] {
                let first_is_zero = |id: &u64| candidates(id * period, workers)[0] == 0;
                let share = (0..1000).filter(first_is_zero).count() * workers;
                assert!(
                    (750..1250).contains(&share),
                    "{share} with {workers} and {period}"
                );
            }
        }
    }
}
