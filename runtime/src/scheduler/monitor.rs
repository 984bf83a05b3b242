//! The thread that looks after workers that cannot look after themselves.
//!
//! At each tick it compares every worker's count of switches with the last. For one that is stuck
//! in a task it serves the poller and the timers, hands the waiting tasks to others, and in time
//! asks the task to yield. It also calls for spares in place of blocked workers, and frees surplus
//! stacks. While every worker sleeps, so does it.

use super::health::{Health, Record};
use super::sleep::SleepFlag;
use super::spares::{Balancer, Phase};
use super::stalls::Stalls;
use super::{Remote, Scheduler};
use crate::Deadline;
use crate::reactor::Driver;
use crate::stack::Trimmer;
use crate::support::dormant::{self, Dormant};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(2);
/// The tick while spares are being added.
const FAST_TICK: Duration = Duration::from_micros(100);
/// The tick while workers are mostly asleep.
const SLOW_TICK: Duration = Duration::from_millis(8);
/// Tasks that run for longer than this on average count as long turns.
const LONG_TURN: Duration = Duration::from_micros(15);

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

    /// For the monitor. Whoever makes `is_over` true must then wake it.
    pub(super) fn sleep_until(&self, is_over: impl Fn() -> bool) {
        loop {
            self.asleep.prepare_to_sleep();
            if is_over() {
                return;
            }
            thread::park();
        }
    }
}

/// The whole of the monitor thread.
pub(super) fn main(scheduler: &Arc<Scheduler>) {
    let waker = &scheduler.monitor;
    waker.thread.get_or_init(thread::current);
    let mut last_tick = Deadline::now();
    let mut records = Vec::new();
    let (mut trimmer, mut balancer) = (Trimmer::new(), Balancer::default());
    let mut stalls = Stalls::default();
    let all_asleep = || {
        let is_asleep = |remote: &Remote| remote.read_mostly.asleep.is_set();
        scheduler.workers.iter().all(|remote| is_asleep(remote))
            && scheduler.common.slices.is_idle()
            && scheduler
                .spares
                .iter()
                .all(|spare| match spare.state.phase() {
                    Phase::Starting | Phase::Active => false,
                    Phase::Standby => is_asleep(&spare.remote),
                    Phase::Off | Phase::Exiting => true,
                })
    };
    while !scheduler.has_ended() {
        let now = Deadline::now();
        records.resize_with(scheduler.remotes().count(), Record::default);
        for (remote, record) in scheduler.remotes().zip(&mut records) {
            record.update(remote, now);
            look_after(scheduler, remote, record, now, now.since(last_tick));
        }
        let switched = records.iter().any(|record| record.turns != 0);
        let lacks_spares = balancer.is_at_limit || scheduler.config.max_spares == 0;
        stalls.report(scheduler, &records, lacks_spares, now);
        scheduler.join_ended_threads();
        scheduler
            .common
            .slices
            .expire(now, scheduler.config.time_slice);
        // Spares read the time from the shared reactor's timers, whose own thread may sleep for long.
        if scheduler.spare_workers() > 0
            && let Some(shared) = Driver::shared_if_started()
        {
            shared.timers().fire(now);
        }
        trimmer.step(&scheduler.stacks, now);
        last_tick = now;
        if balancer.step(scheduler, &records, now) {
            thread::park_timeout(FAST_TICK);
            continue;
        }
        if switched || !all_asleep() {
            thread::park_timeout(if all_asleep() { SLOW_TICK } else { TICK });
            continue;
        }
        waker.asleep.prepare_to_sleep();
        if all_asleep() && !scheduler.has_ended() {
            scheduler
                .workers
                .iter()
                .for_each(|remote| remote.load.forget_samples());
            scheduler.join_ended_threads();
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
        waker.asleep.woke();
        last_tick = Deadline::now();
    }
    scheduler.outlive_other_threads();
    drop(trimmer.empty(&scheduler.stacks));
}

fn look_after(
    scheduler: &Scheduler,
    remote: &Remote,
    record: &Record,
    now: Deadline,
    tick: Duration,
) {
    let (running, stuck) = (remote.member.running(), record.is_stuck());
    let long_turns =
        running != 0 && tick.as_nanos() > LONG_TURN.as_nanos() * u128::from(record.turns);
    // Stored only on a change, so as not to take the worker's cache lines.
    if remote.long_turns.load(Relaxed) != long_turns {
        remote.long_turns.store(long_turns, Relaxed);
    }
    remote.load.sample(running != 0);
    let is_held = stuck && record.health != Health::WaitingForProcessor;
    let stuck_in = if is_held { running } else { 0 };
    if remote.read_mostly.stuck_in.load(Relaxed) != stuck_in {
        remote.read_mostly.stuck_in.store(stuck_in, Relaxed);
    }
    // Threads outside a stopped world may be waiting on this worker's poller.
    if stuck || scheduler.gate.is_stopping() {
        // A local runtime's poller serves no other thread, and its host must see every notification.
        if scheduler.common.host.is_none() {
            remote.driver().poll();
        }
        remote.driver().timers().fire(now);
    }
    if stuck {
        // With no other worker, the tasks would only lose their places in the queue.
        if scheduler.workers.len() + scheduler.config.max_spares > 1 {
            hand_out_work(scheduler, remote, !is_held);
        }
        if record.turn_length >= scheduler.config.time_slice {
            remote.member.raise_preempt();
        }
    }
}

/// Gives the tasks that thieves cannot reach to whichever worker is free.
fn hand_out_work(scheduler: &Scheduler, remote: &Remote, keeps_offered: bool) {
    for slot in remote.upcoming.iter().chain([&remote.next]) {
        slot.swap(None)
            .into_iter()
            .for_each(|task| scheduler.inject(task));
    }
    while !keeps_offered && let Some(task) = remote.take_offered() {
        scheduler.inject(task);
    }
    if scheduler.has_stealable_work() {
        scheduler.announce_work();
    }
}
