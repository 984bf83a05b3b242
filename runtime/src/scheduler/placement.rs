//! Choosing the home of a pinned task.
//!
//! A task that parks first and computes later can never be moved, and looks idle until it is too
//! late. So such tasks are *dealt* to the workers in turn, whatever the load. That costs a trip to
//! another core, which a task that just runs to its end has no need of: a spawn site whose tasks
//! keep doing that is *brief*, and its tasks start wherever they are found. Joining a child does not
//! count as parking, so fork-join trees stay depth-first.

use crate::task::Task;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

/// Tasks in a row that must end without parking before their site is brief.
const BRIEF_AFTER: u8 = 16;

/// How far a task's placement has come.
#[derive(Default)]
pub(crate) struct Placed {
    dealt: AtomicBool,
    parked: AtomicBool,
}

/// When a worker last got a task.
#[derive(Clone, Default)]
struct Seat {
    turn: u64,
    turn_before: u64,
    task: u64,
}

pub(super) struct Placement {
    /// By a hash of the spawn site.
    streaks: [AtomicU8; 256],
    seats: Mutex<Box<[Seat]>>,
}

impl Placement {
    pub(super) fn new(workers: usize) -> Placement {
        Placement {
            streaks: [const { AtomicU8::new(0) }; 256],
            seats: Mutex::new(vec![Seat::default(); workers].into()),
        }
    }

    fn streak(&self, task: &Task) -> &AtomicU8 {
        &self.streaks
            [(std::ptr::from_ref(task.site) as usize).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56]
    }

    /// The worker that should start `task`, which worker `finder` holds.
    #[inline]
    pub(super) fn home(
        &self,
        task: &Task,
        finder: usize,
        is_stuck: impl Fn(usize) -> bool,
    ) -> usize {
        if task.placement.dealt.load(Relaxed) || self.streak(task).load(Relaxed) >= BRIEF_AFTER {
            return finder;
        }
        task.placement.dealt.store(true, Relaxed);
        let mut seats = self.seats.lock();
        let free = (0..seats.len()).filter(|&worker| worker == finder || !is_stuck(worker));
        let home = free
            .min_by_key(|&worker| (seats[worker].turn, worker != finder))
            .unwrap_or(finder);
        take_turn(&mut seats, home, task);
        home
    }

    #[inline]
    pub(super) fn task_parked(&self, task: &Task, worker: usize) {
        if !task.placement.parked.load(Relaxed) {
            self.task_first_parked(task, worker);
        }
    }

    fn task_first_parked(&self, task: &Task, worker: usize) {
        task.placement.parked.store(true, Relaxed);
        if self.streak(task).load(Relaxed) != 0 {
            self.streak(task).store(0, Relaxed);
        }
        if !task.placement.dealt.load(Relaxed) {
            take_turn(&mut self.seats.lock(), worker, task);
        }
    }

    /// A dealt task that never parked gives its turn back, so it does not skew those that stay.
    #[inline]
    pub(super) fn task_ended(&self, task: &Task, worker: usize) {
        if task.placement.dealt.load(Relaxed) && !task.placement.parked.load(Relaxed) {
            let streak = self.streak(task);
            streak.store(BRIEF_AFTER.min(streak.load(Relaxed) + 1), Relaxed);
            let seat = &mut self.seats.lock()[worker];
            if seat.task == task.id.as_u64() {
                seat.turn = seat.turn_before;
            }
        }
    }
}

fn take_turn(seats: &mut [Seat], worker: usize, task: &Task) {
    let turn = seats.iter().map(|seat| seat.turn).max().unwrap_or(0) + 1;
    seats[worker] = Seat {
        turn,
        turn_before: seats[worker].turn,
        task: task.id.as_u64(),
    };
}
