//! The configurations in which every behaviour must hold.

#![allow(unsafe_code)]

use sapwood::{Backend, Runtime, RuntimeBuilder};

/// A way to set a runtime up. Only `Threads` names a backend, so `SAPWOOD_GREEN=0` moves the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Config {
    /// The default mode on one worker, where a wait that holds its thread hangs.
    OneWorker,
    /// The default mode on four workers.
    SeveralWorkers,
    /// Tasks that share thread-locals, pinned on four workers.
    Shared,
    /// Tasks that share thread-locals, migrating among four workers.
    Migrating,
    /// One OS thread a task.
    Threads,
    /// A simulation with this seed, which splits and delays transfers.
    Simulated(u64),
}

impl Config {
    /// A builder for this configuration, with stacks large enough for unoptimised code.
    pub fn builder(self) -> RuntimeBuilder {
        let builder = Runtime::builder().stack_size(1 << 20);
        match self {
            Config::OneWorker | Config::Simulated(_) => builder.workers(1),
            Config::SeveralWorkers => builder.workers(4),
            // SAFETY: a test that needs a thread-local to itself asks whether it has that.
            Config::Shared => unsafe { builder.workers(4).share_thread_locals() },
            // SAFETY: no test keeps a thread-local, or anything borrowed from one, across a wait.
            Config::Migrating => unsafe { builder.workers(4).migrate_started_tasks() },
            Config::Threads => builder.backend(Backend::Threads),
        }
    }

    /// A new runtime in this configuration.
    pub fn runtime(self) -> Runtime {
        self.builder().build().unwrap()
    }

    /// Runs `test` as a task of a new runtime.
    pub fn run(self, test: impl FnOnce() + Send + 'static) {
        match self {
            #[cfg(feature = "sim")]
            Config::Simulated(seed) => {
                let simulation = sapwood::sim::Builder::new().splits(true).delays(true);
                // The shortest limit that a test expects a transfer to meet is several times this.
                let simulation = simulation.max_delay(std::time::Duration::from_millis(10));
                simulation.runtime(move || self.builder()).run(seed, test);
            }
            _ => self.runtime().run(test),
        }
    }
}
