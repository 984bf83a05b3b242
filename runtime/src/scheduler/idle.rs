//! A worker with nothing to run: it steals, perhaps spins for a while, and sleeps.

use super::Worker;
use crate::Deadline;
use crate::reactor::PollGuard;
use crate::support::fault;
use crate::support::per_thread::PerThread;
use crate::support::spin::{self, SHORT_SPIN, SpinHistory};
use crate::task::Counter;
use crate::task::green::Runnable;
use crate::world;
use std::cell::Cell;
use std::time::Duration;

/// About what it costs for one thread to wake another and be woken in return. Spinning for longer
/// cannot pay.
const MAX_SPIN: Duration = Duration::from_micros(100);

/// A worker that watches more descriptors than this is serving many peers, and none of them gains
/// enough from a faster answer to be worth a spinning core. It spins only for `SHORT_SPIN`.
const FEW_DESCRIPTORS: usize = 3;

/// A spinning worker that gets its core back later than this has given it to a thread that computes.
/// A sleeping one would have been woken sooner, so the worker does not spin for `CROWDED_PAUSE`.
const LOST_CORE: Duration = Duration::from_millis(1);
const CROWDED_PAUSE: Duration = Duration::from_millis(100);

/// The least time between a spinning worker's attempts to steal, each of which takes cache lines
/// from the other workers. A stolen task that runs for less than this was not worth stealing.
const STEAL_EVERY: Duration = Duration::from_micros(4);

/// After this many searches in a row that were not worth their cost, a worker naps before the next.
const FUTILE_SEARCHES: u32 = 3;
const NAP: Duration = Duration::from_micros(128);

/// One reason to spin.
#[derive(Default)]
struct Spin {
    applies: Cell<bool>,
    history: SpinHistory,
}

impl Spin {
    fn pays(&self) -> bool {
        self.applies.get() && self.history.pays()
    }

    fn succeeded(&self) {
        if self.applies.get() {
            self.history.succeeded();
        }
    }

    fn going_to_sleep(&self) {
        if self.applies.take() {
            self.history.going_to_sleep();
        }
    }
}

/// What a worker has learnt about whether spinning and stealing pay.
#[derive(Default)]
pub(super) struct IdlePolicy {
    /// The worker has woken a task on another worker, or a pool's thread, since it was last idle.
    for_reply: Spin,
    /// The worker watches descriptors, and its last wait was short.
    for_peer: Spin,
    /// No spin begins before this.
    crowded_until: Cell<Option<Deadline>>,
    futile_searches: Cell<u32>,
    /// When the worker stole the task that it has been running since.
    stole_at: Cell<Option<Deadline>>,
}

impl IdlePolicy {
    #[inline]
    pub(super) fn woke_another(&self) {
        self.for_reply.applies.set(true);
    }

    fn spin(&self) -> &Spin {
        if self.for_reply.applies.get() {
            &self.for_reply
        } else {
            &self.for_peer
        }
    }

    fn record_search(&self, was_futile: bool) {
        self.futile_searches.update(|count| {
            if was_futile {
                count.saturating_add(1)
            } else {
                0
            }
        });
    }

    fn naps(&self) -> bool {
        self.futile_searches.get() >= FUTILE_SEARCHES
    }
}

/// Tells the calling thread's worker, if it has one, that a pool's thread may soon wake a task.
#[inline(never)]
pub(crate) fn expect_reply() {
    Worker::with_current(|worker| {
        if let Some(worker) = worker {
            worker.idle.woke_another();
        }
    });
}

impl Worker {
    /// The next task to run, or `None` when the runtime has ended or this spare is not needed.
    #[inline(never)]
    pub(super) fn wait_for_work(&self) -> Option<Runnable> {
        let (scheduler, idle) = (self.scheduler(), &self.idle);
        let mut since = self.fire_timers();
        let mut nap = false;
        if let Some(stole_at) = idle.stole_at.take() {
            idle.record_search(since.since(stole_at) < STEAL_EVERY);
            nap = idle.naps();
        }
        self.fire_overdue_timers(since);
        // Going to sleep polls anyway, but the worker's own events come before others' tasks.
        if idle.spin().pays() || scheduler.has_stealable_work() {
            self.poll(since);
        }
        if let Some(task) = self.queues.pop(self.remote()) {
            return Some(task);
        }
        scheduler.sleep.search_began();
        let mut was_called = false;
        let task = loop {
            if nap {
                // It still counts as searching, so that the next tiny task pays for no wake.
                self.outside_world(|poller| {
                    self.sleep_until(poller, since.plus(NAP), || self.is_surplus())
                });
                since = self.fire_timers();
                idle.for_peer.applies.set(false);
            }
            if let Some(task) = self.search(since, !was_called) {
                break Some(task);
            }
            if scheduler.has_ended() || self.is_surplus() {
                break None;
            }
            if std::mem::take(&mut was_called) {
                idle.record_search(true);
                nap = idle.naps();
                continue;
            }
            nap = false;
            idle.spin().going_to_sleep();
            let slept_at = since;
            was_called = self.sleep();
            since = self.fire_timers();
            let was_short = since.since(slept_at) < 2 * MAX_SPIN;
            idle.for_peer
                .applies
                .set(was_short && self.driver().watches_any());
        };
        let would_spin = idle.for_reply.pays() && !self.driver().watches_any();
        self.carrier.would_spin.set(would_spin);
        idle.for_reply.applies.set(false);
        if scheduler.sleep.search_succeeded() && scheduler.has_stealable_work() {
            scheduler.announce_work();
        }
        task
    }

    /// Looks for a task once or, if it `may_spin` and that is likely to pay, for up to `MAX_SPIN`.
    fn search(&self, since: Deadline, may_spin: bool) -> Option<Runnable> {
        let (scheduler, remote, idle) = (self.scheduler(), self.remote(), &self.idle);
        let is_crowded = idle.crowded_until.get().is_some_and(|until| since < until);
        let spins = may_spin && idle.spin().pays() && !is_crowded;
        let limit = if idle.for_reply.applies.get() || self.driver().watched() <= FEW_DESCRIPTORS {
            MAX_SPIN
        } else {
            SHORT_SPIN
        };
        let (mut now, mut steal_due) = (since, since);
        loop {
            self.take_injected();
            let mut found = self.queues.pop(remote);
            if found.is_none() && now >= steal_due {
                steal_due = now.plus(STEAL_EVERY);
                found = self.steal();
                idle.stole_at.set(found.is_some().then(Deadline::now));
            }
            if found.is_some() {
                if now > since {
                    idle.spin().succeeded();
                }
                return found;
            }
            if !spins || now.since(since) >= limit || remote.member.must_stop() {
                return None;
            }
            if scheduler.workers.len() > scheduler.cores || self.driver().watches_any() {
                // What the worker waits for may have to come from a thread that needs this core.
                std::thread::yield_now();
            } else {
                spin::pause();
            }
            let before = std::mem::replace(&mut now, self.fire_timers());
            if now.since(before) > LOST_CORE {
                idle.crowded_until.set(Some(now.plus(CROWDED_PAUSE)));
            }
            self.poll(now);
        }
    }

    /// Returns whether another thread woke the worker to look for a task to steal.
    fn sleep(&self) -> bool {
        let scheduler = self.scheduler();
        self.queues.shrink();
        self.carrier.clear_cache();
        self.flush_stacks();
        self.outside_world(|poller| {
            scheduler.awake.remove(self.index());
            scheduler.sleep.search_failed(self.index());
            let missed_work = scheduler.has_stealable_work();
            if !missed_work {
                self.sleep_until(poller, Deadline::NEVER, || self.is_surplus());
            }
            scheduler.awake.insert(self.index());
            scheduler.sleep.woke(self.index()) || missed_work
        })
    }

    /// Runs `f` counted as stopped, and with the right to poll.
    pub(super) fn outside_world<R>(&self, f: impl FnOnce(PollGuard<'_>) -> R) -> R {
        world::leave();
        let result = f(self.driver().lock());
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
        let remote = self.remote();
        remote.read_mostly.asleep.prepare_to_sleep();
        fault::edge();
        if !remote.has_mail() && !self.scheduler().has_ended() && !is_called() {
            self.count(Counter::Polls);
            poller.sleep(limit);
        }
        remote.read_mostly.asleep.woke();
    }
}
