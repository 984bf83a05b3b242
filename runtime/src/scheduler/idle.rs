//! A worker with nothing to run: it steals, perhaps spins for a while, and sleeps.

use super::Worker;
use crate::Deadline;
use crate::reactor::PollGuard;
use crate::support::fault;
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

/// Less than the CPU time of a sleep and its wake, so a spin this short that finds work saves some.
const SHORT_SPIN: Duration = Duration::from_micros(6);

/// The most waits that are slept through after spins that came to nothing, as a power of two.
const MAX_SPIN_FAILURES: u32 = 6;

/// The least time between a spinning worker's attempts to steal, each of which takes cache lines
/// from the other workers. A stolen task that runs for less than this was not worth stealing.
const STEAL_EVERY: Duration = Duration::from_micros(4);

/// After this many searches in a row that were not worth their cost, a worker naps before the next.
const FUTILE_SEARCHES: u32 = 3;
const NAP: Duration = Duration::from_micros(128);

/// One reason to spin. It is set aside for a growing number of waits while its spins come to
/// nothing, as when the spinner has the core that its partner needs.
#[derive(Default)]
struct Spin {
    applies: Cell<bool>,
    failures: Cell<u32>,
    skips: Cell<u32>,
}

impl Spin {
    fn pays(&self) -> bool {
        self.applies.get() && self.skips.get() == 0
    }

    fn succeeded(&self) {
        if self.applies.get() {
            self.failures.set(0);
        }
    }

    fn going_to_sleep(&self) {
        if self.pays() {
            self.failures
                .update(|failures| MAX_SPIN_FAILURES.min(failures + 1));
            self.skips.set((1 << (self.failures.get() - 1)) - 1);
        } else if self.applies.get() {
            self.skips.update(|skips| skips - 1);
        }
        self.applies.set(false);
    }
}

/// What a worker has learnt about whether spinning and stealing pay.
#[derive(Default)]
pub(super) struct IdlePolicy {
    /// The worker has woken a task on another worker since it was last idle.
    for_reply: Spin,
    /// The worker watches descriptors, and its last wait was short.
    for_peer: Spin,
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
        let spins = may_spin && idle.spin().pays();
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
                // This leaves the core to its other hardware thread.
                (0..8).for_each(|_| std::hint::spin_loop());
            }
            now = self.fire_timers();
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
