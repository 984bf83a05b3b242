//! The local runtimes of the calling thread, and what becomes of them as it ends.
//!
//! Their tasks use that thread's thread-locals, and may have lent one to another thread, as with
//! `blocking_scoped`. So before the first thread-local is destroyed, the thread ends the runtimes that
//! it still has, and waits for the *loans*.

use super::LocalWorker;
use crate::Deadline;
use crate::scheduler::{Context, Scheduler};
use crate::support::defer::defer;
use crate::support::per_thread::PerThread;
use crate::support::process_local::ForkCount;
use crate::sys;
use crate::task::lock_wait::ShortId;
use crate::task::{Carrier, TaskInfo};
use crate::wait::Wait;
use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::time::Duration;

/// A runtime, the number of its loans, which may outlast it, and the process that it belongs to.
type Hosted = (Weak<LocalWorker>, Arc<AtomicUsize>, ForkCount);

thread_local! {
    static HOSTED: RefCell<Vec<Hosted>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn add(worker: &Rc<LocalWorker>) {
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
            worker.shut_down_unasked();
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

impl LocalWorker {
    /// The host is about to go its own way, and its thread may end. Where the thread cannot wait for
    /// the loans then, this waits now.
    pub(crate) fn keep_loans_safe(&self) {
        let loans = &self.scheduler().loans;
        if loans.load(Acquire) != 0 && !self.scheduler().is_inherited() && !is_guarded() {
            wait_for(loans);
        }
    }
}

fn is_guarded() -> bool {
    HOSTED.try_with(|_| ()).is_ok() && sys::before_thread_locals_end(thread_is_ending)
}

impl Scheduler {
    /// For another thread that borrows from a task, to drop once it has done with that.
    pub(in crate::scheduler) fn lend(&self) -> Option<impl Drop + Send + use<>> {
        let loans = self.common.host.map(|_| self.loans.clone())?;
        loans.fetch_add(1, Relaxed);
        Some(defer(move || _ = loans.fetch_sub(1, Release)))
    }
}

/// [`Scheduler::lend`] for the calling task.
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
