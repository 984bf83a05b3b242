//! Nothing may pass into or out of a simulation, since no seed could repeat it.

use super::Scheduler;
use crate::task::{Task, TaskInfo};
use std::io;
use std::sync::atomic::Ordering::Relaxed;

impl Scheduler {
    pub(crate) fn is_simulated(&self) -> bool {
        cfg!(feature = "sim") && self.config.is_simulated
    }

    /// A spawn must not cross the edge of a simulation, in either direction.
    pub(super) fn check_same_simulation(&self) -> io::Result<()> {
        if !self.is_simulated() {
            return crate::simulation::refuse("spawn a task on another runtime");
        }
        if self.with_own_worker(|own| own.is_none()) {
            let why = "a simulated runtime takes work from outside only through `Runtime::run`";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        Ok(())
    }

    /// The calling thread, which is no worker, has woken one of this scheduler's tasks.
    pub(super) fn note_outside_wake(&self, task: &Task) {
        if self.is_simulated() {
            let (thread, task) = (std::thread::current(), task.describe());
            let name = thread.name().unwrap_or("unnamed");
            self.fail_simulation(format!("an outside thread, {name:?}, has woken {task}"));
        }
    }

    /// The task that the first worker is running, and that worker's count of switches.
    pub(crate) fn running_task(&self) -> Option<(TaskInfo, u64)> {
        let switches = self.remote(0).switches.load(Relaxed);
        Some((self.describe(&*self.task_on(0)?), switches))
    }

    /// Stops a simulation once its running task gives way. Any thread may call it.
    pub(crate) fn fail_simulation(&self, why: String) {
        self.failure.lock().get_or_insert(why);
    }
}
