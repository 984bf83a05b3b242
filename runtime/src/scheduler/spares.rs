//! Spare workers, and how many there should be. The monitor decides at each tick.
//!
//! A stuck worker's queues cannot be handed to another thread, since its task may still wake and spawn
//! through them. So the runtime adds a worker instead, which runs the same loop as any other.
//!
//! While tasks wait, there are two reasons for another:
//!
//! - Fewer workers than were asked for are unblocked.
//! - Every worker is in a long turn. Those tasks may be spinning until one that waits has run, and on
//!   threads of their own the kernel would preempt them.

use super::health::{Health, Record};
use super::phase::Phase;
use super::{Remote, Scheduler, monitor};
use crate::Deadline;
use std::sync::Arc;
use std::time::Duration;

/// A worker that has computed for this long in one turn is *held*. It is well over a time slice, so
/// that tasks which reach safepoints call for no spare.
const HELD_AFTER: Duration = Duration::from_millis(30);

/// What the threads that run tasks are doing.
#[derive(Clone, Copy, Default)]
struct Census {
    blocked: usize,
    /// Workers and active spares that are held, and those that are neither held nor blocked.
    held: usize,
    free: usize,
    /// Spares that have been stood down, but are still held.
    finishing: usize,
    /// The shortest turn of any that is held.
    shortest_turn: Option<Duration>,
}

fn is_held(record: &Record) -> bool {
    record.health != Health::Blocked && record.turn_length >= HELD_AFTER
}

impl Census {
    fn add(&mut self, phase: Phase, record: &Record) {
        if is_held(record) && self.shortest_turn.is_none_or(|it| record.turn_length < it) {
            self.shortest_turn = Some(record.turn_length);
        }
        match phase {
            Phase::Active if record.health == Health::Blocked => self.blocked += 1,
            Phase::Active => *self.unblocked(record) += 1,
            _ => self.finishing += usize::from(is_held(record)),
        }
    }

    fn unblocked(&mut self, record: &Record) -> &mut usize {
        match is_held(record) {
            true => &mut self.held,
            false => &mut self.free,
        }
    }

    /// How many spares to add, if `waiting` tasks could run on them and `workers` were asked for.
    fn missing(self, workers: usize, waiting: usize) -> usize {
        match workers.saturating_sub(self.held + self.free) {
            _ if waiting == 0 => 0,
            0 => {
                // Each thread too many makes the next wait longer, so that a batch of long
                // computations does not become a crowd.
                let extra = (self.held + self.finishing).saturating_sub(workers) as u32;
                let enough = HELD_AFTER * (3 + extra) / 3;
                usize::from(self.free == 0 && self.shortest_turn >= Some(enough))
            }
            // While one spare after another blocks, their number grows by half at a time.
            missing => missing.max(waiting.min(self.blocked / 2)),
        }
    }

    /// Whether an active spare that is held, or else free, is not needed. One worker stays free.
    fn is_surplus(self, workers: usize, is_held: bool) -> bool {
        self.held + self.free > workers && (is_held || self.free > 1)
    }
}

#[derive(Default)]
pub(super) struct Balancer {
    /// Whether a spare was wanted at the last tick.
    was_short: bool,
    fast_until: Option<Deadline>,
    /// A spare was wanted, and there was none to be had.
    pub(super) is_at_limit: bool,
}

impl Balancer {
    /// Starts spares or stands them down. Returns whether the next tick should come soon, because
    /// more may be needed.
    pub(super) fn step(
        &mut self,
        scheduler: &Arc<Scheduler>,
        seen: &[Record],
        now: Deadline,
    ) -> bool {
        // In a stopped world every worker waits, and a spare would too.
        if scheduler.config.max_spares == 0 || scheduler.gate.is_stopping() {
            return false;
        }
        let (workers, mut census) = (scheduler.config.workers, Census::default());
        for (remote, record) in scheduler.remotes().zip(seen) {
            census.add(remote.life.phase(), record);
        }
        // A new spare counts as free until it has been looked at twice.
        let is_fast = self.fast_until.is_some_and(|until| now < until);
        for index in (workers..seen.len()).rev().filter(|_| !is_fast) {
            let (spare, record) = (scheduler.remote(index), &seen[index]);
            let is_surplus =
                record.health != Health::Blocked && census.is_surplus(workers, is_held(record));
            if is_surplus && spare.life.advance(Phase::Active, Phase::Standby) {
                spare.wake();
                *census.unblocked(record) -= 1;
                census.add(Phase::Standby, record);
            }
        }
        let is_busy = !scheduler.sleep.any_idle();
        let waiting = scheduler.stealable_tasks().take_while(|_| is_busy).sum();
        let mut missing = census.missing(workers, waiting);
        if !scheduler.config.migrates {
            // A spare that starts a pinned task stays until that ends, so it is the last resort.
            missing = missing.min(usize::from(census.free == 0));
        }
        // A first sighting may be of a very short wait, so it is confirmed at the next tick.
        let is_confirmed = std::mem::replace(&mut self.was_short, missing > 0) || is_fast;
        self.is_at_limit = is_confirmed && !(0..missing).all(|_| scheduler.add_spare());
        if missing > 0 && is_confirmed && !self.is_at_limit {
            self.fast_until = Some(now.plus(monitor::TICK));
        }
        is_fast || (missing > 0 && !self.is_at_limit)
    }
}

impl Scheduler {
    /// The spare workers that have a thread.
    pub(crate) fn spare_workers(&self) -> usize {
        let spares = self.remotes().skip(self.config.workers);
        spares.filter(|it| it.life.phase() != Phase::Off).count()
    }

    /// Puts one more spare to work. False at the limit, or if no thread can be started.
    fn add_spare(self: &Arc<Self>) -> bool {
        let mut idle = self.remotes().filter(|it| it.member.running() == 0);
        if let Some(spare) = idle.find(|it| it.life.advance(Phase::Standby, Phase::Active)) {
            spare.wake();
            return true;
        }
        let make = || Remote::new(Arc::new(self.remote(0).driver.dependant()));
        let is_vacant =
            |&index: &usize| self.workers[index].get_or_init(make).life.phase() == Phase::Off;
        let vacant = (self.config.workers..self.workers.len()).find(is_vacant);
        vacant.is_some_and(|index| self.start_worker(index, None).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::{Census, HELD_AFTER};

    fn census(blocked: usize, held: usize, free: usize) -> Census {
        Census {
            blocked,
            held,
            free,
            finishing: 0,
            shortest_turn: Some(HELD_AFTER),
        }
    }

    #[test]
    fn blocked_workers_are_replaced_only_while_tasks_wait() {
        assert_eq!(census(1, 0, 3).missing(4, 9), 1);
        assert_eq!(census(1, 0, 3).missing(4, 0), 0);
        assert_eq!(census(1, 0, 4).missing(4, 9), 0);
    }

    #[test]
    fn spares_that_keep_blocking_grow_by_half_but_not_past_the_waiting_tasks() {
        assert_eq!(census(100, 0, 0).missing(2, 900), 50);
        assert_eq!(census(100, 0, 0).missing(2, 7), 7);
    }

    #[test]
    fn workers_that_all_compute_get_one_spare_at_a_time_and_ever_more_slowly() {
        assert_eq!(census(0, 1, 1).missing(2, 9), 0);
        assert_eq!(census(0, 2, 0).missing(2, 9), 1);
        let crowded = Census {
            finishing: 6,
            ..census(0, 2, 0)
        };
        assert_eq!(crowded.missing(2, 9), 0);
        assert_eq!(
            Census {
                shortest_turn: Some(3 * HELD_AFTER),
                ..crowded
            }
            .missing(2, 9),
            1
        );
    }

    #[test]
    fn the_last_free_worker_is_never_surplus() {
        assert!(!census(0, 2, 1).is_surplus(2, false));
        assert!(census(0, 3, 0).is_surplus(2, true));
        assert!(census(0, 1, 2).is_surplus(2, false));
        assert!(!census(5, 0, 2).is_surplus(2, false));
    }
}
