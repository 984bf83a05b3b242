//! A runtime's settings.
// For the declarations of two settings; there is no unsafe block here.
#![allow(unsafe_code)]

use super::env::{Env, invalid};
use super::simulated::SimulationThread;
use super::{Handle, LocalRuntime, Runtime};
use crate::os_thread::explain_failed_start;
use crate::scheduler::{Backend, Config, Context, LocalWorker, Observer, Scheduler};
use crate::simulation;
use crate::support::fault::{self, Site};
use crate::task::interception::Setting;
use crate::task::registry::Registry;
use crate::task::{Common, TaskInfo, current, overflow};
use crate::world::Hooks;
use crate::{debug, stack, sys};
use parking_lot::Mutex;
use std::ops::RangeInclusive;
use std::time::Duration;
use std::{fmt, io};

const WORKERS: RangeInclusive<usize> = 1..=4096;
const SPARES: RangeInclusive<usize> = 0..=4096;
const GUARDS: RangeInclusive<usize> = 4 << 10..=64 << 20;

/// Whose thread-locals a green task uses.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ThreadLocals {
    Own,
    Shared,
    SharedAndMigrating,
}

/// Sets up a [`Runtime`]. What is not set here comes from the environment.
#[derive(Default)]
#[must_use]
pub struct RuntimeBuilder {
    backend: Option<Backend>,
    workers: Option<usize>,
    max_spares: Option<usize>,
    stack_size: Option<usize>,
    default_stack_size: Option<usize>,
    guard_size: Option<usize>,
    env_prefix: Option<String>,
    thread_locals: Option<ThreadLocals>,
    /// The default runtime serves code that has made no promise about migration.
    pub(super) is_default: bool,
    no_overflow_report: bool,
    reports_deadlock: Option<bool>,
    time_slice: Option<Duration>,
    hooks: Option<Box<dyn Hooks>>,
    on_stall: Option<Mutex<Observer>>,
    no_stall_report: bool,
    intercepts: bool,
}

impl RuntimeBuilder {
    /// Green tasks or OS threads. Otherwise `SAPWOOD_GREEN` decides.
    ///
    /// The default is green, or threads where green tasks [cannot](Handle::fallback_reason) have their
    /// own thread-locals. Asking for green there gives tasks that share their worker's, and are pinned.
    pub fn backend(self, backend: Backend) -> Self {
        Self {
            backend: Some(backend),
            ..self
        }
    }

    /// The number of worker threads, from 1 to 4,096. Otherwise `SAPWOOD_GREEN_WORKERS`; the
    /// default is one a core.
    pub fn workers(self, workers: usize) -> Self {
        Self {
            workers: Some(workers),
            ..self
        }
    }

    /// The most spare workers, from 0 to 4,096. Otherwise `SAPWOOD_GREEN_SPARES`; the default is 4,096.
    ///
    /// A spare is a thread that stands in for a worker whose task is blocked in the kernel, or for
    /// workers that all compute for long. It runs any task but one that is pinned elsewhere.
    ///
    /// A runtime that was asked for one worker runs one task at a time, so its default is 0. If it
    /// was [`workers`](RuntimeBuilder::workers) that asked, the variable is not read.
    pub fn max_spare_workers(self, spares: usize) -> Self {
        Self {
            max_spares: Some(spares),
            ..self
        }
    }

    /// A task's stack in bytes, from 16 KiB to 1 GiB. Otherwise `SAPWOOD_GREEN_STACK_KB`, or else
    /// `RUST_MIN_STACK`; the default is 2 MiB. Only the pages that a task touches take memory.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self {
            stack_size: Some(bytes),
            ..self
        }
    }

    /// Like [`stack_size`](RuntimeBuilder::stack_size), but the variables override it.
    pub fn default_stack_size(self, bytes: usize) -> Self {
        Self {
            default_stack_size: Some(bytes),
            ..self
        }
    }

    /// The guard below each stack in bytes, from 4 KiB to 64 MiB; the default is 64 KiB. It must be
    /// larger than any frame of C or JIT code that does not probe its stack.
    pub fn guard_size(self, bytes: usize) -> Self {
        Self {
            guard_size: Some(bytes),
            ..self
        }
    }

    /// Reads `{prefix}_GREEN` and its kin in place of the `SAPWOOD_` and `PITH_` variables.
    pub fn env_prefix(self, prefix: impl Into<String>) -> Self {
        Self {
            env_prefix: Some(prefix.into()),
            ..self
        }
    }

    /// Gives each task its own thread-locals, and lets it resume on any worker. That is the default
    /// unless the runtime has [hooks](RuntimeBuilder::hooks).
    ///
    /// Of this, [`share_thread_locals`](RuntimeBuilder::share_thread_locals) and
    /// [`migrate_started_tasks`](RuntimeBuilder::migrate_started_tasks), the last call counts.
    pub fn own_thread_locals(self) -> Self {
        Self {
            thread_locals: Some(ThreadLocals::Own),
            ..self
        }
    }

    /// The small mode: tasks share their worker's thread-locals, and stay on the worker that starts
    /// them. They take less memory, start and switch faster, and are green on every platform.
    ///
    /// # Safety
    ///
    /// Any Sapwood call that can wait or yield may run other tasks on the same thread. No code that
    /// ever runs on this runtime, libraries included, may rely across such a call on having a
    /// thread-local to itself, as one does that keeps a pointer to the stack there.
    pub unsafe fn share_thread_locals(self) -> Self {
        Self {
            thread_locals: Some(ThreadLocals::Shared),
            ..self
        }
    }

    /// The [small mode](RuntimeBuilder::share_thread_locals), in which every task may still resume on
    /// any worker. `SAPWOOD_GREEN_MIGRATE=0` pins them.
    ///
    /// # Safety
    ///
    /// Any Sapwood call that can wait or yield may return on another OS thread. No code that ever
    /// runs on this runtime, libraries included, may keep across such a call anything tied to a
    /// thread: a reference into a `thread_local!`, a `!Send` value shared with one, or the guard of
    /// an OS lock. Nor may one function, after inlining, use a thread-local or `errno` on both sides
    /// of such a call, since the compiler may reuse the address.
    pub unsafe fn migrate_started_tasks(self) -> Self {
        Self {
            thread_locals: Some(ThreadLocals::SharedAndMigrating),
            ..self
        }
    }

    /// Whether to install the process's handler for `SIGSEGV` and `SIGBUS` that names a task whose
    /// stack overflows. It passes other faults to the previous handler. On by default.
    pub fn report_stack_overflow(self, report: bool) -> Self {
        Self {
            no_overflow_report: !report,
            ..self
        }
    }

    /// Whether to print a [dump](Handle::dump) and abort once nothing in the process can ever run
    /// again. Otherwise `SAPWOOD_GREEN_DEADLOCK` decides; the default is off. It needs Linux.
    ///
    /// That is when every task of every runtime, and every other thread, waits in Sapwood with no
    /// deadline and for no descriptor. A thread that does anything else, if only to sleep, might yet
    /// wake one, so nothing is reported while it lives.
    pub fn report_deadlock(self, report: bool) -> Self {
        Self {
            reports_deadlock: Some(report),
            ..self
        }
    }

    /// How long a task runs before its next [safepoint](crate::vm::safepoint) yields; the default
    /// is 10 ms. The monitor may take up to 10 ms more to notice.
    pub fn time_slice(self, slice: Duration) -> Self {
        Self {
            time_slice: Some(slice),
            ..self
        }
    }

    /// Calls `hooks` as each task starts, suspends, resumes and exits.
    ///
    /// Hooks exist to swap a thread's state, so tasks then share their worker's thread-locals and are
    /// pinned, unless you ask for [`own_thread_locals`](RuntimeBuilder::own_thread_locals).
    pub fn hooks(self, hooks: impl Hooks) -> Self {
        Self {
            hooks: Some(Box::new(hooks)),
            ..self
        }
    }

    /// Calls `report`, once a stall, with a task that has kept its worker for `after`. It runs on
    /// the monitor thread and must not wait. The thread backend has no workers to stall.
    ///
    /// This replaces the line of [`report_stalls`](RuntimeBuilder::report_stalls).
    pub fn on_stall(
        self,
        after: Duration,
        report: impl Fn(&TaskInfo) + Send + Sync + 'static,
    ) -> Self {
        Self {
            on_stall: Some(Mutex::new(debug::tell_host_of_stalls(after, report))),
            ..self
        }
    }

    /// Whether to name, on standard error, a task that has kept others waiting for some seconds
    /// because they are pinned behind it or no spare can be had. On by default.
    pub fn report_stalls(self, report: bool) -> Self {
        Self {
            on_stall: None,
            no_stall_report: !report,
            ..self
        }
    }

    /// Has every task run as if inside [`intercept`](crate::intercept), for a VM whose extensions it
    /// does not control. The runtime then needs Sapwood to be linked into the program, not loaded later.
    #[cfg(feature = "intercept")]
    pub fn intercept(self, intercepts: bool) -> Self {
        Self { intercepts, ..self }
    }

    /// Starts the runtime. An error names the setting or variable at fault.
    pub fn build(self) -> io::Result<Runtime> {
        simulation::refuse("start another runtime")?;
        let env = self.env()?;
        let (simulation, context) = match env.seed()? {
            Some(_) if self.is_default && cfg!(feature = "sim") => {
                return Err(
                    env.cannot_simulate("the program's work does not start in `Runtime::run`")
                );
            }
            Some(seed) => {
                let (thread, context) = SimulationThread::start(self, &env, seed)?;
                (Some(thread), context)
            }
            None => {
                let (config, common) = self.resolve(None)?;
                (None, Context::new(&Scheduler::start(config, common)?))
            }
        };
        let handle = Handle::of_new_runtime(context);
        Ok(Runtime { handle, simulation })
    }

    /// Makes a runtime that runs its tasks on the calling thread.
    ///
    /// The backend, the workers, the spares and the thread-locals do not apply to it, and their variables
    /// are not read.
    ///
    /// # Errors
    ///
    /// As for [`build`](RuntimeBuilder::build), or if the caller is a task or an attached thread.
    pub fn build_local(mut self) -> io::Result<LocalRuntime> {
        simulation::refuse("start another runtime")?;
        let env = self.env()?;
        if env.seed()?.is_some() {
            return Err(env.cannot_simulate("a `LocalRuntime` cannot be simulated"));
        }
        self.thread_locals = Some(ThreadLocals::Shared);
        let (config, common) = self
            .on_one_thread()
            .resolve(Some(std::thread::current().id()))?;
        LocalWorker::start(config, common).map(LocalRuntime::around)
    }

    pub(super) fn on_one_thread(self) -> Self {
        self.backend(Backend::Green).workers(1).max_spare_workers(0)
    }

    fn env(&self) -> io::Result<Env> {
        Env::new(self.env_prefix.as_deref())
    }

    /// The size of a task's stack, unless the task names one.
    fn resolve_stack_size(&self, env: &Env) -> io::Result<usize> {
        if let Some(bytes) = self.stack_size {
            return checked("stack_size", bytes, stack::SIZES);
        }
        let (least, most) = stack::SIZES.into_inner();
        let default = self
            .default_stack_size
            .unwrap_or(crate::os_thread::STACK_SIZE);
        let default = checked("default_stack_size", default, stack::SIZES)?;
        // As std reads it: anything but a number is ignored.
        let stds = || {
            Some(
                std::env::var("RUST_MIN_STACK")
                    .ok()?
                    .parse::<usize>()
                    .ok()?
                    .clamp(least, most),
            )
        };
        let ours = env.number("GREEN_STACK_KB", least >> 10..=most >> 10)?;
        Ok(ours.map(|kib| kib << 10).or_else(stds).unwrap_or(default))
    }

    pub(super) fn resolve(
        self,
        host: Option<std::thread::ThreadId>,
    ) -> io::Result<(Config, Common)> {
        let env = self.env()?;
        let named = match self.backend {
            Some(backend) => Some(backend),
            None => env.switch("GREEN")?.map(|green| {
                if green {
                    Backend::Green
                } else {
                    Backend::Threads
                }
            }),
        };
        let thread_locals = self.thread_locals.unwrap_or(match self.hooks {
            Some(_) => ThreadLocals::Shared,
            None => ThreadLocals::Own,
        });
        let verdict = match thread_locals == ThreadLocals::Own && named != Some(Backend::Threads) {
            true if fault::inject(Site::SelfCheck).is_err() => Some(Err("a fault was injected")),
            true => Some(sys::Glibc::check().map_err(explain_failed_start)?),
            false => None,
        };
        let (glibc, fallback_reason) =
            (verdict.and_then(Result::ok), verdict.and_then(Result::err));
        let backend = named.unwrap_or(match fallback_reason {
            Some(_) => Backend::Threads,
            None => Backend::Green,
        });
        let asked = match self.workers {
            Some(workers) => Some(checked("workers", workers, WORKERS)?),
            None => env.number("GREEN_WORKERS", WORKERS)?,
        };
        let workers = asked.unwrap_or_else(|| {
            std::thread::available_parallelism().map_or(1, |cores| cores.get().min(*WORKERS.end()))
        });
        let default_spares = if asked == Some(1) { 0 } else { *SPARES.end() };
        let max_spares = match self.max_spares {
            Some(spares) => checked("max_spare_workers", spares, SPARES)?,
            None if self.workers == Some(1) => 0,
            None => env
                .number("GREEN_SPARES", SPARES)?
                .unwrap_or(default_spares),
        };
        let stack_size = self.resolve_stack_size(&env)?;
        let guard_size = checked(
            "guard_size",
            self.guard_size.unwrap_or(stack::DEFAULT_GUARD),
            GUARDS,
        )?;
        let may_migrate = host.is_none()
            && env.switch("GREEN_MIGRATE")?.unwrap_or(true)
            && (glibc.is_some() || !self.is_default);
        let config = Config {
            backend,
            glibc,
            fallback_reason,
            workers,
            max_spares: if backend == Backend::Green {
                max_spares
            } else {
                0
            },
            stack_size: stack::size_for(stack_size)?,
            guard_size: guard_size.next_multiple_of(sys::page_size()),
            migrates: may_migrate
                && (glibc.is_some() || thread_locals == ThreadLocals::SharedAndMigrating),
            may_migrate,
            time_slice: self.time_slice.unwrap_or(Duration::from_millis(10)),
            observer: Mutex::new(match self.on_stall {
                Some(host) => Some(host.into_inner()),
                None => (!self.no_stall_report).then(debug::print_stalls),
            }),
            is_simulated: false,
            prints_stats: env.switch("GREEN_STATS")?.unwrap_or(false),
            reports_deadlock: match self.reports_deadlock {
                Some(report) => report,
                None => env.switch("GREEN_DEADLOCK")?.unwrap_or(false),
            },
        };
        if config.reports_deadlock {
            debug::start_deadlock_check()?;
        }
        if !self.no_overflow_report {
            overflow::install_handler();
        }
        current::answer_for_libc();
        if self.intercepts && !sys::are_calls_defined() {
            let why = "intercept cannot be set: Sapwood was loaded with dlopen, or its symbols are hidden";
            return Err(invalid(why.into()));
        }
        let common = Common {
            registry: Registry::new(config.threads() + 1),
            counters: Default::default(),
            hooks: self.hooks,
            cxx: sys::CxxRuntimes::find(),
            has_spares: config.max_spares > 0,
            interception: if self.intercepts {
                Setting::on()
            } else {
                Setting::default()
            },
            slices: Default::default(),
            stack_variable: format!("{}_GREEN_STACK_KB", env.0[0]),
            host,
        };
        Ok((config, common))
    }
}

fn checked(setting: &str, value: usize, range: RangeInclusive<usize>) -> io::Result<usize> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(invalid(format!(
        "{setting} is {value}: it must be from {} to {}",
        range.start(),
        range.end()
    )))
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeBuilder")
            .field("backend", &self.backend)
            .field("workers", &self.workers)
            .field("stack_size", &self.stack_size)
            .finish_non_exhaustive()
    }
}
