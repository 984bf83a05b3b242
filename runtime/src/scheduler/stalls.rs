//! Saying so when a task keeps others from running, and no spare can help.

use super::Scheduler;
use super::health::Record;
use super::queues::retry_steal;
use crate::support::defer::contain_panic;
use crate::task::{Kind, Task, TaskInfo};
use crate::{Deadline, sys};
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

/// Tasks are reported as kept waiting once two looks this far apart have found them so.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// What to do about a task that keeps its worker.
pub(crate) enum StallReport {
    Off,
    /// Print a line if it keeps other tasks waiting.
    Stderr,
    /// Call the host once it has done so for this long.
    Host(Duration, Box<dyn Fn(&TaskInfo) + Send + Sync>),
}

#[derive(Default)]
pub(super) struct Stalls {
    /// The workers whose present turn the host has been told of.
    told: HashSet<usize>,
    next_look: Option<Deadline>,
    /// Since when new tasks have been waiting for a thread.
    threadless_since: Option<Deadline>,
    /// The ids of the tasks that kept others waiting at the last look.
    suspects: HashSet<u64>,
    /// Where the tasks that have been printed were spawned. Each place is worth one line.
    printed: HashSet<String>,
}

impl Stalls {
    /// For each tick of the monitor. `lacks_spares` says that tasks which can move find no worker either.
    pub(super) fn report(
        &mut self,
        scheduler: &Scheduler,
        records: &[Record],
        lacks_spares: bool,
        now: Deadline,
    ) {
        let stuck_for = |time| {
            let is_stuck = move |&worker: &usize| {
                records[worker].is_stuck() && records[worker].turn_length >= time
            };
            (0..records.len()).filter(is_stuck)
        };
        let threadless = retry_steal(|| scheduler.waiting_for_thread.steal());
        self.threadless_since = threadless
            .as_ref()
            .map(|_| self.threadless_since.unwrap_or(now));
        if let Some(task) = threadless {
            let is_late = self
                .threadless_since
                .is_some_and(|since| now.since(since) > LOOK_EVERY);
            if is_late
                && matches!(scheduler.config.stall_report, StallReport::Stderr)
                && self.printed.insert(String::new())
            {
                let why = "a new stack needs a thread for a moment, and `ulimit -u` or another limit allows none";
                sys::write_stderr(
                    format!(
                        "sapwood: {}, has waited for seconds: {why}\n",
                        task.task().describe()
                    )
                    .as_bytes(),
                );
            }
            scheduler.waiting_for_thread.push(task);
        }
        match &scheduler.config.stall_report {
            StallReport::Host(after, report) => {
                self.told.retain(|&worker| records[worker].is_stuck());
                for worker in stuck_for(*after).filter(|&worker| self.told.insert(worker)) {
                    if let Some(task) = scheduler.task_on(worker) {
                        contain_panic(|| report(&scheduler.describe(&task)));
                    }
                }
            }
            // A stopped world keeps tasks waiting on purpose.
            StallReport::Stderr if !scheduler.gate.is_stopping() && self.next_look <= Some(now) => {
                let stuck: Vec<_> = stuck_for(LOOK_EVERY / 2).collect();
                let before = std::mem::take(&mut self.suspects);
                if !stuck.is_empty() {
                    self.next_look = Some(now.plus(LOOK_EVERY));
                    let is_full = lacks_spares && !scheduler.sleep.any_idle();
                    self.look(scheduler, &stuck, is_full, &before);
                }
            }
            _ => {}
        }
    }

    fn look(
        &mut self,
        scheduler: &Scheduler,
        stuck: &[usize],
        is_full: bool,
        suspects: &HashSet<u64>,
    ) {
        let running: HashSet<_> = scheduler.remotes().map(|it| it.member.running()).collect();
        let mut ready = scheduler.tasks();
        ready.retain(|task| {
            let is_green = task.affinity.kind() != Kind::Thread;
            let waits = task.is_done() || task.state.load().is_parked();
            is_green && !waits && !running.contains(&task.id().as_u64())
        });
        let (pinned, free): (Vec<_>, Vec<_>) =
            ready.iter().partition(|task| task.affinity.is_bound());
        let limit = scheduler.config.max_spares;
        for &worker in stuck {
            let behind = pinned
                .iter()
                .filter(|task| task.affinity.home() == worker)
                .count();
            let (count, why) = if behind > 0 {
                (behind, "they are pinned to that worker".into())
            } else if is_full && !free.is_empty() && worker == stuck[0] {
                let spares = scheduler.spare_workers();
                (
                    free.len(),
                    format!("no worker is free, with {spares} spares of at most {limit}"),
                )
            } else {
                continue;
            };
            let Some(task) = scheduler.task_on(worker) else {
                continue;
            };
            let id = task.id().as_u64();
            self.suspects.insert(id);
            if suspects.contains(&id) && self.printed.insert(task.source().to_string()) {
                let task = scheduler.describe(&task);
                let line = format!(
                    "sapwood: {task}, has kept {count} other tasks waiting for seconds: {why}\n"
                );
                sys::write_stderr(line.as_bytes());
            }
        }
    }
}

impl Scheduler {
    /// The task that worker number `index` is running.
    pub(super) fn task_on(&self, index: usize) -> Option<Arc<Task>> {
        let running = self.remote(index).member.running();
        self.tasks()
            .into_iter()
            .find(|task| task.id().as_u64() == running)
    }
}
