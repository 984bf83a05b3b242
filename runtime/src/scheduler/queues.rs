//! A worker's run queues, and the order in which it serves them.
//!
//! | Queue | Holds | Order |
//! |---|---|---|
//! | The run-next slot | The task just woken, while its data is warm | |
//! | `spawned` | New tasks whose parent waits for them | Newest first, so a tree of spawns runs depth-first on few stacks |
//! | The inbox and `ready`, by turns | Woken tasks, and the new tasks of a stream of requests | Oldest first |
//! | `yielded` | Tasks that have had a turn and want another | Oldest first |
//!
//! Each goes before those below it, but only for [`STREAK`] turns in a row.

use super::Remote;
use crate::Deadline;
use crate::task::green::Runnable;
use crossbeam_deque::{Steal, Stealer, Worker as Deque};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

/// Long enough that two tasks which talk stay in the cache, and short enough that others barely wait.
const STREAK: u32 = 31;

/// A first-in, first-out queue in two halves, which take turns.
pub(super) struct Fifo {
    /// Tasks that only this worker may run.
    bound: RefCell<VecDeque<Runnable>>,
    pub(super) stealable: Deque<Runnable>,
    bound_first: Cell<bool>,
}

impl Fifo {
    fn new() -> Fifo {
        Fifo {
            bound: RefCell::default(),
            stealable: Deque::new_fifo(),
            bound_first: Cell::new(false),
        }
    }

    /// Returns whether others may steal the task.
    #[inline(always)]
    pub(super) fn push(&self, task: Runnable) -> bool {
        let stealable = !task.is_bound();
        if stealable {
            self.stealable.push(task);
        } else {
            self.bound.borrow_mut().push_back(task);
        }
        stealable
    }

    #[inline(always)]
    fn pop(&self) -> Option<Runnable> {
        let mut bound = self.bound.borrow_mut();
        if bound.is_empty() || !self.bound_first.replace(!self.bound_first.get()) {
            return pop_unless_empty(&self.stealable).or_else(|| bound.pop_front());
        }
        bound.pop_front()
    }

    #[inline]
    fn len(&self) -> usize {
        self.bound.borrow().len() + self.stealable.len()
    }
}

/// Counts the turns in a row that one queue has had.
#[derive(Default)]
struct Streak(Cell<u32>);

impl Streak {
    /// Whether the queue may have another. If not, the count starts again.
    #[inline(always)]
    fn goes_on(&self, limit: u32) -> bool {
        let goes_on = self.0.get() < limit;
        self.0.set(if goes_on { self.0.get() + 1 } else { 0 });
        goes_on
    }
}

pub(super) struct Queues {
    /// False only if the run-next slot is empty.
    maybe_next: Cell<bool>,
    next_streak: Streak,
    spawned_streak: Streak,
    inbox_streak: Streak,
    unyielded_streak: Streak,
    /// The time before which tasks that have yielded run only if no others are ready.
    yielded_due: Cell<Option<Deadline>>,
    pub(super) spawned: Deque<Runnable>,
    pub(super) ready: Fifo,
    pub(super) yielded: Fifo,
}

impl Queues {
    pub(super) fn new() -> Queues {
        Queues {
            maybe_next: Cell::new(false),
            next_streak: Streak::default(),
            spawned_streak: Streak::default(),
            inbox_streak: Streak::default(),
            unyielded_streak: Streak::default(),
            yielded_due: Cell::new(None),
            spawned: Deque::new_lifo(),
            ready: Fifo::new(),
            yielded: Fifo::new(),
        }
    }

    pub(super) fn stealers(&self) -> [Stealer<Runnable>; 3] {
        let (ready, yielded) = (&self.ready.stealable, &self.yielded.stealable);
        [ready, &self.spawned, yielded].map(Deque::stealer)
    }

    /// Queues a task first. Returns whether that pushed another to where it may be stolen.
    #[inline]
    pub(super) fn push_next(&self, remote: &Remote, task: Runnable) -> bool {
        task.prefetch_stack();
        if !self.maybe_next.replace(true) {
            remote.next.fill(task);
            return false;
        }
        let displaced = remote.next.swap(Some(task));
        displaced.is_some_and(|displaced| self.ready.push(displaced))
    }

    /// The task just taken has used up its time slice. If it came from `yielded`, that queue has had
    /// its share, and goes last until `due`.
    pub(super) fn slice_used(&self, due: Deadline) {
        if self.unyielded_streak.0.get() == 0 {
            self.yielded_due.set(Some(due));
        }
    }

    #[inline(always)]
    pub(super) fn pop(&self, remote: &Remote) -> Option<Runnable> {
        // Long turns make every streak long, so there the queues take turns.
        let is_slow = remote.long_turns.load(Relaxed);
        let limit = if is_slow { 1 } else { STREAK };
        let is_first_hand_off = self.maybe_next.get() && self.next_streak.0.get() == 0;
        if !is_first_hand_off && !self.unyielded_streak.goes_on(limit) {
            if self.yielded_due.get().is_none_or(Deadline::has_passed) {
                self.yielded_due.set(None);
                if let Some(task) = self.yielded.pop() {
                    return Some(task);
                }
            }
            self.unyielded_streak.0.set(1);
        }
        self.pop_unyielded(remote, limit).or_else(|| {
            self.unyielded_streak.0.set(0);
            self.yielded.pop()
        })
    }

    #[inline(always)]
    fn pop_unyielded(&self, remote: &Remote, limit: u32) -> Option<Runnable> {
        if self.maybe_next.replace(false)
            && let Some(task) = remote.next.swap(None)
        {
            if self.next_streak.goes_on(limit) {
                return Some(task);
            }
            self.ready.push(task);
        }
        self.next_streak.0.set(0);
        if !self.spawned.is_empty() && self.spawned_streak.goes_on(limit) {
            return self.spawned.pop().or_else(|| self.pop_ready(remote));
        }
        self.spawned_streak.0.set(0);
        self.pop_ready(remote)
            .or_else(|| pop_unless_empty(&self.spawned))
    }

    #[inline(always)]
    fn pop_ready(&self, remote: &Remote) -> Option<Runnable> {
        if !remote.inbox.is_empty() && (self.inbox_streak.goes_on(1) || self.ready.len() == 0) {
            return retry_steal(|| remote.inbox.steal()).or_else(|| self.ready.pop());
        }
        self.ready.pop()
    }

    #[inline]
    pub(super) fn is_empty(&self, remote: &Remote) -> bool {
        !self.maybe_next.get()
            && self.ready.len() + self.yielded.len() == 0
            && self.spawned.is_empty()
            && remote.inbox.is_empty()
    }

    /// Gives a turn to the new task that newer ones could keep waiting for ever.
    pub(super) fn promote_oldest(&self, remote: &Remote) {
        if !self.spawned.is_empty()
            && let Some(oldest) = retry_steal(|| remote.stealers[1].steal())
        {
            self.ready.push(oldest);
        }
    }

    /// Gives back the memory of a past burst.
    pub(super) fn shrink(&self) {
        for queue in [&self.ready, &self.yielded] {
            queue.bound.borrow_mut().shrink_to(STREAK as usize);
        }
    }
}

/// Saves a call where the deque is usually empty.
#[inline(always)]
fn pop_unless_empty(deque: &Deque<Runnable>) -> Option<Runnable> {
    if deque.is_empty() { None } else { deque.pop() }
}

/// Repeats a steal that lost a race.
pub(super) fn retry_steal<T>(mut steal: impl FnMut() -> Steal<T>) -> Option<T> {
    loop {
        match steal() {
            Steal::Retry => {}
            outcome => return outcome.success(),
        }
    }
}
