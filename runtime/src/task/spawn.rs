//! Making a task, and starting it on either backend.

use super::green::Runnable;
use super::registry::Admission;
use super::state::Mark;
use super::{Kind, Task, current};
use crate::runtime::stats::Counter;
use crate::runtime::{Shared, Tether};
use crate::scheduler::{Scheduler, Worker};
use crate::stack::{self, Stack, overflow};
use crate::thread::ThreadId;
use crate::vm::Membership;
use crate::{Backend, Deadline};
use crossbeam_utils::atomic::AtomicCell;
use std::io;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// A task's closure and the place for its result.
pub(crate) trait Job: Send + Sync {
    /// Calls the closure and keeps its result or its panic.
    fn run(&self);

    /// Drops the closure and keeps `message` as if it had panicked.
    fn fail(&self, message: String);
}

/// What `thread::Builder` collects.
#[derive(Debug, Default)]
pub(crate) struct Options {
    pub(crate) name: Option<String>,
    pub(crate) stack_size: Option<usize>,
    /// `None` follows the runtime.
    pub(crate) migrates: Option<bool>,
    pub(crate) slot: AtomicPtr<()>,
    pub(crate) root: AtomicPtr<()>,
    pub(crate) deadline: Option<Deadline>,
    pub(crate) cancelled: bool,
}

/// Spawns `job` on `runtime`. If this fails the job has not run, and never will.
///
/// Not inlined: the run queues and std's threads use thread-locals.
#[inline(never)]
pub(crate) fn spawn(
    runtime: &Arc<Shared>,
    options: Options,
    site: &'static Location<'static>,
    job: Arc<dyn Job>,
) -> io::Result<Arc<Task>> {
    runtime.check_not_inherited()?;
    let config = &runtime.config;
    let stack_size = options
        .stack_size
        .map_or(Ok(config.stack_size), stack::size_for)?;
    let kind = match config.backend {
        Backend::Threads => Kind::Thread,
        _ if config.may_migrate && options.migrates.unwrap_or(config.migrates) => Kind::Migrating,
        _ => Kind::Pinned,
    };
    if runtime.out_of_stacks.load(Relaxed) {
        // A green task finds out too late to tell its spawner, so ask on its behalf.
        runtime.stacks.give(runtime.stacks.take(stack_size)?);
        runtime.out_of_stacks.store(false, Relaxed);
    }

    current::with_worker(|worker| {
        let worker = worker.filter(|worker| worker.serves(runtime));
        let id = worker.map_or_else(ThreadId::unique, Worker::next_id);
        let mut task = Task::new(id, options.name, site);
        task.kind = kind;
        task.hooked = config.hooks.is_some();
        task.tether = Some(worker.map_or_else(|| Tether::new(runtime), Worker::tether));
        task.stack_size = stack_size as u32;
        task.deadline = AtomicCell::new(options.deadline.unwrap_or(Deadline::NEVER));
        (task.slot, task.root) = (options.slot, options.root);
        *task.job.get_mut() = Some(job);
        let task = Arc::new(task);

        let shard = worker.map_or(runtime.scheduler.len(), Worker::index);
        let admission = runtime
            .registry
            .admit(&task, shard, || runtime.owns_caller());
        if admission == Admission::Refused {
            return Err(io::Error::other(
                "cannot spawn a task: the runtime has been shut down",
            ));
        }
        if options.cancelled || admission == Admission::Closing {
            task.state.set(Mark::Cancelled);
        }
        // Before the task can run, so that it finds itself counted.
        match worker {
            Some(worker) => worker.count(Counter::Spawns),
            None => runtime.count(Counter::Spawns),
        }
        match (kind, worker) {
            (Kind::Thread, _) => {
                start_thread(runtime, &task).inspect_err(|_| runtime.task_ended(&task, false))?
            }
            (_, Some(worker)) => worker.spawn(Runnable::spawned(task.clone())),
            (_, None) => Scheduler::submit(&runtime.scheduler, Runnable::spawned(task.clone())),
        }
        Ok(task)
    })
}

/// The thread runs the task on one of the runtime's stacks, so that its size, guard, bounds and
/// overflow report are the same as on the green backend.
#[cold]
fn start_thread(runtime: &Arc<Shared>, task: &Arc<Task>) -> io::Result<()> {
    /// The thread's own stack holds only its thread-locals and their destructors.
    const OWN_STACK: usize = 256 << 10;

    let stack = runtime.stacks.take(task.stack_size as usize)?;
    let signal_stack = runtime.stacks.take(overflow::SIGNAL_STACK)?;
    let name = task
        .name
        .as_deref()
        .unwrap_or("sapwood-task")
        .replace('\0', "");
    let (runtime, task) = (runtime.clone(), task.clone());
    let builder = std::thread::Builder::new().name(name).stack_size(OWN_STACK);
    crate::runtime::start_thread(builder, move || {
        run_thread(&runtime, &task, [stack, signal_stack])
    })
}

fn run_thread(runtime: &Arc<Shared>, task: &Arc<Task>, mut stacks: [Stack; 2]) {
    let _membership = Membership::join(runtime, Some(task.id));
    let [stack, signal_stack] = &mut stacks;
    task.frames.set_stack(stack);
    overflow::with_signal_stack(signal_stack, || {
        current::run_as(task, || corosensei::on_stack(stack, || task.run()));
    });
    stacks
        .into_iter()
        .for_each(|stack| runtime.return_stack(stack));
    task.finish();
}
