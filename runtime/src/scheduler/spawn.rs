//! Giving a scheduler a new task.

use super::{Backend, Context, Scheduler};
use crate::stack;
use crate::support::per_thread::PerThread;
use crate::task::green::Runnable;
use crate::task::registry::Admission;
use crate::task::state::Mark;
use crate::task::{Counter, Home, Kind, Options, Schedule, Settings, Task, Unstarted};
use crate::world::Membership;
use std::io;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Context {
    /// Makes a task for this context's scheduler. Uses up `options`.
    pub(crate) fn new_task(
        &self,
        options: &mut Options,
        site: &'static Location<'static>,
    ) -> io::Result<Unstarted> {
        let scheduler = self.scheduler();
        scheduler.check_not_inherited()?;
        scheduler.check_same_simulation()?;
        let config = &scheduler.config;
        let asked_size = options.stack_size.map(stack::size_for).transpose()?;
        let stack_size = asked_size.unwrap_or(config.stack_size);
        let by_default = config.migrates && options.home.is_none();
        let migrates = config.may_migrate && options.migrates.unwrap_or(by_default);
        let kind = match config.backend {
            Backend::Threads => Kind::Thread,
            Backend::Green if options.has_own_thread => Kind::Thread,
            Backend::Green if migrates => Kind::Migrating,
            Backend::Green => Kind::Pinned,
        };
        if kind != Kind::Thread && stack_size > scheduler.proven_stack.load(Relaxed) {
            // A green task gets its stack at its first run, too late to tell its spawner.
            scheduler.stacks.check_for_task(stack_size)?;
            scheduler.proven_stack.fetch_max(stack_size, Relaxed);
        }
        let settings = Settings {
            kind,
            has_hooks: scheduler.common.has_hooks_for(kind)
                && !(scheduler.is_simulated() && options.stands_for_thread),
            interception: scheduler.common.interception,
            stack_size,
        };
        Ok(Unstarted::new(options, site, settings, &self.for_tasks))
    }
}

impl Scheduler {
    /// Lists a new task and lets it run. If this fails, the task has not run and never will.
    ///
    /// Never inlined: the run queues use thread-locals.
    #[inline(never)]
    pub(crate) fn start_task(
        self: &Arc<Self>,
        task: &Arc<Task>,
        home: Option<&Home>,
    ) -> io::Result<()> {
        self.with_own_worker(|worker| {
            let outside = self.config.threads();
            let shard = worker.map_or(outside, |own| own.index.min(outside));
            let is_own_work = || !self.has_ended() && (task.is_scoped() || self.employs_caller());
            match self.common.registry.admit(task, shard, is_own_work) {
                Admission::Open => {}
                Admission::Closing => _ = task.state.set(Mark::Cancelled),
                Admission::Refused => {
                    let why = "cannot spawn a task: the runtime has been shut down";
                    return Err(io::Error::other(why));
                }
            }
            // Before the task can run, so that it finds itself counted.
            match worker {
                Some(worker) => worker.count(Counter::Spawns),
                None => self.count(Counter::Spawns),
            }
            if task.affinity.kind() == Kind::Thread {
                let started = self.start_on_thread(task);
                return started.inspect_err(|_| _ = self.task_ended(task, false));
            }
            let is_sent = self.place(task, home, worker);
            let runnable = Runnable::spawned(task);
            match worker {
                _ if is_sent => self.remote(task.affinity.home()).send(runnable),
                Some(worker) => worker.spawn(runnable),
                None => self.inject(runnable),
            }
            Ok(())
        })
    }

    /// Whether the caller is one of this scheduler's tasks, or a job that works for one.
    fn employs_caller(self: &Arc<Self>) -> bool {
        let is_ours = |context: &Arc<Context>| Arc::ptr_eq(context.scheduler(), self);
        Context::with_current(|context| context.is_some_and(is_ours)) && !Membership::is_attached()
    }
}
