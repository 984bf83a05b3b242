//! A worker with nothing to run: it steals, naps if that has not been worth it, and sleeps.

use super::queues::retry_steal;
use super::{Remote, Worker};
use crate::Deadline;
use crate::reactor::PollGuard;
use crate::support::fault;
use crate::task::Counter;
use crate::task::green::Runnable;
use crate::world;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// About what it costs to move a task to another core. A worker's only waiting task is left to it for
/// this long, since a parent often waits for its child at once. And a stolen task that runs for less
/// than this was not worth stealing.
const STEAL_COST: Duration = Duration::from_micros(3);

/// After this many searches in a row that were not worth their cost, a worker naps before the next.
/// It counts as searching meanwhile, so a stream of tiny tasks does not pay for a wake each.
const FUTILE_SEARCHES: u32 = 3;
const NAP: Duration = Duration::from_micros(128);

/// What a worker has learnt about whether stealing pays.
#[derive(Default)]
pub(super) struct Searches {
    futile: Cell<u32>,
    /// When the worker stole the task that it has been running since.
    stole_at: Cell<Option<Deadline>>,
}

impl Searches {
    /// Records a search whose yield has kept the worker `busy` for so long. Returns whether to nap.
    fn should_nap_after(&self, busy: Duration) -> bool {
        let futile = if busy < STEAL_COST {
            self.futile.get().saturating_add(1)
        } else {
            0
        };
        self.futile.set(futile);
        futile >= FUTILE_SEARCHES
    }
}

impl Worker {
    /// The next task to run, or `None` when the runtime has ended or this spare is not needed.
    #[inline(never)]
    pub(super) fn wait_for_work(&self) -> Option<Runnable> {
        let (scheduler, searches) = (self.scheduler(), &self.searches);
        let now = self.fire_timers();
        let mut naps = searches
            .stole_at
            .take()
            .is_some_and(|at| searches.should_nap_after(now.since(at)));
        self.fire_overdue_timers(now);
        // Going to sleep polls anyway, but the worker's own events come before others' tasks.
        if scheduler.has_stealable_work() {
            self.poll(now);
        }
        if let Some(task) = self.queues.pop(&self.remote) {
            return Some(task);
        }
        scheduler.sleep.search_began();
        let mut was_called = false;
        let task = loop {
            if naps {
                self.outside_world(|poller| {
                    self.sleep_until(poller, Deadline::after(NAP), || !self.is_active())
                });
                self.fire_timers();
            }
            self.take_injected();
            let found = self.queues.pop(&self.remote).or_else(|| self.steal());
            if found.is_some() || scheduler.has_ended() || !self.is_active() {
                break found;
            }
            naps = std::mem::take(&mut was_called) && searches.should_nap_after(Duration::ZERO);
            if !naps {
                was_called = self.sleep();
                self.fire_timers();
            }
        };
        if scheduler.sleep.search_succeeded() && scheduler.has_stealable_work() {
            scheduler.announce_work();
        }
        task
    }

    /// Tries each worker that is awake, beginning after this one.
    fn steal(&self) -> Option<Runnable> {
        let (scheduler, own) = (self.scheduler(), self.index);
        let later = scheduler.awake.iter().filter(|&victim| victim > own);
        let earlier = scheduler.awake.iter().take_while(|&victim| victim < own);
        let task = later
            .chain(earlier)
            .find_map(|victim| self.steal_from(scheduler.remote(victim)))?;
        self.count(Counter::Steals);
        self.searches.stole_at.set(Some(Deadline::now()));
        Some(task)
    }

    /// Takes half of a queue, or else the oldest new task, which is the root of the largest subtree.
    fn steal_from(&self, victim: &Remote) -> Option<Runnable> {
        let ([ready, spawned, yielded], ours) = (&victim.stealers, &self.queues);
        match victim.stealable_tasks() {
            0 => return None,
            1 if dequeues_soon(victim) => return None,
            _ => {}
        }
        retry_steal(|| ready.steal_batch_and_pop(&ours.ready.stealable))
            .or_else(|| retry_steal(|| spawned.steal()))
            .or_else(|| retry_steal(|| yielded.steal_batch_and_pop(&ours.yielded.stealable)))
    }

    /// Returns whether another thread woke the worker to look for a task to steal.
    fn sleep(&self) -> bool {
        let scheduler = self.scheduler();
        self.queues.shrink();
        self.carrier.clear_cache();
        self.flush_stacks();
        self.outside_world(|poller| {
            scheduler.awake.remove(self.index);
            scheduler.sleep.search_failed(self.index);
            let missed_work = scheduler.has_stealable_work();
            if !missed_work {
                self.sleep_until(poller, Deadline::NEVER, || !self.is_active());
            }
            scheduler.awake.insert(self.index);
            scheduler.sleep.woke(self.index) || missed_work
        })
    }

    /// Runs `f` counted as stopped, and with the right to poll.
    pub(super) fn outside_world<R>(&self, f: impl FnOnce(PollGuard<'_>) -> R) -> R {
        world::leave();
        let result = f(self.remote.driver.lock());
        self.scheduler().monitor.wake();
        world::enter();
        result
    }

    /// Waits in the poller until `limit` at most, unless a task has been sent to this worker or
    /// `is_called` holds. Whoever makes that true must then wake the worker.
    pub(super) fn sleep_until(
        &self,
        poller: PollGuard<'_>,
        limit: Deadline,
        is_called: impl Fn() -> bool,
    ) {
        self.remote.asleep.prepare_to_sleep();
        fault::edge();
        if self.remote.inbox.is_empty() && !self.scheduler().has_ended() && !is_called() {
            self.count(Counter::Polls);
            poller.sleep(limit);
        }
        self.remote.asleep.woke();
    }
}

fn dequeues_soon(victim: &Remote) -> bool {
    let (before, limit) = (victim.dequeued.load(Relaxed), Deadline::after(STEAL_COST));
    while !limit.has_passed() {
        std::hint::spin_loop();
    }
    victim.dequeued.load(Relaxed) != before
}

#[cfg(test)]
mod tests {
    use super::{Duration, STEAL_COST, Searches};

    #[test]
    fn a_worker_naps_after_three_futile_searches_until_one_pays() {
        let (searches, none) = (Searches::default(), Duration::ZERO);
        let naps = [none, none, STEAL_COST / 2, none, STEAL_COST, none]
            .map(|busy| searches.should_nap_after(busy));
        assert_eq!(naps, [false, false, true, true, false, false]);
    }
}
