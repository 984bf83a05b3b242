//! Starting a scheduler's threads, and ending them.
//!
//! A started stack is never unwound or freed, and may borrow its worker's thread-locals. So the
//! workers exit only when the last task has ended, whether or not anybody is still waiting.

use super::awake::Awake;
use super::queues::Queues;
use super::remote::Remote;
use super::spares::Spares;
use super::{Config, Context, Scheduler, Worker, monitor};
use crate::Deadline;
use crate::reactor::Driver;
use crate::stack::{EndedThread, Pool};
use crate::support::os_thread::start_thread;
use crate::support::per_thread;
use crate::support::process_local::ForkCount;
use crate::task::{Common, Task, current, overflow};
use crate::wait::{self, Wait};
use parking_lot::Mutex;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::task::Waker;
use std::time::Duration;

/// How long a start that has failed waits for the threads that did start.
const FAILED_START_LIMIT: Duration = Duration::from_millis(100);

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
    pub(super) fn new(
        config: Config,
        common: Common,
        drivers: Vec<Arc<Driver>>,
    ) -> (Arc<Scheduler>, Vec<Queues>) {
        let count = drivers.len();
        let queues: Vec<_> = drivers.iter().map(|_| Queues::new()).collect();
        let remote = |(queues, driver)| Arc::new(Remote::new(queues, driver));
        let workers: Vec<_> = queues.iter().zip(drivers).map(remote).collect();
        // Asking takes several system calls, and one worker has no use for the answer.
        let cores = (count + config.max_spares > 1).then(std::thread::available_parallelism);
        let cores = cores.and_then(Result::ok).map_or(usize::MAX, usize::from);
        let scheduler = Arc::new(Scheduler {
            common,
            workers: workers.into(),
            injector: Default::default(),
            sleep: Default::default(),
            awake: Awake::new(count + config.max_spares),
            spares: Spares::new(config.max_spares),
            cores,
            outside_spawns: AtomicUsize::new(0),
            monitor: Default::default(),
            stacks: Pool::new(config.guard_size, config.glibc, count + 1),
            loans: Arc::default(),
            out_of_stacks: AtomicBool::new(false),
            gate: Arc::default(),
            shutdown: Shutdown::default(),
            forks: ForkCount::now(),
            failure: Mutex::default(),
            extension: Default::default(),
            config,
        });
        (scheduler, queues)
    }

    pub(crate) fn start(config: Config, common: Common) -> io::Result<Arc<Scheduler>> {
        let count = config.threads();
        let drivers = Driver::for_workers(count).map_err(|error| {
            let why = format!("cannot make pollers for {count} workers: {error}");
            io::Error::new(error.kind(), why)
        })?;
        let (drivers, pollers): (Vec<_>, Vec<_>) = drivers.into_iter().unzip();
        let (scheduler, queues) = Scheduler::new(config, common, drivers);
        scheduler.start_monitor()?;
        let start = |(index, (queues, poller))| {
            let mut signal_stack = scheduler.stacks.take(overflow::SIGNAL_STACK)?;
            scheduler.start_worker(format!("sapwood-{index}"), move |scheduler| {
                let _open = poller;
                let driver = scheduler.remote(index).driver();
                let worker = Worker::new(scheduler, index, queues, driver.timers().clone());
                worker.on_own_thread(&mut signal_stack, || worker.serve(|| true));
                driver.retire();
            })
        };
        let started = queues
            .into_iter()
            .zip(pollers)
            .enumerate()
            .try_for_each(start);
        started.inspect_err(|_| _ = scheduler.shut_down(FAILED_START_LIMIT.into()))?;
        Ok(scheduler)
    }

    pub(super) fn start_monitor(self: &Arc<Self>) -> io::Result<()> {
        let builder = std::thread::Builder::new().name("sapwood-monitor".into());
        let thread = self.count_thread();
        start_thread(builder, move || thread.run(monitor::main))
    }

    pub(super) fn start_worker(
        self: &Arc<Self>,
        name: String,
        main: impl FnOnce(&Arc<Scheduler>) + Send + 'static,
    ) -> io::Result<()> {
        /// What std gives a thread.
        const STACK_SIZE: usize = 2 << 20;
        let thread = self.count_thread();
        let Some(glibc) = self.config.glibc else {
            return start_thread(std::thread::Builder::new().name(name), move || {
                thread.run(main)
            });
        };
        // If a task forks, its descriptor is the child's only one, and glibc reuses the stacks that
        // it made for the others. But the kernel goes on writing to the worker's descriptor there.
        let stack = self
            .stacks
            .take(STACK_SIZE + glibc.room_above(STACK_SIZE))?;
        stack.start_thread(&name, move |ended| {
            thread.run(main);
            thread.0.shutdown.to_join.lock().push(ended);
        })
    }

    fn count_thread(self: &Arc<Self>) -> CountedThread {
        self.shutdown.threads.fetch_add(1, Relaxed);
        CountedThread(self.clone())
    }

    /// For the monitor.
    pub(super) fn join_ended_threads(&self) {
        let ended = std::mem::take(&mut *self.shutdown.to_join.lock());
        ended
            .into_iter()
            .filter_map(EndedThread::join)
            .for_each(|stack| self.stacks.give(stack));
    }

    /// For the monitor, once the scheduler has ended.
    pub(super) fn outlive_other_threads(&self) {
        self.monitor
            .sleep_until(|| self.shutdown.threads.load(Acquire) == 1);
        self.join_ended_threads();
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

    pub(super) fn begin_shutdown(&self) -> bool {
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

    pub(super) fn task_ended_in_shutdown(&self, remaining: usize) {
        match remaining {
            0 => self.end(),
            // The one that is left may be the caller of `shut_down`.
            1 => self.wake_shutdown(),
            _ => {}
        }
    }

    fn wake_shutdown(&self) {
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
