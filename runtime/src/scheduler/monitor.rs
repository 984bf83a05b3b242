//! The thread that looks after workers that cannot look after themselves.
//!
//! At each tick it judges every worker's [health](super::health). For one that is stuck in a task it
//! serves the poller and the timers, hands the waiting tasks to others, and in time asks the task to
//! yield. It also calls for spares, and frees surplus stacks. While every worker sleeps, so does it.

use super::health::{Health, Record};
use super::phase::Phase;
use super::sleep::SleepFlag;
use super::spares::Balancer;
use super::{Remote, Scheduler};
use crate::Deadline;
use crate::os_thread::dormant::{self, Dormant};
use crate::reactor::Driver;
use crate::stack::THREADS_AT_ONCE;
use crate::support::panics::contain_panic;
use crate::task::Task;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

/// The longest that a task behind a stuck worker should wait to be noticed.
pub(super) const TICK: Duration = Duration::from_millis(2);
/// The tick after a spare has been added, whose task is likely to block too.
const FAST_TICK: Duration = Duration::from_micros(100);
/// The tick while workers are mostly asleep, when ticks would be most of the CPU time.
const SLOW_TICK: Duration = Duration::from_millis(8);

/// What the monitor has seen at one tick.
pub(crate) struct Sighting<'a> {
    pub(crate) now: Deadline,
    /// A task that can move would find no worker, and no spare can be had.
    pub(crate) is_full: bool,
    /// A new task whose stack waits for a thread.
    pub(crate) threadless: Option<Arc<Task>>,
    records: &'a [Record],
}

impl Sighting<'_> {
    /// The workers that have been in one turn for longer than `time`.
    pub(crate) fn stuck_for(&self, time: Duration) -> impl Iterator<Item = usize> {
        (0..self.records.len()).filter(move |&index| self.records[index].turn_length > time)
    }
}

/// The monitor calls it at each tick.
pub(crate) type Observer = Box<dyn FnMut(&Scheduler, &Sighting<'_>) + Send>;

/// How others wake a sleeping monitor.
#[derive(Default)]
pub(super) struct MonitorWaker {
    asleep: SleepFlag,
    thread: OnceLock<Thread>,
}

impl MonitorWaker {
    pub(super) fn wake(&self) {
        if self.asleep.work_queued()
            && let Some(thread) = self.thread.get()
        {
            thread.unpark();
        }
    }
}

/// The whole of the monitor thread.
pub(super) fn main(scheduler: &Arc<Scheduler>) {
    let waker = &scheduler.monitor;
    waker.thread.get_or_init(thread::current);
    let (mut records, mut balancer) = (Vec::new(), Balancer::default());
    let (config, mut observer) = (&scheduler.config, scheduler.config.observer.lock().take());
    while !scheduler.has_ended() {
        let now = Deadline::now();
        records.resize_with(scheduler.remotes().count(), Record::default);
        for (remote, record) in scheduler.remotes().zip(&mut records) {
            record.update(remote, now);
            look_after(scheduler, remote, record, now);
        }
        let mut threadless = None;
        let retry = |_| scheduler.waiting_for_thread.pop_oldest();
        for task in (0..THREADS_AT_ONCE).map_while(retry) {
            threadless = Some(task.task().clone());
            scheduler.inject(task);
        }
        let lacks_spares = balancer.is_at_limit || config.max_spares == 0;
        let seen = Sighting {
            now,
            is_full: lacks_spares && !scheduler.sleep.any_idle(),
            threadless,
            records: &records,
        };
        observer.iter_mut().for_each(|it| it(scheduler, &seen));
        scheduler.common.slices.expire(now, config.time_slice);
        // Spares read the time from the shared reactor's timers, whose own thread may sleep for long.
        if let Some(shared) = Driver::shared_if_started()
            && scheduler.spare_workers() > 0
        {
            shared.timers().fire(now);
        }
        scheduler.join_ended_threads();
        scheduler.stacks.trim(now);
        if balancer.step(scheduler, &records, now) {
            thread::park_timeout(FAST_TICK);
        } else if seen.threadless.is_some() || !scheduler.is_asleep() {
            thread::park_timeout(TICK);
        } else if records.iter().any(|record| record.turns != 0) {
            thread::park_timeout(SLOW_TICK);
        } else {
            waker.asleep.prepare_to_sleep();
            if scheduler.is_asleep() && !scheduler.has_ended() {
                scheduler.join_ended_threads();
                sleep(scheduler);
            }
            waker.asleep.woke();
        }
    }
    contain_panic(|| drop(observer));
    waker.asleep.prepare_to_sleep();
    while !scheduler.is_last_thread() {
        thread::park();
        waker.asleep.prepare_to_sleep();
    }
    scheduler.join_ended_threads();
    drop(scheduler.stacks.empty());
}

fn sleep(scheduler: &Scheduler) {
    match scheduler.stacks.trim_due() {
        Deadline::NEVER => {
            let _dormant = Dormant::begin();
            thread::park();
        }
        // The destructors of a pooled stack's thread-locals may yet wake a task.
        due if dormant::park_idle(due.remaining()) => scheduler.stacks.hurry(),
        _ => {}
    }
}

fn look_after(scheduler: &Scheduler, remote: &Remote, record: &Record, now: Deadline) {
    let (queues, own) = (&remote.queues, &remote.queues.ready.own);
    let is_overdue = record.is_stuck() && record.turn_length >= scheduler.config.time_slice;
    let is_computing = is_overdue && record.health == Health::Computing;
    let is_held = is_computing || record.health == Health::Blocked;
    remote.is_held.store(is_held, Relaxed);
    queues.long_turns.store(record.has_long_turns, Relaxed);
    // Threads outside a stopped world may be waiting on this worker's poller.
    if record.is_stuck() || scheduler.gate.is_stopping() {
        // A local runtime's poller serves no other thread, and its host must see every notification.
        if scheduler.common.host.is_none() && remote.driver.watches_any() {
            remote.driver.poll();
        }
        remote.driver.timers().fire(now);
    }
    if is_overdue {
        remote.member.raise_preempt();
    }
    // With no other worker, the tasks would only lose their places in the queue.
    if record.is_stuck() && scheduler.has_peers() {
        // A task that is bound comes straight back.
        let sent = (0..if is_held { own.len() } else { 0 }).map_while(|_| own.pop_oldest());
        for task in sent.chain(queues.next.take()) {
            scheduler.inject(task);
        }
        if queues.stealable_tasks() > 0 {
            scheduler.announce_work();
        }
    }
}

impl Scheduler {
    /// Whether no worker has anything to do, and no spare is about to be stood down.
    pub(crate) fn is_asleep(&self) -> bool {
        let is_asleep = |(index, remote): (usize, &Arc<Remote>)| match remote.life.phase() {
            Phase::Active if index >= self.config.workers => false,
            Phase::Active | Phase::Standby => remote.asleep.is_set(),
            Phase::Off | Phase::Exiting => true,
        };
        self.remotes().enumerate().all(is_asleep)
            && self.waiting_for_thread.is_empty()
            && self.common.slices.is_idle()
    }
}
