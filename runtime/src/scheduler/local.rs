//! A worker that the host's own thread runs, with the same loop as any other.
//!
//! Returning to the host is going to sleep. The worker leaves the world and takes the steps of
//! [`sleep`](super::sleep), so whoever gives it a task notifies its poller. That makes the poller's
//! descriptor readable, and the host sleeps on that in the worker's place.

use super::lifecycle::EXIT_LIMIT;
use super::phase::Phase;
use super::{Config, Context, Scheduler, Worker};
use crate::Deadline;
use crate::reactor::{Driver, OpenPoller};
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
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::thread::current;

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
        Ok(local)
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub(crate) fn scheduler(&self) -> &Scheduler {
        &self.worker.scheduler
    }

    pub(crate) fn check_can_run(&self) -> io::Result<()> {
        self.scheduler().check_not_inherited()?;
        check_thread_is_free()?;
        // A parked task may have borrowed a thread-local that is gone.
        let is_abandoned = self.scheduler().has_ended() && !self.tasks_left().is_empty();
        if is_abandoned || ALIVE.try_with(|_| ()).is_err() {
            return Err(refusal("the thread is ending"));
        }
        Ok(())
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
        let (panics, worker) = (SetAside::take(), self.worker.enter());
        let pause = scopeguard::guard((), |()| self.pause());
        Ok((panics, worker, context, exceptions, pause))
    }

    fn pause(&self) {
        let (scheduler, remote) = (self.scheduler(), &self.worker.remote);
        scheduler.sleep.search_began();
        scheduler.sleep.search_failed(0);
        remote.asleep.prepare_to_sleep();
        if self.has_work() {
            remote.driver.notify();
        }
    }

    fn has_work(&self) -> bool {
        !self.worker.remote.queues.is_empty() || !self.scheduler().injector.is_empty()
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
        self.worker.serve(|_| !is_done());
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
            while let Some(task) = worker.pop() {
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

    /// Runs tasks until none is left or `deadline` passes. False if they cannot run here.
    pub(crate) fn run_to_end(&self, deadline: Deadline) -> bool {
        while !self.scheduler().has_ended() {
            if self.turn(deadline).is_err() {
                return false;
            } else if deadline.has_passed() || self.scheduler().has_ended() {
                break;
            }
            self.worker.remote.driver.lock().sleep(deadline);
        }
        true
    }

    /// Those that need this worker.
    pub(crate) fn tasks_left(&self) -> Vec<Arc<Task>> {
        let mut tasks = self.scheduler().tasks();
        tasks.retain(|task| !task.is_done() && task.affinity.kind() != Kind::Thread);
        tasks
    }

    /// Ends the runtime, and returns the tasks that never run again.
    pub(crate) fn abandon(&self) -> Vec<Arc<Task>> {
        let (scheduler, left) = (self.scheduler(), self.tasks_left());
        left.iter().for_each(|it| abandoned::add(it.clone().into()));
        scheduler.end();
        self.worker.remote.driver.retire();
        scheduler.wait_for_end(EXIT_LIMIT.into());
        left
    }
}

impl AsFd for LocalWorker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl Scheduler {
    /// Counts another thread that borrows from a local task, until that drops the result.
    pub(crate) fn lend(&self) -> Option<impl Drop + Send + use<>> {
        let loans = self.common.host.map(|_| self.loans.clone())?;
        loans.fetch_add(1, Relaxed);
        Some(scopeguard::guard((), move |()| {
            _ = loans.fetch_sub(1, Release)
        }))
    }

    /// Whether this is a local runtime, and the caller is on its thread.
    ///
    /// Never inlined: it reads thread-locals.
    #[inline(never)]
    pub(crate) fn is_hosted_here(&self) -> bool {
        let is_caller = |host| self.with_own_worker(|own| own.is_some()) || current().id() == host;
        self.common.host.is_some_and(is_caller)
    }
}

fn check_thread_is_free() -> io::Result<()> {
    with_task(|task| {
        if task.scheduler().is_some() || Carrier::with_current(|carrier| carrier.is_some()) {
            Err(refusal("the caller is a task"))
        } else if world::with_member(|_| ()).is_some() || task.vm.holds_thread() {
            let why = "the thread is attached to a runtime, or has stopped one";
            Err(refusal(why))
        } else {
            Ok(())
        }
    })
}

fn refusal(why: &str) -> io::Error {
    io::Error::other(format!("a local runtime cannot run here: {why}"))
}
