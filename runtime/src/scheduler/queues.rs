//! A worker's run queues, and the order in which it serves them.
//!
//! The task just woken goes first, while its data is warm. New tasks come next, newest first, so a
//! tree of spawns runs depth-first on few stacks. Woken and yielded tasks follow in order. Each
//! preference has a limit, so every queue gets a turn.

use super::{Station, insist};
use crate::task::green::Runnable;
use crossbeam_deque::{Stealer, Worker as Deque};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

/// Turns in a row for the run-next slot, and for new tasks.
const STREAK: u32 = 31;

pub(crate) struct Queues {
    /// False only if the station's run-next slot is empty.
    maybe_next: Cell<bool>,
    next_streak: Cell<u32>,
    fresh_streak: Cell<u32>,
    bound_first: Cell<bool>,
    /// Tasks that only this worker may run.
    bound: RefCell<VecDeque<Runnable>>,
    pub(super) ready: Deque<Runnable>,
    pub(super) fresh: Deque<Runnable>,
}

impl Queues {
    pub(super) fn new() -> Queues {
        Queues {
            maybe_next: Cell::new(false),
            next_streak: Cell::new(0),
            fresh_streak: Cell::new(0),
            bound_first: Cell::new(false),
            bound: RefCell::default(),
            ready: Deque::new_fifo(),
            fresh: Deque::new_lifo(),
        }
    }

    pub(super) fn stealers(&self) -> (Stealer<Runnable>, Stealer<Runnable>) {
        (self.ready.stealer(), self.fresh.stealer())
    }

    /// Queues a task last. Returns whether others may steal it.
    #[inline(always)]
    pub(super) fn push_back(&self, task: Runnable) -> bool {
        let stealable = !task.is_bound();
        if stealable {
            self.ready.push(task);
        } else {
            self.bound.borrow_mut().push_back(task);
        }
        stealable
    }

    /// Queues a task first. Returns whether that pushed another to where it may be stolen.
    #[inline]
    pub(super) fn push_next(&self, station: &Station, task: Runnable) -> bool {
        if !self.maybe_next.replace(true) {
            station.next.fill(task);
            return false;
        }
        station
            .next
            .swap(Some(task))
            .is_some_and(|displaced| self.push_back(displaced))
    }

    #[inline]
    pub(super) fn pop(&self, station: &Station) -> Option<Runnable> {
        // Long tasks make every streak long, so there the queues simply alternate.
        let limit = if station.coarse.load(Relaxed) {
            1
        } else {
            STREAK
        };
        if self.maybe_next.replace(false)
            && let Some(task) = station.next.swap(None)
        {
            if self.next_streak.replace(self.next_streak.get() + 1) < limit {
                return Some(task);
            }
            self.push_back(task);
        }
        self.next_streak.set(0);
        if self.fresh_streak.get() < limit
            && let Some(task) = self.pop_new(station)
        {
            self.fresh_streak.set(self.fresh_streak.get() + 1);
            return Some(task);
        }
        self.fresh_streak.set(0);
        if self.bound_first.replace(!self.bound_first.get()) {
            self.pop_bound(station).or_else(|| self.ready.pop())
        } else {
            self.ready.pop().or_else(|| self.pop_bound(station))
        }
        .or_else(|| self.pop_new(station))
    }

    #[inline]
    fn pop_new(&self, station: &Station) -> Option<Runnable> {
        let offered = if station.offered.is_empty() {
            None
        } else {
            insist(|| station.offered.steal())
        };
        offered.or_else(|| self.fresh.pop())
    }

    #[inline(always)]
    fn pop_bound(&self, station: &Station) -> Option<Runnable> {
        let mut bound = self.bound.borrow_mut();
        if !station.inbox.is_empty() {
            bound.extend(std::iter::from_fn(|| insist(|| station.inbox.steal())).take(64));
        }
        bound.pop_front()
    }

    #[inline]
    pub(super) fn is_empty(&self, station: &Station) -> bool {
        !self.maybe_next.get()
            && self.bound.borrow().is_empty()
            && self.ready.is_empty()
            && self.fresh.is_empty()
            && station.inbox.is_empty()
            && station.offered.is_empty()
    }

    /// Moves the oldest new task to where it will get its turn.
    pub(super) fn promote_oldest(&self, station: &Station) {
        if !self.fresh.is_empty()
            && let Some(oldest) = insist(|| station.door.fresh.steal())
        {
            self.ready.push(oldest);
        }
    }

    /// Gives back the memory of a past burst.
    pub(super) fn shrink(&self) {
        self.bound.borrow_mut().shrink_to(1024);
    }
}
