//! A worker thread: it takes a task, runs it, and files it by the outcome.

use super::new_tasks::Children;
use super::queues::{Queues, retry_steal};
use super::{Remote, Scheduler};
use crate::Deadline;
use crate::reactor::Driver;
use crate::stack::{Cache, Stack};
use crate::support::per_thread::{self, PerThread, Word};
use crate::sys::ThreadProbe;
use crate::task::green::{Outcome, Runnable, Suspend};
use crate::task::lineage::Rotation;
use crate::task::{self, Carrier, Counter, Route, current, overflow};
use crate::timer::Timers;
use crate::world::{self, Membership};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Switches between looks at the clock, the timers and the poller.
const MAINTENANCE_EVERY: u64 = 64;
/// The least time between polls while there are tasks to run.
const POLL_EVERY: Duration = Duration::from_micros(50);
/// The time between turns for the oldest new task.
const OLDEST_EVERY: Duration = Duration::from_millis(1);

pub(super) struct Worker {
    scheduler: Arc<Scheduler>,
    index: usize,
    /// Whether the runtime has, or may get, any other worker.
    pub(super) has_peers: bool,
    remote: Arc<Remote>,
    pub(super) carrier: Arc<Carrier>,
    pub(super) queues: Queues,
    pub(super) idle: super::idle::IdlePolicy,
    pub(super) stacks: Cache,
    pub(super) children: Children,
    /// For placement.
    pub(super) rotation: Cell<Rotation>,
    choices: Cell<usize>,
    poll_due: Cell<Deadline>,
    oldest_due: Cell<Deadline>,
}

impl PerThread for Worker {
    const WORD: Word = Word::Worker;
}

impl Worker {
    /// Worker number `index`, whose tasks use `timers`.
    #[expect(clippy::arc_with_non_send_sync, reason = "it stays on its thread")]
    pub(super) fn new(
        scheduler: &Arc<Scheduler>,
        index: usize,
        queues: Queues,
        timers: Arc<Timers>,
    ) -> Arc<Worker> {
        let shard = index.min(scheduler.workers.len());
        let remote = scheduler.remote(index).clone();
        remote.set_thread(ThreadProbe::current());
        Arc::new(Worker {
            scheduler: scheduler.clone(),
            index,
            has_peers: scheduler.workers.len() + scheduler.config.max_spares > 1,
            remote,
            carrier: Carrier::new(index, timers),
            queues,
            idle: Default::default(),
            stacks: Cache::new(shard, scheduler.config.stack_size),
            children: Children::default(),
            rotation: Cell::new(Rotation {
                worker: (index % scheduler.workers.len()) as u16,
                ..Rotation::default()
            }),
            choices: Cell::new(0),
            poll_due: Cell::new(Deadline::PAST),
            oldest_due: Cell::new(Deadline::PAST),
        })
    }

    /// Makes the calling thread this worker until the result is dropped.
    pub(super) fn enter(self: &Arc<Self>) -> impl Sized + use<> {
        // A spare's tasks use the shared driver, if it has that one's timers.
        let has_driver = std::ptr::eq(self.carrier.timers(), &**self.driver().timers());
        (
            per_thread::enter(Some(self.clone())),
            per_thread::enter(Some(self.carrier.clone())),
            per_thread::enter(has_driver.then(|| self.remote.driver().clone())),
        )
    }

    /// Runs `main` as the whole of a thread that was started for this worker.
    pub(super) fn on_own_thread(self: &Arc<Self>, signal_stack: &mut Stack, main: impl FnOnce()) {
        let scheduler = self.scheduler();
        current::guard_against_exit();
        scheduler.awake.insert(self.index);
        overflow::with_signal_stack(signal_stack, || {
            let _member = Membership::begin(&scheduler.gate, self.remote.member.clone(), None);
            let _announced = scheduler.common.announce_thread();
            let _entered = self.enter();
            main();
        });
        self.flush_stacks();
        scheduler.awake.remove(self.index);
    }

    /// The worker's loop. It runs tasks, and waits for more, while `goes_on` and the runtime lasts.
    #[inline(always)]
    pub(super) fn serve(&self, goes_on: impl Fn() -> bool) {
        let remote = self.remote();
        while goes_on()
            && let Some(task) = self.queues.pop(remote).or_else(|| self.wait_for_work())
        {
            self.run(remote, task);
        }
    }

    #[inline(never)]
    pub(super) fn run_one(&self, task: Runnable) {
        self.run(self.remote(), task);
    }

    #[inline]
    pub(super) fn scheduler(&self) -> &Scheduler {
        &self.scheduler
    }

    #[inline]
    pub(super) fn remote(&self) -> &Remote {
        &self.remote
    }

    #[inline]
    pub(super) fn serves(&self, scheduler: &Scheduler) -> bool {
        std::ptr::eq(self.scheduler(), scheduler)
    }

    pub(super) fn index(&self) -> usize {
        self.index
    }

    pub(super) fn driver(&self) -> &Driver {
        self.remote.driver()
    }

    #[inline]
    pub(super) fn count(&self, counter: Counter) {
        self.remote.counters.add_as_owner(counter);
    }

    /// The time, to within a tick of the monitor, without reading the clock.
    pub(super) fn recent_time(&self) -> Deadline {
        self.carrier.timers().recent_time()
    }

    /// A number that differs at each call, for choosing among the other workers.
    pub(super) fn next_choice(&self) -> usize {
        self.choices.replace(self.choices.get().wrapping_add(1))
    }

    /// Queues a task that this worker has woken.
    #[inline]
    pub(super) fn schedule(&self, task: Runnable, route: Route) {
        let (scheduler, remote) = (self.scheduler(), self.remote());
        let home = task.task().affinity.home();
        // A spare may be gone by now, unless it has a task that is bound to it.
        let goes_home =
            task.is_bound() || (route == Route::InPlace && home < scheduler.workers.len());
        if home != self.index && goes_home {
            self.count(Counter::RemoteWakes);
            // Whoever is woken to take a lock owes its waker no reply.
            if route == Route::ToWaker {
                self.idle.woke_another();
            }
            return scheduler.remote(home).send(task);
        }
        self.count(Counter::LocalWakes);
        self.carrier.would_spin.set(false);
        // If the waker is likely to compute for long, an idle worker will run the task sooner.
        let share =
            remote.long_turns.load(Relaxed) && !task.is_bound() && scheduler.sleep.any_idle();
        if share {
            self.idle.woke_another();
        }
        let stealable = match route {
            Route::ToWaker if !share => self.queues.push_next(remote, task),
            _ => self.queues.ready.push(task),
        };
        if stealable {
            scheduler.announce_work();
        }
    }

    #[inline(always)]
    fn run(&self, remote: &Remote, mut task: Runnable) {
        if remote.member.must_stop() {
            world::leave();
            world::enter();
        }
        let is_first_turn = !task.has_stack();
        if is_first_turn {
            let Some(started) = self.start(task) else {
                return;
            };
            task = started;
        } else if task.task().affinity.home() != self.index {
            self.count(Counter::Migrations);
        }
        if self.carrier.would_spin.get() {
            self.carrier.would_spin.set(self.queues.is_empty(remote));
        }
        let id = task.task().id();
        let switches = remote.switches.load(Relaxed) + 1;
        remote.switches.store(switches, Relaxed);
        remote.member.lower_preempt();
        remote.member.set_running(id.as_u64());
        let outcome = task.resume(&self.carrier);
        remote.member.set_running(0);

        self.queue_children(&outcome, is_first_turn);
        match outcome {
            Outcome::Yielded(task) => {
                let preempted = self.carrier.preempted.take() && remote.member.is_preempted();
                if preempted {
                    let due = self.fire_timers().plus(self.scheduler.config.time_slice);
                    self.queues.slice_used(due);
                }
                if task.task().affinity.record_pause(!preempted) {
                    self.note_first_wait(task.task());
                }
                self.queues.yielded.push(task);
            }
            Outcome::Parking(task, why) => {
                self.count(Counter::Parks);
                if why == Suspend::Park && task.task().affinity.record_pause(false) {
                    self.note_first_wait(task.task());
                }
                if let Some(woken) = task.commit() {
                    self.queues.ready.push(woken);
                }
            }
            Outcome::Finished(finished) => {
                let (task, stack) = finished.into_parts();
                self.task_ended(&task);
                self.stacks.give(stack, &self.scheduler.stacks);
                task.finish();
                task::recycle(task);
            }
        }
        if self.take_injected() {
            self.scheduler().announce_work();
        }
        if switches.is_multiple_of(MAINTENANCE_EVERY) || remote.long_turns.load(Relaxed) {
            self.maintenance();
        }
    }

    /// Queues some of the tasks that other threads have submitted. Returns whether there were any.
    #[inline(always)]
    pub(super) fn take_injected(&self) -> bool {
        !self.scheduler().injector.is_empty() && self.steal_injected()
    }

    #[inline(never)]
    fn steal_injected(&self) -> bool {
        let injector = &self.scheduler().injector;
        retry_steal(|| injector.steal_batch(&self.queues.ready.stealable)).is_some()
    }

    pub(super) fn flush_stacks(&self) {
        self.stacks.flush(&self.scheduler.stacks);
    }

    /// What a busy worker does now and then.
    #[inline(never)]
    fn maintenance(&self) {
        let now = self.fire_timers();
        if now >= self.poll_due.get() {
            self.poll(now);
            self.fire_overdue_timers(now);
        }
        if now >= self.oldest_due.get() {
            self.oldest_due.set(now.plus(OLDEST_EVERY));
            self.queues.promote_oldest(self.remote());
            self.flush_stacks();
        }
        // A yield announces nothing, so tasks that only yield are shared out from here.
        if self.queues.stealable() > 1 {
            self.scheduler().announce_work();
        }
    }

    /// A worker that is in a long turn cannot fire its timers, so its neighbour does.
    pub(super) fn fire_overdue_timers(&self, now: Deadline) {
        let workers = &self.scheduler.workers;
        let timers = workers[(self.index + 1) % workers.len()].driver().timers();
        if timers.earliest().plus(POLL_EVERY) < now {
            timers.fire(now);
        }
    }

    /// Reads the clock, fires the timers that are due, and returns the time.
    pub(super) fn fire_timers(&self) -> Deadline {
        let now = Deadline::now();
        self.carrier.timers().fire(now);
        now
    }

    pub(super) fn poll(&self, now: Deadline) {
        self.poll_due.set(now.plus(POLL_EVERY));
        if self.driver().watches_any() {
            self.count(Counter::Polls);
            self.driver().poll();
        }
    }
}
