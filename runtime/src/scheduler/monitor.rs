//! The thread that looks after workers that cannot look after themselves.
//!
//! At each tick it compares every worker's count of switches with the last. For one that is stuck
//! in a task it serves the poller and the timers, hands the waiting tasks to others, and in time
//! asks the task to yield. It also frees surplus stacks. While every worker sleeps, so does it.

use super::sleep::Bed;
use super::{Station, insist};
use crate::Deadline;
use crate::defer::contain_panic;
use crate::runtime::Shared;
use crate::stack::Trimmer;
use crate::vm;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(2);
/// The tick while workers are mostly asleep.
const SLOW_TICK: Duration = Duration::from_millis(8);
/// Tasks that run for longer than this on average make their worker *coarse*.
const COARSE_TURN: Duration = Duration::from_micros(50);

/// How others wake a sleeping monitor.
#[derive(Default)]
pub(crate) struct Alarm {
    bed: Bed,
    thread: OnceLock<Thread>,
}

impl Alarm {
    pub(crate) fn ring(&self) {
        if self.bed.work_queued()
            && let Some(thread) = self.thread.get()
        {
            thread.unpark();
        }
    }
}

/// What the monitor remembers of a worker.
#[derive(Clone)]
struct Record {
    switches: u64,
    /// When that count was first seen.
    since: Deadline,
    reported: bool,
}

/// The whole of the monitor thread.
pub(crate) fn main(runtime: &Arc<Shared>) {
    let scheduler = &runtime.scheduler;
    let alarm = &scheduler.monitor;
    alarm.thread.get_or_init(thread::current);
    let mut last_tick = Deadline::now();
    let mut records = vec![
        Record {
            switches: 0,
            since: last_tick,
            reported: false
        };
        scheduler.len()
    ];
    let mut trimmer = Trimmer::new();
    let all_asleep = || {
        scheduler
            .stations
            .iter()
            .all(|station| station.door.bed.is_occupied())
    };
    while !scheduler.ended.load(Relaxed) {
        let now = Deadline::now();
        let mut switched = false;
        for (station, record) in scheduler.stations.iter().zip(&mut records) {
            switched |= inspect(runtime, station, record, now, now.since(last_tick));
        }
        trimmer.step(&runtime.stacks, now);
        last_tick = now;
        if switched || !all_asleep() {
            thread::park_timeout(if all_asleep() { SLOW_TICK } else { TICK });
            continue;
        }
        alarm.bed.lie_down();
        if all_asleep() && !scheduler.ended.load(Relaxed) {
            match trimmer.due(&runtime.stacks) {
                Deadline::NEVER => thread::park(),
                due => thread::park_timeout(due.remaining()),
            }
        }
        alarm.bed.get_up();
        last_tick = Deadline::now();
    }
}

/// Returns whether the worker has switched tasks since the last tick.
fn inspect(
    runtime: &Shared,
    station: &Station,
    record: &mut Record,
    now: Deadline,
    tick: Duration,
) -> bool {
    let running = station.member.running();
    let switches = station.switches.load(Relaxed);
    let turns = switches - record.switches;
    if turns != 0 {
        *record = Record {
            switches,
            since: now,
            reported: false,
        };
    }
    let stuck = running != 0 && turns == 0;
    let coarse = running != 0 && tick.as_nanos() > COARSE_TURN.as_nanos() * u128::from(turns);
    // Stored only on a change, so as not to take the worker's cache lines.
    if station.coarse.load(Relaxed) != coarse {
        station.coarse.store(coarse, Relaxed);
    }
    let stuck_in = if stuck { running } else { 0 };
    if station.door.stuck_in.load(Relaxed) != stuck_in {
        station.door.stuck_in.store(stuck_in, Relaxed);
    }
    // Threads outside a stopped world may be waiting on this worker's poller.
    if stuck || runtime.world.is_stopping() {
        station.clock.store(now);
        station.door.driver.poll();
        station.door.driver.fire_timers(now);
    }
    if stuck {
        hand_out_work(runtime, station);
        let stuck_for = now.since(record.since);
        if stuck_for >= runtime.config.time_slice {
            station.member.raise_preempt();
        }
        if let Some((after, report)) = &runtime.config.on_stall
            && stuck_for >= *after
            && !std::mem::replace(&mut record.reported, true)
            && let Some(task) = runtime
                .registry
                .tasks()
                .iter()
                .find(|task| task.id.as_u64() == running)
        {
            contain_panic(|| report(&vm::describe(task)));
        }
    }
    turns != 0
}

fn hand_out_work(runtime: &Shared, station: &Station) {
    let scheduler = &runtime.scheduler;
    let offered = std::iter::from_fn(|| insist(|| station.offered.steal()));
    station
        .next
        .swap(None)
        .into_iter()
        .chain(offered)
        .for_each(|task| scheduler.send(task));
    if scheduler.has_stealable_work() {
        scheduler.announce_work();
    }
}
