//! A worker that the host's own thread runs, with the same loop as any other.
//!
//! Returning to the host is going to sleep. The worker leaves the world and takes the steps of
//! [`sleep`](super::sleep), so whoever gives it a task notifies its poller. That makes the poller's
//! descriptor readable, and the host sleeps on that in the worker's place.

pub(crate) mod hosted;

use super::lifecycle::EXIT_LIMIT;
use super::phase::Phase;
use super::{Config, Context, Scheduler, Worker};
use crate::Deadline;
use crate::reactor::{Driver, OpenPoller};
use crate::support::defer::defer;
use crate::support::per_thread::{self, PerThread};
use crate::task::current::with_task;
use crate::task::panic_count::SetAside;
use crate::task::{Carrier, Common, Kind, Task, overflow};
use crate::wait_queue::abandoned;
use crate::world::{self, Membership, MembershipGuard};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

/// A runtime that is dropped runs its tasks for at least the first of these, and while they can go on
/// by themselves for the second. It also outlasts each sleep that ends within the third.
const DROP_LIMITS: [Duration; 3] = [
    Duration::from_millis(100),
    Duration::from_secs(1),
    Duration::from_secs(10),
];

thread_local! {
    /// Destroyed before the thread-locals that were in use when the thread first ran a task.
    static ALIVE: Box<()> = Box::new(());
}

pub(crate) struct LocalWorker {
    worker: Arc<Worker>,
    context: Arc<Context>,
    poller: OpenPoller,
}

impl LocalWorker {
    pub(crate) fn start(config: Config, common: Common) -> io::Result<Rc<LocalWorker>> {
        check_thread_is_free()?;
        let (driver, poller) = Driver::for_local()?;
        let scheduler = Scheduler::new(config, common, vec![driver]);
        overflow::ensure_signal_stack(|| scheduler.stacks.take(overflow::SIGNAL_STACK))?;
        scheduler.remote(0).life.advance(Phase::Off, Phase::Active);
        let local = Rc::new(LocalWorker {
            worker: Worker::new(&scheduler, 0),
            context: Context::new(&scheduler),
            poller,
        });
        local.pause();
        scheduler.start_monitor()?;
        hosted::add(&local);
        Ok(local)
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    fn scheduler(&self) -> &Scheduler {
        self.worker.scheduler()
    }

    pub(crate) fn check_can_run(&self) -> io::Result<()> {
        self.scheduler().check_not_inherited()?;
        if self.scheduler().has_ended() && !self.tasks_left().is_empty() {
            return Err(refusal("the thread is ending"));
        }
        check_thread_is_free()?;
        // A parked task may have borrowed a thread-local that is gone.
        ALIVE
            .try_with(|_| ())
            .map_err(|_| refusal("the thread is ending"))
    }

    /// Makes the calling thread the worker, until the result is dropped.
    fn resume(&self) -> io::Result<impl Sized> {
        self.check_can_run()?;
        let scheduler = self.scheduler();
        self.worker.remote.asleep.woke();
        scheduler.sleep.woke(0);
        scheduler.sleep.search_succeeded();
        let context = per_thread::enter(Some(self.context.clone()));
        let exceptions = scheduler.common.set_exceptions_aside();
        Ok((
            SetAside::take(),
            self.worker.enter(),
            context,
            exceptions,
            defer(|| self.pause()),
        ))
    }

    fn pause(&self) {
        let (scheduler, remote) = (self.scheduler(), &self.worker.remote);
        self.worker.flush_stacks();
        scheduler.sleep.search_began();
        scheduler.sleep.search_failed(0);
        remote.asleep.prepare_to_sleep();
        if self.has_work() {
            remote.driver.notify();
        }
    }

    fn has_work(&self) -> bool {
        !self.worker.queues.is_empty(&self.worker.remote) || !self.scheduler().injector.is_empty()
    }

    /// Before running tasks, the worker enters the world and has the monitor watch it.
    fn prepare_to_run(&self) -> MembershipGuard {
        let scheduler = self.scheduler();
        scheduler.monitor.wake();
        Membership::begin(&scheduler.gate, self.worker.remote.member.clone(), None)
    }

    /// Runs tasks, and sleeps between them, until `is_done`. Only a task may make that true.
    pub(crate) fn run_until(&self, is_done: impl Fn() -> bool) -> io::Result<()> {
        let _running = self.resume()?;
        let _member = self.prepare_to_run();
        self.worker.fire_timers();
        self.worker.take_injected();
        self.worker.serve(|| !is_done());
        Ok(())
    }

    /// Runs ready tasks until there are none or `limit` passes. Never sleeps.
    pub(crate) fn turn(&self, limit: Deadline) -> io::Result<()> {
        let _running = self.resume()?;
        let worker = &self.worker;
        // Even if it watches no descriptor: this takes the notification that woke the host.
        worker.remote.driver.poll();
        worker.fire_timers();
        if self.has_work() {
            let _member = self.prepare_to_run();
            worker.take_injected();
            while let Some(task) = worker.queues.pop(&worker.remote) {
                worker.run_one(task);
                if limit.has_passed() {
                    break;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn next_deadline(&self) -> Deadline {
        if self.has_work() {
            Deadline::PAST
        } else {
            self.worker.remote.driver.timers().earliest()
        }
    }

    /// Cancels every task and runs them until `deadline`. Those that are left never run again.
    /// Returns false if it was called before, or in a forked child.
    pub(crate) fn shut_down(&self, deadline: Deadline) -> bool {
        let began = self.scheduler().begin_shutdown();
        if began {
            self.run_to_end(deadline);
            self.abandon();
        }
        began
    }

    /// [`shut_down`](LocalWorker::shut_down) for a host that has named no limit and reads no report.
    pub(crate) fn shut_down_unasked(&self) -> bool {
        let (scheduler, [least, usual, most]) = (self.scheduler(), DROP_LIMITS);
        if !scheduler.begin_shutdown() {
            return false;
        }
        let (usual, most) = (Deadline::after(usual), Deadline::after(most));
        let mut is_running = self.run_to_end(Deadline::after(least));
        let sleeps = self
            .tasks_left()
            .into_iter()
            .filter_map(|task| task.parked_until());
        let limit = sleeps
            .filter(|&end| end < most)
            .fold(usual, |limit, end| limit.max(end.plus(least)));
        let can_go_on = |task: &Arc<Task>| {
            task.parked_until().is_none_or(|end| end < limit) || task.waits_for_job()
        };
        while is_running && !limit.has_passed() && self.tasks_left().iter().any(can_go_on) {
            is_running = self.run_to_end(limit.min(Deadline::after(least)));
        }
        let left = self.abandon();
        if let Some(first) = left.first().map(|task| task.describe()) {
            let (count, what) = (
                left.len(),
                "a local runtime has ended, and these never run again",
            );
            crate::sys::write_stderr(
                format!("sapwood: {what}: {count} tasks, such as {first}\n").as_bytes(),
            );
        }
        true
    }

    /// Runs tasks until none is left or `deadline` passes. False if they cannot run here.
    fn run_to_end(&self, deadline: Deadline) -> bool {
        while !self.scheduler().has_ended() {
            if self.turn(deadline).is_err() {
                return false;
            } else if deadline.has_passed() {
                break;
            } else if !self.scheduler().has_ended() {
                self.worker.remote.driver.lock().sleep(deadline);
            }
        }
        true
    }

    /// Those that need this worker.
    fn tasks_left(&self) -> Vec<Arc<Task>> {
        let mut tasks = self.scheduler().tasks();
        tasks.retain(|task| !task.is_done() && task.affinity.kind() != Kind::Thread);
        tasks
    }

    /// Ends the runtime, and returns the tasks that never run again.
    fn abandon(&self) -> Vec<Arc<Task>> {
        let (scheduler, left) = (self.scheduler(), self.tasks_left());
        left.iter()
            .for_each(|task| abandoned::add(task.clone().into()));
        scheduler.end();
        self.worker.remote.driver.retire();
        scheduler.wait_for_end(EXIT_LIMIT.into());
        self.keep_loans_safe();
        left
    }
}

impl AsFd for LocalWorker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl Scheduler {
    /// The thread of a local runtime.
    pub(crate) fn host(&self) -> Option<std::thread::ThreadId> {
        self.common.host
    }

    /// Whether this is a local runtime, and the caller is on its thread.
    pub(crate) fn is_hosted_here(&self) -> bool {
        let is_caller = |host| self.with_own_worker(|own| own.is_some()) || is_current_thread(host);
        self.common.host.is_some_and(is_caller)
    }

    /// Whether this is a local runtime, and the caller is its host: no task runs while that waits.
    pub(crate) fn is_caller_host(&self) -> bool {
        self.is_hosted_here() && self.with_own_worker(|own| own.is_none())
    }
}

#[inline(never)]
fn is_current_thread(thread: std::thread::ThreadId) -> bool {
    std::thread::current().id() == thread
}

fn check_thread_is_free() -> io::Result<()> {
    with_task(|task| {
        if task.scheduler().is_some() || Carrier::with_current(|carrier| carrier.is_some()) {
            Err(refusal("the caller is a task"))
        } else if world::with_member(|_| ()).is_some() || task.vm.holds_thread() {
            Err(refusal(
                "the thread is attached to a runtime, or has stopped one",
            ))
        } else {
            Ok(())
        }
    })
}

fn refusal(why: &str) -> io::Error {
    io::Error::other(format!("a local runtime cannot run here: {why}"))
}
