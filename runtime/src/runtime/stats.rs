//! The scheduler's counters.

use crate::scheduler::Scheduler;
use crate::sys;
use crate::task::Counter;
use parking_lot::Mutex;
use std::fmt;
use std::sync::{Arc, Once, Weak};

/// A runtime's counters. They are read one by one, so they need not add up while tasks run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Tasks spawned.
    pub spawns: u64,
    /// Times that a task gave way to wait.
    pub parks: u64,
    /// Wakes that queued the task on the waker's own worker.
    pub local_wakes: u64,
    /// Wakes that crossed to another thread.
    pub remote_wakes: u64,
    /// Times that a worker took tasks from another's queue.
    pub steals: u64,
    /// Times that a started task resumed on another worker.
    pub migrations: u64,
    /// Times that a worker asked its poller for events.
    pub polls: u64,
    /// Safepoints at which a task gave way.
    pub preemptions: u64,
    /// Tasks that have not ended.
    pub live_tasks: u64,
    /// Stacks that are mapped and unused.
    pub pooled_stacks: u64,
    /// Spare workers that have a thread: at work, or waiting to be needed again.
    pub spare_workers: u64,
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stats {
            spawns,
            parks,
            local_wakes,
            remote_wakes,
            steals,
            migrations,
            polls,
            preemptions,
            live_tasks,
            pooled_stacks,
            spare_workers,
        } = self;
        write!(
            f,
            "spawns={spawns} parks={parks} local_wakes={local_wakes} remote_wakes={remote_wakes} \
             steals={steals} migrations={migrations} polls={polls} preemptions={preemptions} \
             live_tasks={live_tasks} pooled_stacks={pooled_stacks} spare_workers={spare_workers}"
        )
    }
}

/// The runtimes whose counters are still to be printed.
static TO_PRINT: Mutex<Vec<Weak<Scheduler>>> = Mutex::new(Vec::new());

pub(super) fn read(scheduler: &Scheduler) -> Stats {
    Stats {
        spawns: scheduler.total(Counter::Spawns),
        parks: scheduler.total(Counter::Parks),
        local_wakes: scheduler.total(Counter::LocalWakes),
        remote_wakes: scheduler.total(Counter::RemoteWakes),
        steals: scheduler.total(Counter::Steals),
        migrations: scheduler.total(Counter::Migrations),
        polls: scheduler.total(Counter::Polls),
        preemptions: scheduler.total(Counter::Preemptions),
        live_tasks: scheduler.live_tasks() as u64,
        pooled_stacks: scheduler.stacks.len() as u64,
        spare_workers: scheduler.spare_workers() as u64,
    }
}

/// Has the counters printed when the runtime or the process ends, whichever is first.
pub(super) fn print_at_end(scheduler: &Arc<Scheduler>) {
    extern "C" fn process_ends() {
        print_due(|_| true);
    }
    static AT_EXIT: Once = Once::new();
    AT_EXIT.call_once(|| sys::at_exit(process_ends));
    TO_PRINT.lock().push(Arc::downgrade(scheduler));
}

pub(super) fn print_if_due(scheduler: &Scheduler) {
    print_due(|listed| std::ptr::eq(listed.as_ptr(), scheduler));
}

fn print_due(mut due: impl FnMut(&Weak<Scheduler>) -> bool) {
    let runtimes: Vec<_> = TO_PRINT
        .lock()
        .extract_if(.., |runtime| due(runtime))
        .collect();
    for runtime in runtimes
        .iter()
        .filter_map(Weak::upgrade)
        .filter(|runtime| !runtime.is_inherited())
    {
        sys::write_stderr(format!("sapwood: {}\n", read(&runtime)).as_bytes());
    }
}
