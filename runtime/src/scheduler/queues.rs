//! A worker's run queues, and the order in which it serves them.
//!
//! | Queue | Holds | Order |
//! |---|---|---|
//! | `next` | The task just woken, while its data is warm | |
//! | `spawned` | New tasks whose parent waits for them | Newest first, so a tree of spawns runs depth-first on few stacks |
//! | `ready` | Woken tasks, and the new tasks of a stream of requests | Oldest first |
//! | `yielded` | Tasks that have had a turn and want another | Oldest first |
//!
//! Each goes before those below it, but only for [`STREAK`] turns in a row.

use super::queue::Queue;
use crate::Deadline;
use crate::task::green::{RunNext, Runnable};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Long enough that two tasks which talk stay in the cache, and short enough that others barely wait.
const STREAK: u32 = 31;

#[derive(Default)]
pub(super) struct Queues {
    /// Others take it only when the worker is seen stuck.
    pub(super) next: RunNext,
    pub(super) spawned: Queue,
    pub(super) ready: Halves,
    pub(super) yielded: Halves,
    /// Set by the monitor while tasks here run long between switches.
    pub(super) long_turns: AtomicBool,
}

/// A queue in two halves, which take turns.
#[derive(Default)]
pub(super) struct Halves {
    /// Tasks that are meant for this worker.
    pub(super) own: Queue,
    pub(super) stealable: Queue,
}

impl Halves {
    #[inline(always)]
    pub(super) fn push(&self, task: Runnable) {
        match task.is_bound() {
            true => self.own.push(task),
            false => self.stealable.push(task),
        };
    }

    #[inline(always)]
    fn pop(&self, own_streak: &Streak) -> Option<Runnable> {
        let is_own_turn = || own_streak.goes_on(1) || self.stealable.is_empty();
        if !self.own.is_empty() && is_own_turn() {
            let own = self.own.pop_oldest();
            return own.or_else(|| self.stealable.pop_oldest());
        }
        self.stealable.pop_oldest()
    }
}

impl Queues {
    pub(super) fn stealable_tasks(&self) -> usize {
        self.spawned.len() + self.ready.stealable.len() + self.yielded.stealable.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        let own = self.ready.own.len() + self.yielded.own.len();
        self.next.is_empty() && own + self.stealable_tasks() == 0
    }

    /// Takes half of a queue, or else the oldest new task, which is the root of the largest subtree.
    pub(super) fn steal_from(&self, victim: &Queues) -> Option<Runnable> {
        let half = |theirs: &Halves, ours: &Halves| {
            let has_some = theirs.stealable.give_half(&ours.stealable);
            has_some.then(|| ours.stealable.pop_oldest())?
        };
        half(&victim.ready, &self.ready)
            .or_else(|| victim.spawned.pop_oldest())
            .or_else(|| half(&victim.yielded, &self.yielded))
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

/// What a worker remembers in order to choose among its queues.
#[derive(Default)]
pub(super) struct Order {
    next: Streak,
    spawned: Streak,
    unyielded: Streak,
    own_ready: Streak,
    own_yielded: Streak,
    /// The time before which tasks that have yielded run only if no others are ready.
    yielded_due: Cell<Option<Deadline>>,
}

impl Order {
    /// The task just taken has used up its time slice. If it came from `yielded`, that queue has had
    /// its share, and goes last until `due`.
    pub(super) fn slice_used(&self, due: Deadline) {
        if self.unyielded.0.get() == 0 {
            self.yielded_due.set(Some(due));
        }
    }

    /// Long turns make every streak long, so there the queues take turns.
    #[inline(always)]
    pub(super) fn pop(&self, queues: &Queues) -> Option<Runnable> {
        let has_long_turns = queues.long_turns.load(Relaxed);
        let limit = if has_long_turns { 1 } else { STREAK };
        let is_first_hand_off = !queues.next.is_empty() && self.next.0.get() == 0;
        if !is_first_hand_off && !self.unyielded.goes_on(limit) {
            if self.yielded_due.get().is_none_or(Deadline::has_passed) {
                self.yielded_due.set(None);
                if let Some(task) = queues.yielded.pop(&self.own_yielded) {
                    return Some(task);
                }
            }
            self.unyielded.0.set(1);
        }
        if let Some(task) = queues.next.take() {
            if self.next.goes_on(limit) {
                return Some(task);
            }
            queues.ready.push(task);
        }
        self.next.0.set(0);
        if !queues.spawned.is_empty()
            && self.spawned.goes_on(limit)
            && let Some(task) = queues.spawned.pop_newest()
        {
            return Some(task);
        }
        self.spawned.0.set(0);
        // Not `or_else`, which the compiler would make into a call for each queue.
        if let Some(task) = queues.ready.pop(&self.own_ready) {
            return Some(task);
        } else if let Some(task) = queues.spawned.pop_newest() {
            return Some(task);
        }
        self.unyielded.0.set(0);
        queues.yielded.pop(&self.own_yielded)
    }
}

#[cfg(test)]
mod tests {
    use super::{Deadline, Order, Queues, Relaxed, Runnable, STREAK};
    use crate::task::current::with_task;
    use std::sync::Arc;

    /// A task that is only ever queued, so a plain thread's will do. It is leaked, as if it were listed.
    fn task() -> Runnable {
        let task = std::thread::spawn(|| with_task(Arc::clone)).join().unwrap();
        Runnable::spawned(Box::leak(Box::new(task)))
    }

    /// Keeps a task in each of the queues that `filled` names by their initials, and says which
    /// queue has each turn.
    fn turns(order: &Order, filled: &str, has_long_turns: bool) -> String {
        let (queues, mut names) = (Queues::default(), Vec::new());
        queues.long_turns.store(has_long_turns, Relaxed);
        let put = |name, task| match name {
            'n' => assert!(queues.next.replace(task).is_none()),
            's' => _ = queues.spawned.push(task),
            'r' => queues.ready.push(task),
            _ => queues.yielded.push(task),
        };
        for (name, task) in filled.chars().map(|name| (name, task())) {
            names.push((task.task().id(), name));
            put(name, task);
        }
        let turn = |_| {
            let task = order.pop(&queues).unwrap();
            let is_its = |(id, _): &&(_, _)| *id == task.task().id();
            let name = names.iter().find(is_its).unwrap().1;
            put(name, task);
            name
        };
        (0..8 * STREAK).map(turn).collect()
    }

    #[test]
    fn each_queue_goes_before_those_below_it_for_a_streak() {
        for filled in ["ns", "nr", "ny", "sr", "sy", "ry"] {
            let turns = turns(&Order::default(), filled, false);
            let streak = turns.find(&filled[1..]).expect(filled) as u32;
            // The first hand-off of a streak is not counted against those that have yielded.
            assert!((STREAK..=STREAK + 2).contains(&streak), "{turns}");
        }
    }

    #[test]
    fn where_turns_are_long_no_queue_waits_for_a_streak() {
        let turns = turns(&Order::default(), "sry", true);
        assert!("sry".chars().all(|it| turns[..4].contains(it)), "{turns}");
    }

    #[test]
    fn after_a_whole_slice_those_that_have_yielded_go_last_until_they_are_due() {
        for (due, has_turns) in [(Deadline::NEVER, false), (Deadline::PAST, true)] {
            let order = Order::default();
            order.slice_used(due);
            assert_eq!(turns(&order, "ry", false).contains('y'), has_turns);
            assert!(turns(&order, "y", false).starts_with('y'));
        }
    }
}
