//! A simulation's answers to the program's calls of the C library.

use crate::Deadline;
use crate::simulation::{self, Simulation};
use crate::sys::SimulatedCalls;
use crate::task::current::with_task;
use crate::wait::Wait;
use std::time::Duration;

pub(super) static CALLS: SimulatedCalls = SimulatedCalls {
    monotonic_time: || with(|own| Duration::from_nanos(own.clock.look())),
    wall_time: || {
        with(|own| {
            own.clock.look();
            own.settings.start_time + own.clock.elapsed()
        })
    },
    sleep,
    random_byte: || with(|own| own.entropy.borrow_mut().u8(..)),
    refused: |what| {
        let task = with_task(|task| task.describe());
        let why = format!("{what} cannot be simulated, and one was asked for by {task}");
        with(|own| own.fail(why));
    },
};

fn with<R: Default>(f: impl FnOnce(&Simulation) -> R) -> R {
    simulation::with(f).unwrap_or_default()
}

/// A sleep holds a worker, but not the others. So here, where one stands for all, it parks the task.
fn sleep(time: Duration) {
    if with_task(|task| task.is_preemptible()) && !std::thread::panicking() {
        // Timing out is the only way for this wait to end.
        let _ = Wait::plain(&"sleep", Deadline::after(time)).until(|| false);
    } else {
        with(|own| own.clock.advance(time));
    }
}
