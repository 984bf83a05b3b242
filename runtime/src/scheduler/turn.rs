//! What a worker does before and after it runs a task.

use super::{Worker, queues::Queues};
use crate::task::Counter;
use crate::task::green::{Outcome, Relay, Runnable};
use crate::world;

impl Worker {
    /// Gives `task` a turn, and while `goes_on` its successors too. Returns one that needs a stack first.
    #[inline(always)]
    pub(super) fn run(&self, task: Runnable, goes_on: impl Fn() -> bool) -> Option<Runnable> {
        let (member, mut new) = (&self.remote.member, None);
        if member.must_stop() {
            world::leave();
            world::enter();
        }
        let task = self.begin_turn(task, true)?;
        task.resume(&self.carrier, Turns(self, goes_on, &mut new));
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
        new
    }

    #[inline(never)]
    pub(super) fn run_one(&self, task: Runnable) {
        self.run(task, || false);
    }
}

/// The arguments of [`Worker::run`], and its result.
struct Turns<'a, F>(&'a Worker, F, &'a mut Option<Runnable>);

impl<F: Fn() -> bool> Relay for Turns<'_, F> {
    /// The relay ends if the worker has more to do than to take the next task.
    #[inline(always)]
    fn end_turn(&self, outcome: &Outcome) -> bool {
        let (worker, scheduler) = (self.0, &*self.0.scheduler);
        match outcome {
            Outcome::Yielded(_) => {}
            Outcome::Parking(_) | Outcome::Joining(_) => worker.count(Counter::Parks),
            Outcome::Finished(finished) => scheduler.remove_resident(finished.task()),
        }
        let has_chores = worker.has_spawned_stream(outcome)
            || worker.carrier.preempted.get()
            || worker.is_maintenance_due()
            || worker.remote.member.must_stop()
            || !scheduler.injector.is_empty();
        // Whatever is done under a task's thread-locals counts as its turn. It can block as the task can,
        // as on the loader's lock, and the monitor must see that.
        if has_chores {
            worker.remote.member.set_running(0);
        }
        !has_chores
    }

    #[inline(always)]
    fn successor(&mut self, can_run: impl FnOnce(&Runnable) -> bool) -> Option<Runnable> {
        let Turns(worker, goes_on, new) = self;
        **new = if goes_on() { worker.pop() } else { None };
        worker.begin_turn(new.take_if(|task| can_run(task))?, false)
    }

    #[inline(always)]
    fn requeue(&self, task: Runnable, has_yielded: bool) {
        let Queues { ready, yielded, .. } = &self.0.remote.queues;
        if has_yielded { yielded } else { ready }.push(task);
    }
}
