//! What a worker does before and after it runs a task.
#![allow(unsafe_code)]

use super::{Worker, queues::Queues};
use crate::task::Counter;
use crate::task::green::{Outcome, Relay, Runnable};
use crate::world;
use std::sync::atomic::Ordering::Relaxed;

impl Worker {
    /// Gives `task` a turn, and while `goes_on` its successors too. Returns one that needs a stack first.
    #[inline(always)]
    pub(super) fn run(&self, task: Runnable, goes_on: impl Fn(&Self) -> bool) -> Option<Runnable> {
        let member = &self.remote.member;
        if member.must_stop() {
            world::leave();
            world::enter();
        }
        let task = self.with_stack(self.claim(task)?)?;
        member.lower_preempt();
        // SAFETY: `goes_on` is a constant or an atomic load, but in a local runtime, whose tasks share
        // their thread-locals.
        let unstarted = unsafe { task.resume(&self.carrier, self, goes_on) };
        member.set_running(0);
        self.queue_stream();
        if self.carrier.preempted.take() && member.is_preempted() {
            let slice = self.scheduler.config.time_slice;
            self.order.slice_used(self.fire_timers().plus(slice));
        }
        if self.take_injected() {
            self.scheduler.announce_work();
        }
        if self.is_maintenance_due() {
            self.maintenance();
        }
        unstarted
    }

    #[inline(never)]
    pub(super) fn run_one(&self, task: Runnable) {
        self.run(task, |_| false);
    }
}

// SAFETY: the queues resize, and their locks back off, on the kernel thread. So does whatever else here takes
// a lock. The rest is atomics and cells of the worker's, and the clock, which never sets `errno`.
unsafe impl Relay for Worker {
    #[inline(always)]
    fn begin_turn(&self, task: &Runnable) {
        let (switches, member) = (&self.remote.switches, &self.remote.member);
        switches.store(switches.load(Relaxed) + 1, Relaxed);
        member.set_running(task.task().id().as_u64());
    }

    /// The relay ends if the worker has more to do than to take the next task.
    #[inline(always)]
    fn end_turn(&self, outcome: &Outcome) -> bool {
        match outcome {
            Outcome::Yielded(_) => {}
            Outcome::Parking(_) | Outcome::Joining(_) => self.count(Counter::Parks),
            Outcome::Finished(finished) => self.scheduler.remove_resident(finished.task()),
        }
        if self.children.get() > 0 && self.has_spawned_tree(outcome) {
            self.children.set(0);
        }
        let has_chores = self.children.get() > 0
            || self.is_maintenance_due()
            || self.remote.member.must_give_way()
            || !self.scheduler.injector.is_empty();
        // Whatever is done under a task's thread-locals counts as its turn. It can block as the task can,
        // as on the loader's lock, and the monitor must see that.
        if has_chores {
            self.remote.member.set_running(0);
        }
        !has_chores
    }

    #[inline(always)]
    fn successor(&self) -> Option<Runnable> {
        self.claim(self.order.pop(&self.remote.queues)?)
    }

    #[inline(always)]
    fn requeue(&self, task: Runnable, has_yielded: bool) {
        let Queues { ready, yielded, .. } = &self.remote.queues;
        if has_yielded { yielded } else { ready }.push(task);
    }
}
