//! The local runtimes of the calling thread, and what becomes of them as it ends.
//!
//! Their tasks use that thread's thread-locals, and may have lent one to another thread, as with
//! `blocking_scoped`. So before the first thread-local is destroyed, the thread ends the runtimes that
//! it still has, and waits for the *loans*.

use crate::Deadline;
use crate::scheduler::{Context, LocalWorker};
use crate::support::per_thread::PerThread;
use crate::support::process_local::ForkCount;
use crate::sys;
use crate::task::lock_wait::ShortId;
use crate::task::{Carrier, Task, TaskInfo};
use crate::wait::Wait;
use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::time::Duration;

/// A runtime that is dropped runs its tasks for at least this long.
const LEAST_RUN: Duration = Duration::from_millis(100);
/// It runs them for this long if they can go on by themselves.
const USUAL_RUN: Duration = Duration::from_secs(1);
/// It also outlasts each sleep that ends within this.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// A runtime, the number of its loans, which may outlast it, and the process that it belongs to.
type Hosted = (Weak<LocalWorker>, Arc<AtomicUsize>, ForkCount);

thread_local! {
    static HOSTED: RefCell<Vec<Hosted>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn add(worker: &Rc<LocalWorker>) {
    let _ = HOSTED.try_with(|hosted| {
        let mut hosted = hosted.borrow_mut();
        hosted.retain(|(worker, loans, _)| worker.strong_count() + loans.load(Acquire) > 0);
        hosted.push((
            Rc::downgrade(worker),
            worker.scheduler().loans.clone(),
            ForkCount::now(),
        ));
    });
    sys::before_thread_locals_end(thread_is_ending);
}

/// Never inlined, since the caller may be a task that shares its thread-locals and migrates.
#[inline(never)]
fn all() -> Vec<Hosted> {
    let mut all = HOSTED
        .try_with(|hosted| hosted.borrow().clone())
        .unwrap_or_default();
    all.retain(|(.., forks)| !forks.is_inherited());
    all
}

fn thread_is_ending() {
    // A task has called `exit`, and no other can run.
    if Carrier::current_worker().is_some() {
        return;
    }
    for (worker, loans, _) in all() {
        // The main thread is in `exit`, which gives back what the tasks hold, and should not wait.
        if let Some(worker) = worker.upgrade().filter(|_| !sys::is_main_thread()) {
            shut_down_unasked(&worker);
        }
        wait_for(&loans);
    }
}

fn wait_for(loans: &AtomicUsize) {
    while loans.load(Acquire) != 0 {
        // This way an attached thread holds up no collector, which the borrower may be.
        let _ = Wait::plain(&"a loan", Deadline::after(Duration::from_millis(1))).until(|| false);
    }
}

/// Cancels every task and runs them until `deadline`. Those that are left never run again. It does
/// nothing a second time, or in a forked child.
pub(crate) fn shut_down(worker: &LocalWorker, deadline: Deadline) {
    if worker.scheduler().begin_shutdown() {
        worker.run_to_end(deadline);
        worker.abandon();
        keep_loans_safe(worker);
    }
}

/// [`shut_down`] for a host that has named no limit and reads no report.
pub(crate) fn shut_down_unasked(worker: &LocalWorker) {
    if !worker.scheduler().begin_shutdown() {
        return;
    }
    let (mut limit, most) = (Deadline::after(USUAL_RUN), Deadline::after(LONGEST_SLEEP));
    let mut is_running = worker.run_to_end(Deadline::after(LEAST_RUN));
    for task in worker.tasks_left() {
        if let Some(end) = task.parked_until().filter(|&end| end < most) {
            limit = limit.max(end.plus(LEAST_RUN));
        }
    }
    let can_go_on = |task: &Arc<Task>| {
        task.parked_until().is_none_or(|end| end < limit) || task.waits_for_job()
    };
    while is_running && !limit.has_passed() && worker.tasks_left().iter().any(can_go_on) {
        is_running = worker.run_to_end(limit.min(Deadline::after(LEAST_RUN)));
    }
    let left = worker.abandon();
    keep_loans_safe(worker);
    if let Some(first) = left.first().map(|task| task.describe()) {
        let what = "a local runtime has ended, and these never run again";
        let line = format!("sapwood: {what}: {} tasks, such as {first}\n", left.len());
        sys::write_stderr(line.as_bytes());
    }
}

/// The host is about to go its own way, and its thread may end. Where the thread cannot wait for
/// the loans then, this waits now.
pub(crate) fn keep_loans_safe(worker: &LocalWorker) {
    let scheduler = worker.scheduler();
    if scheduler.loans.load(Acquire) != 0 && !scheduler.is_inherited() && !is_guarded() {
        wait_for(&scheduler.loans);
    }
}

fn is_guarded() -> bool {
    HOSTED.try_with(|_| ()).is_ok() && sys::before_thread_locals_end(thread_is_ending)
}

/// Counts another thread that borrows from the calling task, until that drops the result.
pub(crate) fn lend() -> Option<impl Drop + Send> {
    Context::with_current(|context| context?.scheduler().lend())
}

/// Whether another thread may be using a thread-local of the calling one, which is a host.
pub(crate) fn has_loans() -> bool {
    all().iter().any(|(_, loans, _)| loans.load(Acquire) != 0)
}

/// If `id` is a task that only the calling thread can run, and that thread is not running tasks.
pub(crate) fn find_suspended_task(id: ShortId) -> Option<TaskInfo> {
    if Carrier::current_worker().is_some() {
        return None;
    }
    let workers = all()
        .into_iter()
        .filter_map(|(worker, ..)| worker.upgrade());
    let mut tasks = workers.flat_map(|worker| worker.tasks_left());
    Some(tasks.find(|task| id == task.id().into())?.describe())
}
