//! Making a task, and running it from its start to its end.

use super::cache::TaskMemory;
use super::group::Groups;
use super::info::{LastWait, Origin, Words};
use super::interception::{Interception, Setting};
use super::state::{Mark, State};
use super::vm::{Hook, VmState};
use super::{Carrier, Group, Kind, SchedulerRef, Task, ThreadId, current};
use super::{affinity::Affinity, budget::Budget, limits::Limits};
use crate::clock::Deadline;
use crate::simulation::{self, Simulation};
use crate::stack::{Stack, sanitizer};
use crate::support::panics::contain_panic;
use crate::support::per_thread::PerThread;
use crate::symbols::call_site::CallSite;
use std::io;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;

/// Where a task is asked to run.
pub(crate) enum Home {
    Worker(usize),
    Beside(super::Thread),
}

/// What `thread::Builder` collects.
#[derive(Default)]
pub(crate) struct Options {
    pub(crate) words: Option<Box<Words>>,
    pub(crate) stack_size: Option<usize>,
    /// `None` follows the runtime.
    pub(crate) migrates: Option<bool>,
    pub(crate) home: Option<Home>,
    pub(crate) has_own_thread: bool,
    pub(crate) slot: AtomicPtr<()>,
    pub(crate) root: AtomicPtr<()>,
    pub(crate) deadline: Option<Deadline>,
    pub(crate) group: Option<Arc<Group>>,
    /// In a simulation, the task takes the place of a plain thread, for which no hook runs.
    pub(crate) stands_for_thread: bool,
    pub(crate) call_site: Option<CallSite>,
}

impl Options {
    pub(crate) fn name(&self) -> Option<&str> {
        self.words.as_ref()?.name.as_deref()
    }
}

/// What a task gets from its scheduler.
pub(crate) struct Settings {
    pub(crate) kind: Kind,
    pub(crate) has_hooks: bool,
    pub(crate) interception: Setting,
    pub(crate) stack_size: usize,
}

impl Task {
    /// One expression, inlined, so that the task is built where it will live. Uses up `options`.
    #[inline(always)]
    fn new(
        id: ThreadId,
        options: &mut Options,
        site: &'static Location<'static>,
        settings: Settings,
        scheduler: Option<Arc<SchedulerRef>>,
    ) -> Task {
        Task {
            state: State::new(),
            budget: Budget::new(),
            affinity: Affinity::new(settings.kind),
            call_site: options.call_site,
            stack_size: settings.stack_size as u32,
            scheduler,
            id,
            limits: Limits::new(options.deadline.unwrap_or(Deadline::NEVER)),
            last_wait: LastWait::none(),
            vm: VmState::new(
                settings.has_hooks,
                *options.slot.get_mut(),
                *options.root.get_mut(),
            ),
            frames: Default::default(),
            coroutine: Default::default(),
            parker: Default::default(),
            join: Default::default(),
            payload: super::payload::Payload::none(),
            groups: Groups::new(options.group.take()),
            locals: Default::default(),
            registration: Default::default(),
            interception: Interception::new(settings.interception),
            origin: Origin {
                words: options.words.take(),
                location: site,
            },
        }
    }

    /// The whole of a task, on its own stack. Never unwinds.
    #[inline]
    pub(super) fn run(&self) {
        simulation::with(Simulation::seed_thread_locals);
        self.call_hook(Hook::Start);
        self.call_closure(None);
        self.locals.drop_all();
        self.call_hook(Hook::Exit);
        if self.affinity.holds_kernel_mutex() {
            crate::sys::abandon_kernel_mutexes();
        }
        if self.vm.has_hooks() {
            // The exit hook may have made task-locals. No hook follows it, so their destructors
            // must not suspend the task.
            let _held = self.vm.hold_thread();
            self.locals.drop_all();
            self.announce_stack(None);
            if self.affinity.kind() != Kind::Thread {
                sanitizer::task_ended();
            }
        }
        self.carry_flag(false);
    }

    /// Runs a task of the thread backend on the calling thread: on `stack`, or else on the thread's
    /// own, whose guard has `guard` bytes.
    ///
    /// Never inlined: a dump knows by this name where the task's frames end.
    #[inline(never)]
    pub(crate) fn run_on_thread(self: &Arc<Self>, stack: Option<&mut Stack>, guard: usize) {
        current::run_as(self, || match stack {
            Some(stack) => {
                self.frames.set_stack(stack);
                stack.run(|| self.run());
            }
            None => {
                self.frames.set_bounds(self.frames.bounds(), guard);
                self.run();
            }
        });
    }

    /// Ends a task that could not be given a stack. Its joiner gets the error as a panic message.
    #[cold]
    pub(crate) fn fail(self: &Arc<Self>, error: &io::Error) {
        let message = format!("{} could not start: {error}", self.label());
        contain_panic(|| eprintln!("sapwood: {message}"));
        self.call_closure(Some(message));
        self.finish();
    }
}

/// The task of a thread that Sapwood did not start.
pub(super) fn plain_thread(name: Option<&str>) -> Task {
    let mut options = Options {
        words: name.map(|name| {
            Box::new(Words {
                name: Some(name.into()),
                site: None,
            })
        }),
        ..Options::default()
    };
    let settings = Settings {
        kind: Kind::Thread,
        has_hooks: false,
        interception: Setting::default(),
        stack_size: 0,
    };
    Task::new(
        ThreadId::unique(),
        &mut options,
        Location::caller(),
        settings,
        None,
    )
}

/// A task that nobody else knows of yet.
pub(crate) struct Unstarted(pub(super) Arc<Task>);

impl Unstarted {
    /// Uses up `options`.
    #[inline]
    pub(crate) fn new(
        options: &mut Options,
        site: &'static Location<'static>,
        settings: Settings,
        scheduler: &Arc<SchedulerRef>,
    ) -> Unstarted {
        let (id, remains) = Carrier::with_current(|carrier| match carrier {
            Some(own) if own.scheduler == scheduler.address() => (own.next_id(), own.cache.take()),
            _ => (ThreadId::unique(), None),
        });
        let (memory, scheduler) =
            remains.unwrap_or_else(|| (TaskMemory::new(), Some(scheduler.clone())));
        let task = memory.fill(Task::new(id, options, site, settings, scheduler));
        if task.groups.member_of().is_some_and(Group::is_cancelled) {
            task.state.set(Mark::Cancelled);
        }
        Unstarted(task)
    }
}
