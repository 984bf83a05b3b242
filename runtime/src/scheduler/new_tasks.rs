//! A task's way into a worker: from its spawn, through the queues, to its first turn there.

use super::{Context, Worker};
use crate::os_thread::pool::{ThreadPool, Work};
use crate::support::per_thread;
use crate::task::green::{Outcome, Runnable};
use crate::task::{Counter, Kind, Task};
use crate::world::Membership;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Worker {
    #[inline]
    pub(super) fn spawn(&self, task: Runnable) {
        self.children.update(|children| children + 1);
        self.offer(&self.remote.queues.spawned, task);
    }

    /// Whether the tasks that were spawned in the turn that has just ended look like part of a tree: their
    /// parent is joining, or is itself new and now waits or has branched. They then stay on top of `spawned`.
    pub(super) fn has_spawned_tree(&self, outcome: &Outcome) -> bool {
        match outcome {
            Outcome::Joining(_) => true,
            Outcome::Parking(_) => self.is_first_turn.get(),
            _ => self.is_first_turn.get() && self.children.get() > 1,
        }
    }

    /// Children that are not part of a tree are part of a stream, and wait their turn behind older tasks.
    #[inline]
    pub(super) fn queue_stream(&self) {
        let count @ 1.. = self.children.take() else {
            return;
        };
        // Thieves take the oldest first, so if any of the children are gone, so is all below them.
        let mut children = (0..count).map_while(|_| self.remote.queues.spawned.pop_newest());
        let (newest, older) = (children.next(), Vec::from_iter(children));
        for child in older.into_iter().rev().chain(newest) {
            self.remote.queues.ready.push(child);
        }
        // A thief that looked while they were in neither queue may have gone to sleep.
        self.scheduler.announce_work();
    }

    /// Makes this worker the task's home, and notes whether it is new. `None` if it has been sent to another.
    #[inline(always)]
    pub(super) fn claim(&self, task: Runnable) -> Option<Runnable> {
        self.is_first_turn.set(!task.has_stack());
        let affinity = &task.task().affinity;
        let must_pin = affinity.kind() == Kind::Pinned && !affinity.is_bound();
        if must_pin || affinity.home() != self.index {
            return self.adopt(task);
        }
        Some(task)
    }

    /// Gives a new task its stack. `None` if there is none to be had.
    #[inline(always)]
    pub(super) fn with_stack(&self, mut task: Runnable) -> Option<Runnable> {
        if !task.has_stack() {
            match self.carrier.stacks.take(task.task().stack_size()) {
                Ok(stack) => task.give_stack(stack),
                Err(error) => return self.start_later_or_fail(task, error),
            }
        }
        Some(task)
    }

    #[cold]
    fn adopt(&self, task: Runnable) -> Option<Runnable> {
        let (scheduler, affinity) = (&*self.scheduler, &task.task().affinity);
        let is_pinned = affinity.kind() == Kind::Pinned;
        match affinity.move_to(self.index, is_pinned) {
            Ok(old) if is_pinned && old != self.index => {
                self.remote.life.add_resident();
                scheduler.remote(old).life.remove_resident();
            }
            Ok(_) if task.has_stack() => self.count(Counter::Migrations),
            Ok(_) => {}
            // Another task has been spawned beside this one since it was queued.
            Err(home) => {
                scheduler.remote(home).send(task);
                return None;
            }
        }
        Some(task)
    }

    /// If blocked workers or a pool have used up a limit on threads, there will soon be a stack or a
    /// thread again, so the monitor tries later. Otherwise the task ends as if it had panicked.
    #[cold]
    fn start_later_or_fail(&self, task: Runnable, error: io::Error) -> Option<Runnable> {
        let scheduler = &*self.scheduler;
        if error.kind() == io::ErrorKind::WouldBlock && !scheduler.is_simulated() {
            scheduler.waiting_for_thread.push(task);
            return None;
        }
        scheduler.proven_stack.store(0, Relaxed);
        scheduler.remove_resident(task.task());
        self.fail(task.task().clone(), error);
        None
    }

    /// Ends a task that got no stack. Its closure's destructor may wait, which would block the
    /// worker, so a pool's thread drops it. If no thread can be started either, the worker must.
    #[cold]
    fn fail(&self, task: Arc<Task>, error: io::Error) {
        static POOL: ThreadPool = ThreadPool::new("sapwood-cleanup", 16);
        let (id, context) = (task.id(), Context::current());
        let work = Box::new(move || {
            // The destructor may touch a VM's heap, so a collector must wait for it.
            let gate = context.as_ref().map(|context| &context.scheduler().gate);
            let _member = gate
                .filter(|gate| !Membership::belongs_to(gate))
                .map(|gate| Membership::begin(gate, Arc::default(), None));
            let _entered = per_thread::enter(context);
            task.fail(&error);
            None
        });
        // A local task's closure need not be `Send`.
        let refused = if self.scheduler.common.host.is_some() || self.scheduler.is_simulated() {
            Some(work as Work)
        } else {
            POOL.submit(work).err().map(|(work, _)| work)
        };
        if let Some(work) = refused {
            self.remote.member.set_running(id.as_u64());
            work();
            self.remote.member.set_running(0);
        }
    }
}
