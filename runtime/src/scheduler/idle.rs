//! A worker with nothing to run: it steals, naps if that has not been worth it, and sleeps.

use super::Worker;
use crate::Deadline;
use crate::reactor::PollGuard;
use crate::support::fault;
use crate::task::Counter;
use crate::task::green::Runnable;
use crate::world;
use std::cell::Cell;
use std::time::Duration;

/// A theft that yields less work than this was not worth making. It is a little more than it costs
/// to wake a core, move a task's stack to it and let it sleep again.
const WORTH_STEALING: Duration = Duration::from_micros(50);

/// A theft of this many tasks shows a backlog, which is worth sharing however brief they are.
const BACKLOG: usize = 8;

/// The nap before a search, by how many in a row have not been worth their cost. The worker counts
/// as searching meanwhile, so a stream of tiny tasks does not pay for a wake each. Where thefts pay on
/// average, a few in a row fail by chance.
const NAP_MICROS: [u64; 10] = [0, 0, 0, 0, 0, 0, 128, 256, 512, 1024];

/// What a worker has learnt about whether stealing pays.
#[derive(Default)]
pub(super) struct Searches {
    futile: Cell<usize>,
    /// When the worker stole the task that it has been running since.
    stole_at: Cell<Option<Deadline>>,
}

impl Searches {
    /// Records a search whose yield has kept the worker `busy` for so long. Returns the next nap.
    fn nap_after(&self, busy: Duration) -> Option<Duration> {
        let more = (self.futile.get() + 1).min(NAP_MICROS.len() - 1);
        self.futile
            .set(if busy < WORTH_STEALING { more } else { 0 });
        Some(Duration::from_micros(NAP_MICROS[self.futile.get()])).filter(|nap| !nap.is_zero())
    }
}

impl Worker {
    /// The next task to run, or `None` when the runtime has ended or this spare is not needed.
    #[inline(never)]
    pub(super) fn wait_for_work(&self) -> Option<Runnable> {
        let (scheduler, searches) = (&*self.scheduler, &self.searches);
        let now = self.fire_timers();
        let stole_at = searches.stole_at.take();
        let mut nap = stole_at.and_then(|at| searches.nap_after(now.since(at)));
        // Going to sleep polls anyway, but the worker's own events come before others' tasks.
        if scheduler.has_stealable_work() {
            self.poll(now);
        }
        if let Some(task) = self.pop() {
            return Some(task);
        }
        scheduler.sleep.search_began();
        let mut was_called = false;
        let task = loop {
            if let Some(nap) = nap {
                let is_called = || !self.is_active() || !scheduler.injector.is_empty();
                self.rest(Deadline::after(nap), is_called);
            }
            self.take_injected();
            let found = self.pop().or_else(|| self.steal());
            if found.is_some() || scheduler.has_ended() || !self.is_active() {
                break found;
            }
            let was_futile = std::mem::take(&mut was_called).then_some(Duration::ZERO);
            nap = was_futile.and_then(|busy| searches.nap_after(busy));
            if nap.is_none() {
                was_called = self.sleep();
                self.polled_at.set(self.fire_timers());
            }
        };
        if scheduler.sleep.search_succeeded() && scheduler.has_stealable_work() {
            scheduler.announce_work();
        }
        task
    }

    /// Tries each worker that is awake, beginning after this one.
    fn steal(&self) -> Option<Runnable> {
        let (scheduler, own, queues) = (&*self.scheduler, self.index, &self.remote.queues);
        let later = scheduler.awake_workers().filter(|&victim| victim > own);
        let earlier = scheduler.awake_workers().take_while(|&victim| victim < own);
        let mut victims = later.chain(earlier).map(|it| scheduler.remote(it));
        let task = victims.find_map(|victim| queues.steal_from(&victim.queues))?;
        self.count(Counter::Steals);
        let is_judged = queues.stealable_tasks() < BACKLOG;
        self.searches.stole_at.set(is_judged.then(Deadline::now));
        Some(task)
    }

    /// Returns whether another thread woke the worker to look for a task to steal.
    fn sleep(&self) -> bool {
        let scheduler = &*self.scheduler;
        self.carrier.clear_cache();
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

    /// Sleeps without being listed as a sleeper, so that no new work calls this worker.
    pub(super) fn rest(&self, limit: Deadline, is_called: impl Fn() -> bool) {
        self.outside_world(|poller| self.sleep_until(poller, limit, is_called));
        self.fire_timers();
    }

    /// Runs `f` counted as stopped, and with the right to poll.
    fn outside_world<R>(&self, f: impl FnOnce(PollGuard<'_>) -> R) -> R {
        world::leave();
        let result = f(self.remote.driver.lock());
        self.scheduler.monitor.wake();
        world::enter();
        result
    }

    /// Waits in the poller until `limit` at most, unless a task has been sent to this worker or
    /// `is_called` holds. Whoever makes that true must then wake the worker.
    fn sleep_until(&self, poller: PollGuard<'_>, limit: Deadline, is_called: impl Fn() -> bool) {
        self.remote.asleep.prepare_to_sleep();
        fault::edge();
        if self.remote.queues.ready.own.is_empty() && !self.scheduler.has_ended() && !is_called() {
            self.count(Counter::Polls);
            poller.sleep(limit);
        }
        self.remote.asleep.woke();
    }
}

#[cfg(test)]
mod tests {
    use super::{Duration, Searches, WORTH_STEALING};

    #[test]
    fn a_worker_naps_ever_longer_after_six_futile_searches_until_one_pays() {
        let searches = Searches::default();
        let micros = |busy| searches.nap_after(busy).map(|nap| nap.as_micros());
        let naps = [WORTH_STEALING / 2; 10].map(micros);
        assert_eq!(naps[..5], [None; 5]);
        assert_eq!(naps[5..], [128, 256, 512, 1024, 1024].map(Some));
        assert_eq!([WORTH_STEALING, Duration::ZERO].map(micros), [None; 2]);
    }
}
