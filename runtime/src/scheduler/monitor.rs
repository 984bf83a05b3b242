//! The thread that looks after workers that cannot look after themselves.
//!
//! At each tick it judges every worker's [health](super::health). For one that is stuck in a task it
//! serves the poller and the timers, hands the waiting tasks to others, and in time asks the task to
//! yield. It also calls for spares, and frees surplus stacks. While every worker sleeps, so does it.

use super::health::{Health, Record};
use super::phase::Phase;
use super::queues::retry_steal;
use super::sleep::SleepFlag;
use super::spares::Balancer;
use super::stalls::Stalls;
use super::{Remote, Scheduler};
use crate::Deadline;
use crate::reactor::Driver;
use crate::stack::Trimmer;
use crate::support::dormant::{self, Dormant};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

/// The longest that a task behind a stuck worker should wait to be noticed.
pub(super) const TICK: Duration = Duration::from_millis(2);
/// The tick after a spare has been added, whose task is likely to block too.
const FAST_TICK: Duration = Duration::from_micros(100);
/// The tick while workers are mostly asleep, when ticks would be most of the CPU time.
const SLOW_TICK: Duration = Duration::from_millis(8);
/// Turns are long if on average they take longer than waking another worker does.
const LONG_TURN: Duration = Duration::from_micros(15);

/// The tasks that ask for a thread again at each tick. Each attempt is a system call.
const RETRIES: usize = 32;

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
    let (mut records, mut last_tick) = (Vec::new(), Deadline::now());
    let (mut trimmer, mut balancer, mut stalls) =
        (Trimmer::new(), Balancer::default(), Stalls::default());
    while !scheduler.has_ended() {
        let now = Deadline::now();
        let tick = now.since(std::mem::replace(&mut last_tick, now));
        records.resize_with(scheduler.remotes().count(), Record::default);
        for (remote, record) in scheduler.remotes().zip(&mut records) {
            record.update(remote, now);
            look_after(scheduler, remote, record, now, tick);
        }
        let lacks_spares = balancer.is_at_limit || scheduler.config.max_spares == 0;
        stalls.report(scheduler, &records, lacks_spares, now);
        scheduler
            .common
            .slices
            .expire(now, scheduler.config.time_slice);
        // Spares read the time from the shared reactor's timers, whose own thread may sleep for long.
        if let Some(shared) = Driver::shared_if_started().filter(|_| scheduler.spare_workers() > 0)
        {
            shared.timers().fire(now);
        }
        scheduler.join_ended_threads();
        trimmer.step(&scheduler.stacks, now);
        let to_retry =
            (0..RETRIES).map_while(|_| retry_steal(|| scheduler.waiting_for_thread.steal()));
        let has_retried = to_retry.map(|task| scheduler.inject(task)).count() > 0;
        if balancer.step(scheduler, &records, now) {
            thread::park_timeout(FAST_TICK);
        } else if has_retried || !scheduler.is_asleep() {
            thread::park_timeout(TICK);
        } else if records.iter().any(|record| record.turns != 0) {
            thread::park_timeout(SLOW_TICK);
        } else {
            waker.asleep.prepare_to_sleep();
            if scheduler.is_asleep() && !scheduler.has_ended() {
                scheduler.join_ended_threads();
                sleep(&mut trimmer, scheduler);
            }
            waker.asleep.woke();
            last_tick = Deadline::now();
        }
    }
    waker.asleep.prepare_to_sleep();
    while !scheduler.is_last_thread() {
        thread::park();
        waker.asleep.prepare_to_sleep();
    }
    scheduler.join_ended_threads();
    drop(trimmer.empty(&scheduler.stacks));
}

fn sleep(trimmer: &mut Trimmer, scheduler: &Scheduler) {
    match trimmer.due(&scheduler.stacks) {
        Deadline::NEVER => {
            let _dormant = Dormant::begin();
            thread::park();
        }
        // The destructors of a pooled stack's thread-locals may yet wake a task.
        due if dormant::park_idle(due.remaining()) => trimmer.hurry(),
        _ => {}
    }
}

fn look_after(
    scheduler: &Scheduler,
    remote: &Remote,
    record: &Record,
    now: Deadline,
    tick: Duration,
) {
    // Stored only on a change, so as not to take the worker's cache lines.
    let publish = |flag: &AtomicBool, value| {
        _ = (flag.load(Relaxed) != value).then(|| flag.store(value, Relaxed))
    };
    let are_few = LONG_TURN.as_nanos() * u128::from(record.turns) < tick.as_nanos();
    publish(&remote.long_turns, remote.member.running() != 0 && are_few);
    let is_overdue = record.is_stuck() && record.turn_length >= scheduler.config.time_slice;
    let is_held =
        record.health == Health::Blocked || (is_overdue && record.health == Health::Computing);
    publish(&remote.is_held, is_held);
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
        // A task that is bound goes back to the inbox.
        let sent = (0..if is_held { remote.inbox.len() } else { 0 })
            .map_while(|_| retry_steal(|| remote.inbox.steal()));
        sent.chain(remote.next.swap(None))
            .for_each(|task| scheduler.inject(task));
        if remote.stealable_tasks() > 0 {
            scheduler.announce_work();
        }
    }
}

impl Scheduler {
    /// Whether no worker has anything to do, and no spare is about to be stood down.
    pub(super) fn is_asleep(&self) -> bool {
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
