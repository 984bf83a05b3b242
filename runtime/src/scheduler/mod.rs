//! Who runs a ready task: the workers of a runtime, or on the thread backend an OS thread for each.
//!
//! | File | Covers |
//! |---|---|
//! | [`spawn`], [`threads`] | Starting a task on either backend |
//! | [`placement`], [`new_tasks`] | Which worker a new task gets, and how it is queued and started |
//! | [`worker`], [`turn`], [`queues`], [`queue`] | A worker's loop, one turn of it, and the order in which it takes tasks |
//! | [`remote`], [`phase`] | How other threads reach a worker, and whether it has a thread |
//! | [`idle`], [`sleep`], [`awake`] | Stealing and sleeping |
//! | [`monitor`], [`health`] | Workers that are stuck in one task |
//! | [`spares`] | Workers that stand in for those |
//! | [`local`] | A worker that the host's own thread runs |
//! | [`simulated`] | A worker whose choices a seed makes |
//! | [`lifecycle`], [`context`] | The scheduler's start and end, and which one a thread works for |
//!
//! # Scaling
//!
//! What would limit scaling is writes to cache lines that other workers also use. These are counted from the code,
//! with every worker busy, and leave out the allocator, the kernel and the program's own data.
//!
//! | Path | Lines of the whole runtime | Lines shared with one other worker |
//! |---|---|---|
//! | Yield; park and wake on one worker; a read that parks; a timed wait | 0 | 0 |
//! | Wake of a task that is pinned to another worker | 0 | 3: the task's state, the queue's lock, its slot |
//! | A message to a lone waiting receiver, besides the wake | 0 | 1: the channel's lock |
//! | Spawn and end of a task that can move | 0, and the stack pool's lock once in 16 stacks when the cache runs dry or over | 0, or 2 if stolen: the queue, the registry shard |
//! | Start of a pinned task | 0 | Up to 4: two workers' loads, the chosen one's queue and its slot |
//! | A readiness event | 1: the descriptor table's slot, shared with three neighbours | 0 |
//! | Going idle and finding work | 1, written twice: the count of searchers | 0 |
//! | Spawn or wake from a plain thread | 3 to 5: counters, the injector's lock and slot; for a spawn, ids and a registry shard | 0 |

mod awake;
mod config;
mod context;
mod health;
mod idle;
mod lifecycle;
mod local;
mod monitor;
mod new_tasks;
mod phase;
mod placement;
mod queue;
mod queues;
mod remote;
#[cfg(feature = "sim")]
pub(crate) mod simulated;
mod simulation_edge;
mod sleep;
mod spares;
mod spawn;
mod threads;
mod turn;
mod worker;

pub use config::Backend;
pub(crate) use config::Config;
pub(crate) use context::Context;
pub(crate) use local::LocalWorker;
pub(crate) use monitor::{Observer, Sighting};

use crate::reactor::Driver;
use crate::stack::{Pool, Stack};
use crate::support::fault;
use crate::support::per_thread::PerThread;
use crate::support::process_local::ForkCount;
use crate::task::green::Runnable;
use crate::task::{Common, Counter, Route, Schedule, Task, TaskInfo};
use crate::world::Gate;
use crossbeam_utils::CachePadded;
use queue::Queue;
use remote::Remote;
use std::any::Any;
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use worker::Worker;

/// What a runtime's threads, tasks and handles share.
pub(crate) struct Scheduler {
    config: Config,
    common: Common,
    /// Those that were asked for, and then the spares, which are made in order as they are needed.
    workers: Box<[OnceLock<Arc<Remote>>]>,
    /// Tasks from outside the workers, for whichever comes first.
    injector: Queue,
    sleep: CachePadded<sleep::Sleep>,
    awake: awake::Awake,
    monitor: monitor::MonitorWaker,
    pub(crate) stacks: Arc<Pool>,
    /// The largest stack that has been had since a task last got none. A spawn that wants more checks.
    proven_stack: AtomicUsize,
    /// New tasks for whose descriptors no thread could be started.
    waiting_for_thread: Queue,
    pub(crate) gate: Arc<Gate>,
    shutdown: lifecycle::Shutdown,
    forks: ForkCount,
    /// In a local runtime, the threads that may be using its host's thread-locals.
    pub(crate) loans: Arc<AtomicUsize>,
    /// In a simulation, the report of a failure that another thread has caused or seen.
    failure: parking_lot::Mutex<Option<String>>,
    extension: OnceLock<Box<dyn Any + Send + Sync>>,
}

/// What the layers above use.
impl Scheduler {
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// The state that a higher layer keeps for each runtime. There is room for one type.
    pub(crate) fn extension<T: Any + Default + Send + Sync>(&self) -> &T {
        let state = self.extension.get_or_init(|| Box::new(T::default()));
        state.downcast_ref().expect("a scheduler has one extension")
    }

    /// Every task that has not ended, and those whose result has a root.
    pub(crate) fn tasks(&self) -> Vec<Arc<Task>> {
        self.common.registry.tasks()
    }

    pub(crate) fn is_running(&self, task: &Task) -> bool {
        let home = self.workers.get(task.affinity.home());
        let home = home.and_then(OnceLock::get);
        home.is_some_and(|home| home.member.running() == task.id().as_u64())
    }

    /// The task that worker number `index` is running.
    pub(crate) fn task_on(&self, index: usize) -> Option<Arc<Task>> {
        let id = self.remote(index).member.running();
        self.tasks().into_iter().find(|it| it.id().as_u64() == id)
    }

    /// What a report says about one of this scheduler's tasks.
    pub(crate) fn describe(&self, task: &Task) -> TaskInfo {
        let (info, home) = (task.describe(), task.affinity.home());
        if !self.is_running(task) {
            return info;
        }
        info.holding(home, health::is_blocked(self.remote(home)))
    }

    pub(crate) fn drivers(&self) -> impl Iterator<Item = &Driver> {
        self.remotes().map(|remote| &*remote.driver)
    }

    pub(crate) fn live_tasks(&self) -> usize {
        self.common.registry.live()
    }

    /// Counts an event from any thread.
    pub(crate) fn count(&self, counter: Counter) {
        self.common.counters.add(counter);
    }

    pub(crate) fn total(&self, counter: Counter) -> u64 {
        let on_workers = self.remotes().map(|worker| worker.counters.get(counter));
        self.common.counters.get(counter) + on_workers.sum::<u64>()
    }

    pub(crate) fn return_stack(&self, stack: Stack) {
        self.stacks.give(stack);
        self.monitor.wake();
    }

    /// Whether it was made by the parent of this process, and so has no threads here.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.forks.is_inherited()
    }

    #[inline]
    pub(crate) fn check_not_inherited(&self) -> io::Result<()> {
        if self.is_inherited() {
            let why =
                "this runtime's threads did not survive fork: build a new runtime in the child";
            return Err(io::Error::other(why));
        }
        Ok(())
    }
}

/// Handing tasks to the workers.
impl Scheduler {
    /// Worker number `index`, which may be a spare.
    #[inline]
    fn remote(&self, index: usize) -> &Arc<Remote> {
        self.workers[index]
            .get()
            .expect("a worker's number stays valid")
    }

    /// The workers and then the spares, in order of their numbers.
    fn remotes(&self) -> impl Iterator<Item = &Arc<Remote>> {
        self.workers.iter().map_while(OnceLock::get)
    }

    fn owns(&self, task: &Task) -> bool {
        task.scheduler()
            .is_some_and(|own| std::ptr::addr_eq(own, self))
    }

    /// Calls `f` with the calling thread's worker, if that is one of ours. `f` must not park.
    #[inline]
    fn with_own_worker<R>(&self, f: impl FnOnce(Option<&Worker>) -> R) -> R {
        let is_ours = |worker: &&Worker| std::ptr::eq(&*worker.scheduler, self);
        Worker::with_current(|worker| f(worker.map(Arc::as_ref).filter(is_ours)))
    }

    /// Queues a task for its home if it is bound, and otherwise for whichever worker comes first.
    #[cold]
    fn inject(&self, task: Runnable) {
        if task.is_bound() {
            return self.remote(task.task().affinity.home()).send(task);
        }
        self.injector.push(task);
        self.announce_work();
        // A nap puts off thefts, whose tasks have an owner to run them. This one has none.
        let awake = self.awake_workers().map(|worker| self.remote(worker));
        let mut alert = awake.filter(|it| it.life.phase() == phase::Phase::Active);
        alert.find(|it| it.asleep.is_set()).inspect(|it| it.wake());
    }

    /// Makes sure that somebody will look at the stealable queues.
    #[inline]
    fn announce_work(&self) {
        fault::edge();
        if let Some(worker) = self.sleep.work_queued() {
            self.remote(worker).driver.notify();
        }
    }

    /// The lengths of the queues that any worker may take from.
    fn stealable_tasks(&self) -> impl Iterator<Item = usize> {
        let of_worker = |worker| self.remote(worker).queues.stealable_tasks();
        std::iter::once(self.injector.len()).chain(self.awake_workers().map(of_worker))
    }

    fn has_stealable_work(&self) -> bool {
        self.stealable_tasks().any(|count| count > 0)
    }
}

impl Schedule for Scheduler {
    /// Never inlined: the queues use thread-locals.
    #[inline(never)]
    fn schedule(&self, task: Runnable, route: Route) {
        self.with_own_worker(|worker| match worker {
            Some(worker) => worker.schedule(task, route),
            None if self.is_inherited() => {}
            None => {
                self.note_outside_wake(task.task());
                self.count(Counter::RemoteWakes);
                self.inject(task);
            }
        });
    }

    fn task_ended(&self, task: &Arc<Task>, stays_listed: bool) -> Arc<Task> {
        let (reference, remaining) = self.common.registry.end(task, stays_listed);
        match remaining {
            Some(0) => self.end(),
            // The one that is left may be the caller of `shut_down`.
            Some(1) => self.wake_shutdown(),
            _ => {}
        }
        reference
    }

    fn wake_monitor(&self) {
        self.monitor.wake();
    }

    fn common(&self) -> &Common {
        &self.common
    }
}
