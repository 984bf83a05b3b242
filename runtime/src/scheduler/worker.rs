//! A worker thread: it takes a task, gives it a [turn](super::turn), and now and then does its chores.

use super::phase::Phase;
use super::queue::Queue;
use super::queues::Order;
use super::{Remote, Scheduler, idle, monitor};
use crate::Deadline;
use crate::reactor::Driver;
use crate::stack::{Cache, Stack};
use crate::support::per_thread::{self, PerThread, Word};
use crate::sys::{self, ThreadProbe, thread_state::out_of_line};
use crate::task::green::Runnable;
use crate::task::{Carrier, Counter, Route, current, overflow};
use crate::world::Membership;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Switches between looks at the clock, which costs as much as a switch does.
const MAINTENANCE_EVERY: u64 = 64;
/// The least time between polls while there are tasks to run, since each is a system call. Each task
/// that is ready adds as much again, up to a tick, since what a poll finds would wait behind those.
/// Where turns are long, it is also the least time between chores.
const POLL_EVERY: Duration = Duration::from_micros(50);
/// How long a spare that is not needed keeps its thread. Blocking calls tend to come in bursts.
const STANDBY: Duration = Duration::from_secs(1);

pub(super) struct Worker {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) index: usize,
    pub(super) remote: Arc<Remote>,
    pub(super) carrier: Arc<Carrier>,
    pub(super) order: Order,
    pub(super) searches: idle::Searches,
    /// The tasks that the running one has spawned in this turn.
    pub(super) children: Cell<usize>,
    pub(super) is_first_turn: Cell<bool>,
    pub(super) polled_at: Cell<Deadline>,
    maintenance_due: Cell<Deadline>,
    oldest_due: Cell<Deadline>,
}

impl PerThread for Worker {
    const WORD: Word = Word::Worker;
}

impl Worker {
    /// Makes the calling thread the one that serves worker number `index`.
    #[expect(clippy::arc_with_non_send_sync, reason = "it stays on its thread")]
    pub(super) fn new(scheduler: &Arc<Scheduler>, index: usize) -> Arc<Worker> {
        let (remote, workers) = (scheduler.remote(index).clone(), scheduler.config.workers);
        // A spare has no poller, so its tasks use the shared driver. If that cannot be started, they
        // use its own timers and the first worker's poller.
        let shared = (index >= workers).then(Driver::shared).and_then(Result::ok);
        let timers = shared.unwrap_or(&remote.driver).timers().clone();
        let stacks = Cache::new(&scheduler.stacks, index, scheduler.config.stack_size);
        *remote.thread.lock() = Some(ThreadProbe::current());
        current::guard_against_exit();
        scheduler.awake.insert(index);
        Arc::new(Worker {
            scheduler: scheduler.clone(),
            index,
            carrier: Carrier::new(&**scheduler, index, timers, stacks),
            remote,
            order: Order::default(),
            searches: Default::default(),
            children: Cell::new(0),
            is_first_turn: Cell::new(false),
            polled_at: Cell::new(Deadline::PAST),
            maintenance_due: Cell::new(Deadline::PAST),
            oldest_due: Cell::new(Deadline::PAST),
        })
    }

    /// Makes the calling thread this worker until the result is dropped.
    pub(super) fn enter(self: &Arc<Self>) -> impl Sized + use<> {
        let driver = &self.remote.driver;
        let uses_own_driver = std::ptr::eq(self.carrier.timers(), &**driver.timers());
        (
            per_thread::enter(Some(self.clone())),
            per_thread::enter(Some(self.carrier.clone())),
            per_thread::enter(uses_own_driver.then(|| driver.clone())),
        )
    }

    /// The whole of a thread that was started for worker number `index`.
    pub(super) fn main(scheduler: &Arc<Scheduler>, index: usize, signal_stack: &mut Stack) {
        let (worker, remote) = (Worker::new(scheduler, index), scheduler.remote(index));
        overflow::with_signal_stack(signal_stack, || {
            let _member = Membership::begin(&scheduler.gate, remote.member.clone(), None);
            let _announced = scheduler.common.announce_thread();
            let _entered = worker.enter();
            while worker.stand_by() {
                worker.serve(Worker::is_active);
            }
        });
        scheduler.awake.remove(index);
        drop(worker);
        remote.life.advance(Phase::Exiting, Phase::Off);
    }

    /// The worker's loop. It runs tasks, and waits for more, while `goes_on` and the runtime lasts.
    #[inline(always)]
    pub(super) fn serve(&self, goes_on: impl Fn(&Worker) -> bool) {
        let mut unstarted = None;
        let next = || self.pop().or_else(|| self.wait_for_work());
        while let Some(task) = unstarted.or_else(|| goes_on(self).then(next).flatten()) {
            unstarted = self.run(task, &goes_on);
        }
    }

    #[inline(never)]
    pub(super) fn pop(&self) -> Option<Runnable> {
        self.order.pop(&self.remote.queues)
    }

    /// False for a spare that the monitor has stood down.
    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.remote.life.phase() == Phase::Active
    }

    /// Runs the residents and gives all other tasks away. Returns true when the worker is needed,
    /// which a new one is, and false when its thread must exit.
    fn stand_by(&self) -> bool {
        let (scheduler, life) = (&*self.scheduler, &self.remote.life);
        let mut exit_at = Deadline::after(STANDBY);
        if scheduler.has_ended() {
            life.advance(Phase::Active, Phase::Standby);
        }
        while life.phase() == Phase::Standby {
            match self.pop() {
                Some(task) if task.is_bound() => self.run_one(task),
                Some(task) => scheduler.inject(task),
                None => {
                    // A child may have asked to be killed when the thread that started it ends.
                    let mut is_late = exit_at.has_passed();
                    if is_late && sys::thread_has_children() {
                        (is_late, exit_at) = (false, Deadline::after(STANDBY));
                    }
                    let has_timers = self.remote.driver.timers().earliest() != Deadline::NEVER;
                    let may_exit = scheduler.has_ended() || (is_late && !has_timers);
                    if may_exit && life.advance(Phase::Standby, Phase::Exiting) {
                        return false;
                    }
                    // Its residents and its timers end only while it is awake.
                    let limit = if is_late { Deadline::NEVER } else { exit_at };
                    self.rest(limit, || life.phase() == Phase::Active);
                }
            }
        }
        true
    }

    #[inline]
    pub(super) fn count(&self, counter: Counter) {
        self.remote.counters.add_as_owner(counter);
    }

    /// Queues a task that this worker has woken.
    #[inline]
    pub(super) fn schedule(&self, task: Runnable, route: Route) {
        let (scheduler, queues) = (&*self.scheduler, &self.remote.queues);
        if task.is_bound() && task.task().affinity.home() != self.index {
            self.count(Counter::RemoteWakes);
            return scheduler.inject(task);
        }
        self.count(Counter::LocalWakes);
        // If the waker is likely to compute for long, an idle worker will run the task sooner.
        let is_slow = queues.long_turns.load(Relaxed) && self.remote.member.running() != 0;
        let shares = is_slow && !task.is_bound() && scheduler.sleep.any_idle();
        let behind = match route {
            Route::ToWaker if !shares => queues.next.replace(task),
            _ => Some(task),
        };
        // Out of line, so that the usual wake, which needs neither, has few registers to save.
        match behind {
            Some(task) if task.is_bound() => _ = out_of_line(move || queues.ready.own.push(task)),
            Some(task) => out_of_line(move || self.offer(&queues.ready.stealable, task)),
            None => {}
        }
    }

    /// Queues a task where others may steal it, and has somebody look.
    #[inline(always)]
    pub(super) fn offer(&self, queue: &Queue, task: Runnable) {
        // Whoever looks because of an earlier task in the queue finds this one too.
        let is_news = queue.push(task) || self.scheduler.sleep.lacks_searcher();
        // A worker that its poller has just woken announces what is left when its search ends.
        if is_news && !self.remote.asleep.is_set() {
            self.scheduler.announce_work();
        }
    }

    /// Long turns are worth a look at the clock after each.
    #[inline(always)]
    pub(super) fn is_maintenance_due(&self) -> bool {
        let switches = self.remote.switches.load(Relaxed);
        let are_long = || self.remote.queues.long_turns.load(Relaxed);
        switches.is_multiple_of(MAINTENANCE_EVERY)
            || (are_long() && self.maintenance_due.get().has_passed())
    }

    /// Queues some of the tasks that other threads have submitted. Returns whether there were any.
    pub(super) fn take_injected(&self) -> bool {
        (self.scheduler.injector).give_half(&self.remote.queues.ready.stealable)
    }

    /// What a busy worker does now and then.
    #[inline(never)]
    pub(super) fn maintenance(&self) {
        let (now, queues) = (self.fire_timers(), &self.remote.queues);
        self.maintenance_due.set(now.plus(POLL_EVERY));
        let ready = (queues.ready.own.len() + queues.ready.stealable.len()) as u32;
        if now.since(self.polled_at.get()) >= monitor::TICK.min(POLL_EVERY * (1 + ready)) {
            self.poll(now);
        }
        if now >= self.oldest_due.get() {
            self.oldest_due.set(now.plus(monitor::TICK));
            // Newer tasks could keep it waiting for ever.
            if let Some(oldest) = queues.spawned.pop_oldest() {
                queues.ready.push(oldest);
            }
        }
        // A yield announces nothing, so tasks that only yield are shared out from here.
        if queues.stealable_tasks() > 1 {
            self.scheduler.announce_work();
        }
    }

    /// Reads the clock, fires the timers that are due, and returns the time.
    pub(super) fn fire_timers(&self) -> Deadline {
        let now = Deadline::now();
        self.carrier.timers().fire(now);
        now
    }

    pub(super) fn poll(&self, now: Deadline) {
        self.polled_at.set(now);
        if self.remote.driver.watches_any() {
            self.count(Counter::Polls);
            self.remote.driver.poll();
        }
    }
}
