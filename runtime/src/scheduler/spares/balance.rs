//! How many spares there should be. The monitor decides at each tick.
//!
//! While tasks wait, there are two reasons for another:
//!
//! - Fewer workers than were asked for are unblocked.
//! - Every worker is in a long turn. Those tasks may be spinning until one that waits has run, and on
//!   threads of their own the kernel would preempt them.

use super::Phase;
use crate::Deadline;
use crate::scheduler::Scheduler;
use crate::scheduler::health::{Health, Record};
use std::sync::Arc;
use std::time::Duration;

/// How long the monitor ticks fast after it has added a spare, whose task is likely to block too.
const FAST_FOR: Duration = Duration::from_millis(2);

/// A worker that has computed for this long in one turn is *held*. It is well over a time slice, so
/// that tasks which reach safepoints call for no spare.
const LONG_TURN: Duration = Duration::from_millis(30);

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
    shortest_turn: Duration,
}

impl Census {
    /// How many spares to add, if `waiting` tasks could run on them and `workers` were asked for.
    fn missing(self, workers: usize, waiting: usize) -> usize {
        match workers.saturating_sub(self.held + self.free) {
            _ if waiting == 0 => 0,
            0 => {
                // Each thread too many makes the next wait longer, so that a batch of long
                // computations does not become a crowd.
                let extra = (self.held + self.finishing).saturating_sub(workers) as u32;
                usize::from(self.free == 0 && self.shortest_turn >= LONG_TURN * (3 + extra) / 3)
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
pub(in crate::scheduler) struct Balancer {
    /// Whether a spare was wanted at the last tick.
    was_short: bool,
    fast_until: Option<Deadline>,
    /// A spare was wanted, and there was none to be had.
    pub(in crate::scheduler) is_at_limit: bool,
}

impl Balancer {
    /// Starts spares or stands them down. Returns whether the next tick should come soon, because
    /// more may be needed.
    pub(in crate::scheduler) fn step(
        &mut self,
        scheduler: &Arc<Scheduler>,
        records: &[Record],
        now: Deadline,
    ) -> bool {
        // In a stopped world every worker waits, and a spare would too.
        if scheduler.config.max_spares == 0 || scheduler.gate.is_stopping() {
            return false;
        }
        let (workers, mut active) = (scheduler.workers.len(), Vec::new());
        let mut census = Census {
            shortest_turn: Duration::MAX,
            ..Census::default()
        };
        for (index, record) in records.iter().enumerate() {
            let spare = scheduler.spare(index);
            let phase = spare.map_or(Phase::Active, |spare| spare.state.phase());
            let is_held = record.health != Health::Blocked && record.turn_length >= LONG_TURN;
            if is_held {
                census.shortest_turn = census.shortest_turn.min(record.turn_length);
            }
            match phase {
                Phase::Active if record.health == Health::Blocked => census.blocked += 1,
                Phase::Active | Phase::Starting => {
                    *(if is_held {
                        &mut census.held
                    } else {
                        &mut census.free
                    }) += 1;
                    active.extend(spare.map(|spare| (spare, is_held)));
                }
                _ => census.finishing += usize::from(is_held),
            }
        }

        // A new spare counts as free until it has been looked at twice.
        let is_fast = self.fast_until.is_some_and(|until| now < until);
        for (spare, is_held) in active.into_iter().rev().filter(|_| !is_fast) {
            if census.is_surplus(workers, is_held)
                && spare.state.advance(Phase::Active, Phase::Standby)
            {
                spare.remote.wake();
                *(if is_held {
                    &mut census.held
                } else {
                    &mut census.free
                }) -= 1;
                census.finishing += usize::from(is_held);
            }
        }

        let waiting = if scheduler.sleep.any_idle() {
            0
        } else {
            scheduler.stealable_tasks()
        };
        let mut missing = census.missing(workers, waiting);
        if !scheduler.config.migrates {
            // A spare that starts a pinned task stays until that ends, so it is the last resort.
            missing = missing.min(usize::from(census.free == 0));
        }
        // A first sighting may be of a very short wait, so it is confirmed at the next tick.
        let is_confirmed = std::mem::replace(&mut self.was_short, missing > 0) || is_fast;
        self.is_at_limit = is_confirmed && !(0..missing).all(|_| scheduler.add_spare());
        if missing > 0 && is_confirmed && !self.is_at_limit {
            self.fast_until = Some(now.plus(FAST_FOR));
        }
        is_fast || (missing > 0 && !self.is_at_limit)
    }
}

#[cfg(test)]
mod tests {
    use super::{Census, LONG_TURN};

    fn census(blocked: usize, held: usize, free: usize) -> Census {
        Census {
            blocked,
            held,
            free,
            finishing: 0,
            shortest_turn: LONG_TURN,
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
                shortest_turn: 3 * LONG_TURN,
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
