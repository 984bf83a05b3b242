//! Starting a scheduler's threads, and ending them.
//!
//! A started stack is never unwound or freed, and may borrow its worker's thread-locals. So the
//! workers exit only when the last task has ended, whether or not anybody is still waiting.

use super::awake::Awake;
use super::phase::Phase;
use super::{Config, Context, Remote, Scheduler, Worker, monitor};
use crate::Deadline;
use crate::os_thread::{STACK_SIZE, start_service, start_thread};
use crate::reactor::{Driver, OpenPoller};
use crate::stack::{EndedThread, Pool};
use crate::support::per_thread;
use crate::support::process_local::ForkCount;
use crate::sys;
use crate::task::{Common, Task, current, overflow};
use crate::wait::{self, Wait};
use parking_lot::Mutex;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::thread::Builder;
use std::time::Duration;

/// How long to wait for threads that have nothing left to do but exit.
pub(super) const EXIT_LIMIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Shutdown {
    begun: AtomicBool,
    /// No task is left, so the threads must exit.
    ended: AtomicBool,
    /// Workers and monitors that have not exited.
    threads: AtomicUsize,
    /// Workers that have ended on a stack of ours, which is free once they have been joined.
    to_join: Mutex<Vec<EndedThread>>,
    /// Wakes the caller of `shut_down`.
    waiter: Mutex<Option<Waker>>,
}

/// A thread that shutdown waits for, until this is dropped.
struct CountedThread(Arc<Scheduler>);

impl CountedThread {
    fn run(&self, main: impl FnOnce(&Arc<Scheduler>)) {
        let _entered = per_thread::enter(Some(Context::new(&self.0)));
        main(&self.0);
    }
}

impl Drop for CountedThread {
    fn drop(&mut self) {
        self.0.shutdown.threads.fetch_sub(1, Release);
        self.0.monitor.wake();
        self.0.wake_shutdown();
    }
}

impl Scheduler {
    /// Makes a scheduler with a worker for each of `drivers`, and starts no thread.
    pub(super) fn new(config: Config, common: Common, drivers: Vec<Arc<Driver>>) -> Arc<Scheduler> {
        let count = drivers.len();
        let workers = drivers.into_iter().map(|driver| Remote::new(driver).into());
        let spares = (0..config.max_spares).map(|_| OnceLock::new());
        Arc::new(Scheduler {
            common,
            workers: workers.chain(spares).collect(),
            injector: Default::default(),
            sleep: Default::default(),
            awake: Awake::new(count + config.max_spares),
            monitor: Default::default(),
            stacks: Pool::new(config.guard_size, config.glibc, count + 1).into(),
            proven_stack: AtomicUsize::new(0),
            waiting_for_thread: Default::default(),
            gate: Arc::default(),
            shutdown: Shutdown::default(),
            forks: ForkCount::now(),
            loans: Arc::default(),
            failure: Mutex::default(),
            extension: Default::default(),
            config,
        })
    }

    pub(crate) fn start(config: Config, common: Common) -> io::Result<Arc<Scheduler>> {
        let count = config.threads();
        let drivers = Driver::for_workers(count).map_err(|error| {
            let why = format!("cannot make pollers for {count} workers: {error}");
            io::Error::new(error.kind(), why)
        })?;
        let (drivers, pollers): (Vec<_>, Vec<_>) = drivers.into_iter().unzip();
        let scheduler = Scheduler::new(config, common, drivers);
        scheduler.start_monitor()?;
        let start = |(index, poller)| scheduler.start_worker(index, poller);
        let started = pollers.into_iter().enumerate().try_for_each(start);
        started.inspect_err(|_| _ = scheduler.shut_down(EXIT_LIMIT.into()))?;
        Ok(scheduler)
    }

    pub(super) fn start_monitor(self: &Arc<Self>) -> io::Result<()> {
        let thread = self.count_thread();
        start_service("sapwood-monitor", move || thread.run(monitor::main))
    }

    /// Starts a thread for worker number `index`, which has none. It keeps `poller` open.
    pub(super) fn start_worker(
        self: &Arc<Self>,
        index: usize,
        poller: Option<OpenPoller>,
    ) -> io::Result<()> {
        let (thread, life) = (self.count_thread(), &self.remote(index).life);
        let mut signal_stack = self.stacks.take(overflow::SIGNAL_STACK)?;
        // If a task forks, its descriptor is the child's only one, and glibc reuses the stacks that
        // it made for the others. But the kernel goes on writing to the worker's descriptor there.
        let room = self.config.glibc.map(|it| it.room_above(STACK_SIZE));
        let stack = room.map(|room| self.stacks.take(STACK_SIZE + room));
        let stack = stack.transpose()?;
        let main = move |scheduler: &Arc<Scheduler>| {
            Worker::main(scheduler, index, &mut signal_stack);
            scheduler.return_stack(signal_stack);
            if index < scheduler.config.workers {
                scheduler.remote(index).driver.retire();
            }
            drop(poller);
        };
        let name = format!("sapwood-{index}");
        life.advance(Phase::Off, Phase::Active);
        self.monitor.wake();
        let started = match stack {
            None => start_thread(Builder::new().name(name), move || thread.run(main)),
            Some(stack) => stack.start_thread(&name, move |ended| {
                sys::without_loader_lock(|| thread.run(main));
                thread.0.shutdown.to_join.lock().push(ended);
            }),
        };
        started.inspect_err(|_| _ = life.advance(Phase::Active, Phase::Off))
    }

    fn count_thread(self: &Arc<Self>) -> CountedThread {
        self.shutdown.threads.fetch_add(1, Relaxed);
        CountedThread(self.clone())
    }

    /// For the monitor.
    pub(super) fn join_ended_threads(&self) {
        let ended = std::mem::take(&mut *self.shutdown.to_join.lock());
        let stacks = ended.into_iter().filter_map(EndedThread::join);
        stacks.for_each(|stack| self.stacks.give(stack));
    }

    pub(super) fn is_last_thread(&self) -> bool {
        self.shutdown.threads.load(Acquire) == 1
    }

    /// Cancels every task but the caller, and waits until `deadline` for them and then the threads
    /// to end. Returns false, having done nothing, if it was called before or in a forked child.
    pub(crate) fn shut_down(&self, deadline: Deadline) -> bool {
        let began = self.begin_shutdown();
        if began {
            self.wait_for_end(deadline);
        }
        began
    }

    pub(crate) fn begin_shutdown(&self) -> bool {
        if self.is_inherited() || self.shutdown.begun.swap(true, Relaxed) {
            return false;
        }
        if self.common.registry.close() == 0 {
            self.end();
        }
        let mut others = self.tasks();
        current::with_task(|caller| others.retain(|task| !Arc::ptr_eq(task, caller)));
        Task::cancel_all(others);
        true
    }

    pub(super) fn wait_for_end(&self, deadline: Deadline) {
        *self.shutdown.waiter.lock() = Some(wait::waker());
        let from_inside = current::with_task(|caller| self.owns(caller));
        let is_over = || match self.has_ended() {
            true => self.shutdown.threads.load(Acquire) == 0,
            false => from_inside && self.common.registry.remaining() == 1,
        };
        // Running out of time is no error here: the caller can see what is left.
        let _ = Wait::plain(&"a runtime to shut down", deadline).until(is_over);
        self.shutdown.waiter.lock().take();
    }

    pub(super) fn wake_shutdown(&self) {
        let waiter = self.shutdown.waiter.lock().clone();
        waiter.into_iter().for_each(Waker::wake);
    }

    /// Tells the workers and the monitor to exit.
    pub(super) fn end(&self) {
        self.shutdown.ended.store(true, Relaxed);
        // A spare that is not listed yet finds `ended` set before it first sleeps.
        std::sync::atomic::fence(SeqCst);
        self.remotes().for_each(|worker| worker.wake());
        self.monitor.wake();
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.shutdown.ended.load(Relaxed)
    }
}
