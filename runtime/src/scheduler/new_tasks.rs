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

    /// Decides how the tasks that were spawned in the turn that has just ended are served.
    ///
    /// They are on top of `spawned`, and stay there if they look like part of a tree: their parent is
    /// joining, or is itself new and now waits or has branched. Otherwise they are part of a stream,
    /// and wait their turn behind older tasks.
    #[inline]
    pub(super) fn has_spawned_stream(&self, outcome: &Outcome) -> bool {
        let (count, is_first_turn) = (self.children.get(), self.is_first_turn.get());
        let in_tree = match outcome {
            _ if count == 0 => return false,
            Outcome::Joining(_) => true,
            Outcome::Parking(_) => is_first_turn,
            _ => is_first_turn && count > 1,
        };
        self.children.set(if in_tree { 0 } else { count });
        !in_tree
    }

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

    /// Makes this worker the task's home, gives it a stack if it is new, and counts its turn. `None` if it cannot run now.
    #[inline(always)]
    pub(super) fn begin_turn(&self, mut task: Runnable, gives_stack: bool) -> Option<Runnable> {
        let affinity = &task.task().affinity;
        let must_pin = affinity.kind() == Kind::Pinned && !affinity.is_bound();
        if must_pin || affinity.home() != self.index {
            task = self.adopt(task)?;
        }
        self.is_first_turn.set(!task.has_stack());
        if gives_stack && !task.has_stack() {
            match self.carrier.stacks.take(task.task().stack_size()) {
                Ok(stack) => task.give_stack(stack),
                Err(error) => return self.start_later_or_fail(task, error),
            }
        }
        let (switches, member) = (&self.remote.switches, &self.remote.member);
        switches.store(switches.load(Relaxed) + 1, Relaxed);
        member.lower_preempt();
        member.set_running(task.task().id().as_u64());
        Some(task)
    }

    #[inline(never)]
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
