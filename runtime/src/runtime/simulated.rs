//! The thread of a simulation, and the caller that waits for it.
//!
//! A run gets a new thread, so that no thread-local carries anything over from another.
#![allow(unsafe_code)]

use super::RuntimeBuilder;
use super::env::Env;
use crate::os_thread::start_thread;
use crate::scheduler::{Context, Scheduler, simulated::SimulatedWorker};
use crate::simulation::{Faults, Settings};
use crate::task::interception::Setting;
use crate::{debug, sys};
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, TryLockError};
use std::time::Duration;
use std::{fmt, io, thread};

/// How long one step may take, and how long if its task is blocked in the kernel.
const STEP_SECONDS: u32 = 60;
const BLOCKED_SECONDS: u32 = 10;

pub(crate) fn thread_builder() -> thread::Builder {
    thread::Builder::new().name("sapwood-sim".into())
}

/// Waits for a simulation's thread to drop the sender. The error is the report of a task that keeps
/// that thread, and so counts no steps.
pub(crate) fn wait_for(
    ended: &Receiver<()>,
    scheduler: impl Fn() -> Option<Arc<Scheduler>>,
) -> Result<(), String> {
    let (mut step, mut seconds, mut blocked) = (None, 0, 0);
    while ended.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
        // Output that is not being read, as by a pager, holds it up for a good reason.
        let can_print = [1, 2]
            .iter()
            .all(|&fd| sys::is_ready(fd, false).unwrap_or(true));
        let Some((task, now)) = scheduler()
            .and_then(|own| own.running_task())
            .filter(|_| can_print)
        else {
            continue;
        };
        if step.replace(now) != Some(now) {
            (seconds, blocked) = (0, 0);
        }
        seconds += 1;
        blocked = if task.blocks_worker() { blocked + 1 } else { 0 };
        let cause = match (seconds, blocked) {
            (_, BLOCKED_SECONDS..) => {
                "It waits outside Sapwood, perhaps for a lock of std's that a suspended task holds."
            }
            (STEP_SECONDS.., _) => {
                "A loop that waits for another task must yield or reach a safepoint."
            }
            _ => continue,
        };
        let report = format!("one step has taken {seconds} s of real time, in {task}. {cause}");
        scheduler().inspect(|own| own.fail_simulation(report.clone()));
        return Err(report);
    }
    Ok(())
}

impl Env {
    fn simulation(&self, seed: u64) -> io::Result<Settings> {
        let defaults = Settings::default();
        let steps = self.number("SIM_STEPS", 1..=usize::MAX)?;
        let allowed = "all, none, or some of splits, delays and resets with commas between";
        let faults = self.read("SIM_FAULTS", allowed, |list| {
            let mut faults = Faults::default();
            for name in list.split([',', ' ']).filter(|name| !name.is_empty()) {
                match name {
                    "splits" => faults.splits = true,
                    "delays" => faults.delays = true,
                    "resets" => faults.resets = true,
                    "all" | "1" => {
                        (faults.splits, faults.delays, faults.resets) = (true, true, true)
                    }
                    "none" | "0" => {}
                    _ => return None,
                }
            }
            Some(faults)
        })?;
        Ok(Settings {
            seed,
            max_steps: steps.map_or(defaults.max_steps, |steps| steps as u64),
            faults: faults.unwrap_or_default(),
            ..defaults
        })
    }
}

impl RuntimeBuilder {
    /// Makes the calling thread, which is new, the worker of a simulation.
    pub(crate) fn build_simulated(self, settings: Settings) -> io::Result<SimulatedWorker> {
        if !sys::interpose::IS_SUPPORTED {
            let why = "a simulation needs Linux";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        let (mut config, mut common) = self.on_one_thread().resolve(None)?;
        common.interception = Setting::default();
        (config.is_simulated, config.may_migrate) = (true, false);
        SimulatedWorker::start(config, common, settings)
            .inspect(|worker| debug::register(worker.context().scheduler()))
    }
}

type Call<'a> = Box<dyn FnOnce(&SimulatedWorker) + Send + 'a>;

/// The thread of a [`Runtime`](super::Runtime) that `SAPWOOD_SIM_SEED` has made a simulation. It runs
/// tasks only during a [`call`](SimulationThread::call), and ends when this is dropped.
pub(crate) struct SimulationThread {
    calls: Mutex<Sender<Call<'static>>>,
    scheduler: AssertUnwindSafe<Arc<Scheduler>>,
}

impl SimulationThread {
    pub(super) fn start(
        builder: RuntimeBuilder,
        env: &Env,
        seed: u64,
    ) -> io::Result<(SimulationThread, Arc<Context>)> {
        let settings = env.simulation(seed)?;
        let ((calls, incoming), (started, outcome)) = (mpsc::channel::<Call>(), mpsc::channel());
        start_thread(thread_builder(), move || {
            match builder.build_simulated(settings) {
                Ok(worker) => {
                    let _ = started.send(Ok(worker.context().clone()));
                    incoming.iter().for_each(|call| call(&worker));
                }
                Err(error) => _ = started.send(Err(error)),
            }
        })?;
        let context = outcome.recv().map_err(io::Error::other)??;
        let scheduler = AssertUnwindSafe(context.scheduler().clone());
        Ok((
            SimulationThread {
                calls: Mutex::new(calls),
                scheduler,
            },
            context,
        ))
    }

    pub(super) fn shut_down(&self, limit: Duration) -> bool {
        // The real time between the caller's two readings of the clock must not show.
        let limit = Duration::from_millis(limit.as_millis().try_into().unwrap_or(u64::MAX));
        self.call(|worker| worker.shut_down(limit))
    }

    /// Calls `f` on the thread, and passes on its result or its panic.
    ///
    /// # Panics
    ///
    /// If another thread's call has not ended. No seed could repeat the order of the two.
    pub(crate) fn call<T: Send>(&self, f: impl FnOnce(&SimulatedWorker) -> T + Send) -> T {
        let calls = match self.calls.try_lock() {
            Ok(calls) => calls,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                panic!("a simulated runtime cannot be run by two threads at once")
            }
        };
        let mut outcome = None;
        let (running, ended) = mpsc::channel::<()>();
        let call: Call<'_> = Box::new(|worker| {
            let _running = running;
            outcome = Some(panic::catch_unwind(AssertUnwindSafe(|| f(worker))));
        });
        // SAFETY: the types differ only in a lifetime. Either the call comes back unsent and is dropped
        // here, or the wait lasts until it has dropped `running`, after its last use of what it borrows.
        // If the wait gives up, the process ends.
        drop(calls.send(unsafe { std::mem::transmute::<Call<'_>, Call<'static>>(call) }));
        if let Err(report) = wait_for(&ended, || Some(self.scheduler.clone())) {
            sys::exit_at_once(&format!("the simulation failed: {report}"));
        }
        drop(calls);
        let outcome = outcome.expect("the thread takes calls until it is told to end");
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}

impl fmt::Debug for SimulationThread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimulationThread").finish_non_exhaustive()
    }
}
