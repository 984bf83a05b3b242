//! Running a closure as a simulation's main task, and saying why a run has failed.
#![allow(unsafe_code)]

use crate::runtime::simulated::SimulationThread;
use crate::scheduler::Context;
use crate::scheduler::simulated::{SimulatedWorker, Stop};
use crate::support::per_thread::PerThread;
use crate::{Deadline, Handle, sys, thread};
use std::any::Any;
use std::fmt::Write;
use std::panic::{self, AssertUnwindSafe, Location};
use std::sync::Arc;
use std::time::Duration;

/// The most tasks that the report of an endless run lists.
const LISTED: usize = 50;

pub(super) enum Failure {
    /// The closure's own panic.
    Panic(Box<dyn Any + Send>),
    Report(String),
}

/// [`Runtime::run`](crate::Runtime::run) for a runtime that the environment has made a simulation.
///
/// `f` may borrow, and if the run fails it is left halfway with what it has borrowed. Not even a
/// destructor may see that, so the process ends in place of a panic.
#[track_caller]
pub(crate) fn run_on<T: Send>(
    thread: &SimulationThread,
    handle: &Handle,
    f: impl FnOnce() -> T + Send,
) -> T {
    let is_ours = |own: &Arc<Context>| Arc::ptr_eq(own.scheduler(), handle.scheduler());
    if Context::with_current(|own| own.is_some_and(is_ours)) {
        return thread::run_on(handle, f);
    }
    let refused = crate::simulation::refuse("run another runtime");
    if let Err(error) = refused.and_then(|()| handle.scheduler().check_not_inherited()) {
        panic!("{error}");
    }
    let site = Location::caller();
    let outcome = thread.call(|worker| {
        let seed = worker.simulation().settings.seed;
        // SAFETY: the process ends if the run fails, and if anything here unwinds.
        match panic::catch_unwind(AssertUnwindSafe(|| unsafe {
            run_borrowing(worker, site, f)
        })) {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(Failure::Panic(payload))) => Err(payload),
            Ok(Err(Failure::Report(report))) => sys::exit_at_once(&failed(seed, &report)),
            Err(_) => sys::exit_at_once(&failed(seed, "a panic outside any task")),
        }
    });
    outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

pub(super) fn failed(seed: u64, why: &str) -> String {
    format!("the simulation failed with seed {seed}: {why}")
}

/// Runs `f` as a task, and the other tasks with it, until it ends or the run fails.
#[cfg(feature = "sim")]
pub(super) fn run_main<T: Send + 'static>(
    worker: &SimulatedWorker,
    site: &'static Location<'static>,
    f: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    // SAFETY: nothing is borrowed.
    unsafe { run_borrowing(worker, site, f) }
}

/// Likewise for a closure that borrows.
///
/// # Safety
///
/// If this unwinds or returns a report, the task may never end. Nothing may then use or free what
/// `f` has borrowed.
unsafe fn run_borrowing<T: Send>(
    worker: &SimulatedWorker,
    site: &'static Location<'static>,
    f: impl FnOnce() -> T + Send,
) -> Result<T, Failure> {
    worker.enter(|| {
        // SAFETY: the task is joined below, or else the caller's promise applies.
        let task = unsafe { thread::Builder::new().launch_at(site, None, f) };
        let task = task.map_err(|error| Failure::Report(error.to_string()))?;
        let steps = worker.simulation().settings.max_steps;
        if let Err(stop) = worker.run_until(steps, Deadline::NEVER, || task.thread().0.is_done()) {
            let report = explain(worker, stop);
            worker.abandon();
            return Err(Failure::Report(report));
        }
        task.into_result().map_err(Failure::Panic)
    })
}

fn explain(worker: &SimulatedWorker, stop: Stop) -> String {
    let simulation = worker.simulation();
    let (steps, time) = (worker.trace().steps, simulation.clock.elapsed());
    match stop {
        Stop::Spoiled(why) => format!("{why}. No seed can replay that."),
        Stop::Idle => format!(
            "deadlock after {steps} steps and {time:?}. Every task waits with no deadline, and a \
             simulation waits for no outside thread.\n{}",
            backtraces(worker).unwrap_or_else(|| tasks(worker)),
        ),
        Stop::OutOfSteps => format!(
            "it has not ended at the limit of {} steps, after {time:?}. If it needs more, raise \
             `sim::Builder::max_steps` or SAPWOOD_SIM_STEPS.\n{}",
            simulation.settings.max_steps,
            tasks(worker),
        ),
    }
}

fn tasks(worker: &SimulatedWorker) -> String {
    let scheduler = worker.context().scheduler();
    let mut tasks = scheduler.tasks();
    tasks.sort_by_key(|task| task.id().as_u64());
    let mut list = format!("tasks: {}\n", tasks.len());
    for task in tasks.iter().take(LISTED) {
        let _ = writeln!(list, "  {}", scheduler.describe(task));
    }
    list
}

/// A dump. Each task is woken only to record its trace, so none of the program's code runs.
fn backtraces(worker: &SimulatedWorker) -> Option<String> {
    let take = || {
        (
            Handle::current().dump(Duration::from_secs(1)),
            thread::current().id(),
        )
    };
    let dumper = thread::spawn_in_place_of_thread("dump", take).ok()?;
    let steps = 100 * (1 + worker.context().scheduler().live_tasks() as u64);
    worker
        .run_until(steps, Deadline::NEVER, || dumper.is_finished())
        .ok()?;
    let (dump, dumper) = dumper.join().ok()?;
    let (mut report, mut locks) = (String::new(), Vec::new());
    for group in dump.groups() {
        for task in group.tasks().iter().filter(|task| task.id() != dumper) {
            // An address would make two reports of one seed differ.
            let mut task = task.clone();
            task.number_lock(&mut locks);
            let _ = write!(report, "\n{task}");
        }
        if let Some(backtrace) = group.backtrace() {
            let _ = write!(report, "\n{backtrace}");
        }
    }
    Some(report)
}
