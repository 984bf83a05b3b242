//! The check that ends a process in which nothing can ever run again.
//!
//! Any thread may hold a sender or a task's handle, so the check is of the whole process. All of
//! these must hold at one moment:
//!
//! 1. Every thread that the kernel counts, but the checker, is [dormant](crate::os_thread::dormant).
//!    A thread that Sapwood does not know, or that runs a job, is not.
//! 2. Every task of every runtime is parked with no deadline.
//! 3. Nobody waits for a descriptor, and no timer is set but those that tasks have left from
//!    earlier waits.
//!
//! The threads are looked at before and after the rest. If each is asleep in the kernel both times,
//! and has used no CPU time in between, then nothing has changed meanwhile and no wake is on its way.

use super::{Dump, runtimes};
use crate::Deadline;
use crate::os_thread::dormant::{self, Sleeper};
use crate::os_thread::start_thread;
use crate::reactor::{self, Driver};
use crate::scheduler::Scheduler;
use crate::support::process_local::ProcessLocal;
use crate::sys;
use crate::task::Task;
use std::collections::HashSet;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(200);
/// How long the tasks have to give their traces.
const DUMP_LIMIT: Duration = Duration::from_secs(5);

/// Tells the checker of a new runtime that wants it.
static CHECKER: ProcessLocal<mpsc::Sender<()>> = ProcessLocal::new();

/// Starts the process's checker, unless it has one.
pub(crate) fn start_deadlock_check() -> io::Result<()> {
    dormant::IS_WANTED.store(true, Relaxed);
    let start = || {
        let (sender, calls) = mpsc::channel();
        let builder = std::thread::Builder::new().name("sapwood-check".into());
        start_thread(builder, move || calls.iter().for_each(|()| watch())).map(|()| sender)
    };
    CHECKER.get_or_try_init(start).map(drop)
}

#[inline(never)]
pub(super) fn wake_check() {
    if let Ok(checker) = CHECKER.get_or_try_init(|| Err(())) {
        let _ = checker.send(());
    }
}

/// Checks for as long as some runtime wants that.
fn watch() {
    loop {
        std::thread::sleep(INTERVAL);
        if !runtimes::running()
            .iter()
            .any(|it| it.config().reports_deadlock)
        {
            return;
        }
        if let Some(stuck) = find_deadlock() {
            report(stuck);
        }
    }
}

/// What was waiting.
struct Stuck {
    runtimes: Vec<Arc<Scheduler>>,
    tasks: Vec<Arc<Task>>,
}

fn find_deadlock() -> Option<Stuck> {
    let threads = dormant::all_dormant()?;
    // This usually settles it, without asking the kernel about each thread.
    stuck_tasks()?;

    let before = cpu_times_if_asleep(&threads)?;
    // Before the scan too, or an unknown thread could arrange a wake during it and then end.
    let are_all = || Some(sys::thread_count()? == threads.len() + 1);
    are_all()?.then_some(())?;
    let mut stuck = stuck_tasks()?;
    if !are_all()? || cpu_times_if_asleep(&threads)? != before {
        return None;
    }
    // A later round sees what the idle threads of the pools do as they end.
    if threads.iter().filter(|thread| thread.dismiss()).count() > 0 {
        return None;
    }
    let waiting = threads
        .iter()
        .filter_map(|thread| thread.task.get().cloned());
    let waiting = waiting.filter_map(|task| task.downcast::<Task>().ok());
    stuck
        .tasks
        .extend(waiting.filter(|task| task.waits_for_ever()));
    Some(stuck)
}

fn cpu_times_if_asleep(threads: &[Arc<Sleeper>]) -> Option<Vec<Duration>> {
    let time_if_asleep = |thread: &Arc<Sleeper>| {
        let time = thread.probe.cpu_time()?;
        let is_asleep = thread.is_dormant() && thread.probe.is_asleep()?;
        (is_asleep && thread.probe.cpu_time()? == time).then_some(time)
    };
    threads.iter().map(time_if_asleep).collect()
}

/// The tasks of all runtimes, unless one can run, or a descriptor or the clock could wake somebody.
fn stuck_tasks() -> Option<Stuck> {
    if reactor::has_waiters() {
        return None;
    }
    let runtimes = runtimes::running();
    let mut tasks: Vec<_> = runtimes.iter().flat_map(|it| it.tasks()).collect();
    tasks.retain(|task| !task.is_done());
    if !tasks.iter().all(|task| task.waits_for_ever()) {
        return None;
    }
    let own: HashSet<_> = tasks.iter().map(|task| Arc::as_ptr(task).cast()).collect();
    let drivers = runtimes.iter().flat_map(|runtime| runtime.drivers());
    let are_stale = |driver: &Driver| driver.timers().all(|waker| own.contains(&waker.data()));
    let no_timer = drivers.chain(Driver::shared_if_started()).all(are_stale);
    no_timer.then_some(Stuck { runtimes, tasks })
}

fn report(Stuck { runtimes, tasks }: Stuck) {
    // The last runtime that wanted the check may have ended since this round began.
    let Some(runtime) = runtimes.iter().find(|it| it.config().reports_deadlock) else {
        return;
    };
    sys::write_stderr(b"\nsapwood: deadlock: every task is waiting, and nothing can wake one\n");
    let dump = Dump::of(runtime, tasks, Deadline::after(DUMP_LIMIT)).to_string();
    // Not through std, whose lock a waiting task may hold.
    dump.split_inclusive('\n')
        .for_each(|line| sys::write_stderr(line.as_bytes()));
    std::process::abort();
}
