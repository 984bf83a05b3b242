//! Saying so when a task keeps others from running, and no spare can help.

use crate::scheduler::{Observer, Scheduler, Sighting};
use crate::support::panics::contain_panic;
use crate::task::{Kind, Task, TaskInfo};
use crate::{Deadline, sys};
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

/// Tasks are reported as kept waiting once two looks this far apart have found them so.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// Calls `report` once for each turn that has lasted for `after`.
pub(crate) fn tell_host_of_stalls(
    after: Duration,
    report: impl Fn(&TaskInfo) + Send + 'static,
) -> Observer {
    let mut told = HashSet::new();
    Box::new(move |scheduler, seen| {
        told.retain(|&worker| seen.stuck_for(Duration::ZERO).any(|it| it == worker));
        for worker in seen.stuck_for(after).filter(|&worker| told.insert(worker)) {
            if let Some(task) = scheduler.task_on(worker) {
                contain_panic(|| report(&scheduler.describe(&task)));
            }
        }
    })
}

/// Prints a line for a task that keeps others waiting.
pub(crate) fn print_stalls() -> Observer {
    let mut printer = Printer::default();
    Box::new(move |scheduler, seen| printer.observe(scheduler, seen))
}

#[derive(Default)]
struct Printer {
    next_look: Option<Deadline>,
    /// Since when new tasks have been waiting for a thread.
    threadless_since: Option<Deadline>,
    /// The ids of the tasks that kept others waiting at the last look.
    suspects: HashSet<u64>,
    /// Where the tasks that have been printed were spawned. Each place is worth one line.
    printed: HashSet<String>,
}

impl Printer {
    fn observe(&mut self, scheduler: &Scheduler, seen: &Sighting<'_>) {
        let now = seen.now;
        self.threadless_since.take_if(|_| seen.threadless.is_none());
        if let Some(task) = &seen.threadless
            && now.since(*self.threadless_since.get_or_insert(now)) > LOOK_EVERY
            && self.printed.insert(String::new())
        {
            let why = "a new stack needs a thread for a moment, and `ulimit -u` or another limit allows none";
            let task = task.describe();
            sys::write_stderr(
                format!("sapwood: {task}, has waited for seconds: {why}\n").as_bytes(),
            );
        }
        // A stopped world keeps tasks waiting on purpose.
        if !scheduler.gate.is_stopping() && self.next_look <= Some(now) {
            let stuck: Vec<_> = seen.stuck_for(LOOK_EVERY / 2).collect();
            let suspects = std::mem::take(&mut self.suspects);
            if !stuck.is_empty() {
                self.next_look = Some(now.plus(LOOK_EVERY));
                self.look(scheduler, &stuck, seen.is_full, &suspects);
            }
        }
    }

    fn look(
        &mut self,
        scheduler: &Scheduler,
        stuck: &[usize],
        is_full: bool,
        suspects: &HashSet<u64>,
    ) {
        let is_ready = |task: &Arc<Task>| {
            let waits = task.is_done() || task.state.load().is_parked();
            task.affinity.kind() != Kind::Thread && !waits && !scheduler.is_running(task)
        };
        let ready = scheduler.tasks().into_iter().filter(is_ready);
        let (pinned, free): (Vec<_>, Vec<_>) = ready.partition(|task| task.affinity.is_bound());
        for &worker in stuck {
            let behind = pinned
                .iter()
                .filter(|task| task.affinity.home() == worker)
                .count();
            let (count, why) = if behind > 0 {
                (behind, "they are pinned to that worker".into())
            } else if is_full && !free.is_empty() && worker == stuck[0] {
                let (spares, limit) = (scheduler.spare_workers(), scheduler.config().max_spares);
                let why = format!("no worker is free, with {spares} spares of at most {limit}");
                (free.len(), why)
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
