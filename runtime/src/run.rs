//! [`Runtime::run`], which is where a program enters a simulation.

use crate::{Runtime, thread};

impl Runtime {
    /// Runs `f` as a task, waits for it and returns what it returns. Other tasks keep running.
    ///
    /// # Panics
    ///
    /// If `f` does, or if the task cannot be started. With `SAPWOOD_SIM_SEED` set, a simulation that
    /// fails in any other way prints its report and ends the process.
    #[track_caller]
    pub fn run<F: FnOnce() -> T + Send, T: Send>(&self, f: F) -> T {
        #[cfg(feature = "sim")]
        if let Some(thread) = &self.simulation {
            return crate::sim::run_on(thread, self.handle(), f);
        }
        thread::run_on(self.handle(), f)
    }
}
