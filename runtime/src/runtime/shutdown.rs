//! Ending a runtime.

use super::{Runtime, stats};
use crate::Deadline;
use crate::scheduler::Scheduler;
use crate::task::TaskInfo;
use std::fmt;
use std::time::Duration;

const DROP_LIMIT: Duration = Duration::from_millis(100);

/// What [`Runtime::shutdown`] left behind.
#[derive(Clone, Debug)]
pub struct ShutdownReport {
    unfinished: Vec<TaskInfo>,
}

impl ShutdownReport {
    pub(super) fn of(scheduler: &Scheduler) -> ShutdownReport {
        let mut unfinished = Vec::new();
        if !scheduler.is_inherited() {
            let tasks = scheduler.tasks().into_iter().filter(|task| !task.is_done());
            unfinished.extend(tasks.map(|task| scheduler.describe(&task)));
        }
        ShutdownReport { unfinished }
    }

    /// Whether every task ended in time.
    pub fn is_clean(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// The tasks that had not ended, including the caller if it is one of the runtime's own.
    pub fn unfinished(&self) -> &[TaskInfo] {
        &self.unfinished
    }
}

impl fmt::Display for ShutdownReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unfinished tasks: {}", self.unfinished.len())?;
        self.unfinished
            .iter()
            .try_for_each(|task| write!(f, "\n  {task}"))
    }
}

impl Runtime {
    /// Cancels every task, waits for them until `limit`, and reports those that are left.
    ///
    /// Outsiders can no longer spawn; the runtime's own tasks, scopes and blocking jobs can while
    /// any task is left, and the new tasks start cancelled. Tasks that are left keep running, with their stacks and the workers, which exit
    /// when the last one ends. Called from one of its own tasks, it waits for all the others.
    pub fn shutdown(self, limit: impl Into<Deadline>) -> ShutdownReport {
        self.close(limit);
        ShutdownReport::of(self.handle.scheduler())
    }

    fn close(&self, limit: impl Into<Deadline>) {
        let (start, deadline) = (Deadline::now(), limit.into());
        let scheduler = self.handle.scheduler();
        let began = match &self.simulation {
            Some(thread) if !scheduler.is_inherited() => thread.shut_down(deadline.since(start)),
            _ => scheduler.shut_down(deadline),
        };
        if began {
            stats::print_if_due(scheduler);
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.close(DROP_LIMIT);
    }
}
