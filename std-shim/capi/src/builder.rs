//! A runtime's settings.
//!
//! [`RuntimeOptions`] cannot grow, since programs have been compiled against its size. A new setting
//! is a key of [`sapwood_builder_set`].

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use parking_lot::Mutex;
use sapwood_runtime::{Backend, RuntimeBuilder};

use crate::handle::{self, Handle, Object};
use crate::hooks::{AllHooks, Hooks, StackHook};
use crate::pointer::{Callback, Opaque, TextCallback, show, text};
use crate::status::{Error, Result, Status, guard};

/// Green tasks on a few worker threads.
pub const SAPWOOD_BACKEND_GREEN: u32 = 1;
/// An OS thread for each task.
pub const SAPWOOD_BACKEND_THREADS: u32 = 2;

/// A runtime's settings. A zero or null field leaves the choice to the environment or the default.
#[repr(C)]
pub struct RuntimeOptions {
    /// A `SAPWOOD_BACKEND_` constant.
    pub backend: u32,
    /// The number of worker threads.
    pub workers: usize,
    /// The bytes in a task's stack. The default is 2 MiB.
    pub stack_size: usize,
    /// The bytes below each stack that catch an overflow. It must exceed the largest C frame.
    pub guard_size: usize,
    /// Replaces `SAPWOOD` in the names of the environment variables.
    pub env_prefix: *const c_char,
    /// Has tasks share their worker's thread-locals and still change threads. No task may then keep a
    /// thread-local's address, that of `errno` included, or hold an OS lock across a call into Sapwood.
    pub migrate: bool,
    /// Leaves `SIGSEGV` and `SIGBUS` alone, at the price of the stack overflow report.
    pub no_overflow_handler: bool,
    /// The nanoseconds that a task runs before its safepoints give way.
    pub time_slice: u64,
    /// The hooks, which are copied. With any hook, tasks share their worker's thread-locals and are
    /// pinned, unless `SAPWOOD_OPTION_OWN_THREAD_LOCALS` is set.
    pub hooks: *const Hooks,
    /// Told, on the monitor thread, of a task that keeps its worker for `stall_after`. Must not wait.
    pub on_stall: TextCallback,
    /// The `arg` of `on_stall`.
    pub stall_arg: *mut c_void,
    /// In nanoseconds. The default is a second.
    pub stall_after: u64,
}

impl RuntimeOptions {
    /// # Safety
    /// The fields keep to their descriptions.
    unsafe fn apply(&self, mut builder: RuntimeBuilder) -> Result<RuntimeBuilder> {
        builder = match self.backend {
            0 => builder,
            SAPWOOD_BACKEND_GREEN => builder.backend(Backend::Green),
            SAPWOOD_BACKEND_THREADS => builder.backend(Backend::Threads),
            other => return Err(Status::Invalid.because(format!("{other} is not a backend"))),
        };
        if self.workers != 0 {
            builder = builder.workers(self.workers);
        }
        if self.stack_size != 0 {
            builder = builder.stack_size(self.stack_size);
        }
        if self.guard_size != 0 {
            builder = builder.guard_size(self.guard_size);
        }
        if self.time_slice != 0 {
            builder = builder.time_slice(Duration::from_nanos(self.time_slice));
        }
        if !self.env_prefix.is_null() {
            // SAFETY: it is a C string.
            builder = builder.env_prefix(unsafe { text(self.env_prefix, "env_prefix") }?);
        }
        if self.migrate {
            // SAFETY: the host vouches for its tasks, and this crate keeps nothing of a thread's.
            builder = unsafe { builder.migrate_started_tasks() };
        }
        if let Some(report) = self.on_stall {
            let arg = Opaque::new(self.stall_arg);
            let after = match self.stall_after {
                0 => Duration::from_secs(1),
                nanos => Duration::from_nanos(nanos),
            };
            builder = builder.on_stall(after, move |task| show(report, arg, task.to_string()));
        }
        Ok(builder.report_stack_overflow(!self.no_overflow_handler))
    }
}

/// Key of `sapwood_builder_set`: the number of worker threads.
pub const SAPWOOD_OPTION_WORKERS: u32 = 1;
/// Key of `sapwood_builder_set`: the bytes in a task's stack.
pub const SAPWOOD_OPTION_STACK_SIZE: u32 = 2;
/// Key of `sapwood_builder_set`: the nanoseconds that a task runs before its safepoints give way.
pub const SAPWOOD_OPTION_TIME_SLICE: u32 = 3;
/// Key of `sapwood_builder_set`: the most threads that stand in for workers that are stuck.
/// The default is 4,096, or 0 if one worker was asked for.
pub const SAPWOOD_OPTION_MAX_SPARE_WORKERS: u32 = 4;
/// Key of `sapwood_builder_set`: unless 0, the process prints its tasks and aborts once every task
/// and thread waits in Sapwood with no deadline, and nothing could wake one. It needs Linux.
pub const SAPWOOD_OPTION_REPORT_DEADLOCK: u32 = 5;

/// Key of `sapwood_builder_set`: unless 0, each task has its own thread-locals and moves between
/// workers. With 0, tasks share their worker's and are pinned, so no code may rely on having a
/// thread-local to itself across a call into Sapwood. The default is 1 unless there are hooks.
pub const SAPWOOD_OPTION_OWN_THREAD_LOCALS: u32 = 6;
/// Key of `sapwood_builder_set`: like `SAPWOOD_OPTION_STACK_SIZE`, but the environment overrides it.
pub const SAPWOOD_OPTION_DEFAULT_STACK_SIZE: u32 = 7;
/// Key of `sapwood_builder_set`: with 0, a task that keeps others waiting for seconds is not named on
/// standard error.
pub const SAPWOOD_OPTION_REPORT_STALLS: u32 = 8;
/// Key of `sapwood_builder_set`: unless 0, every task runs as if inside `sapwood_intercept`.
pub const SAPWOOD_OPTION_INTERCEPT: u32 = 9;

/// What a runtime will be started with.
#[derive(Default)]
pub(crate) struct Settings {
    builder: RuntimeBuilder,
    hooks: Option<AllHooks>,
}

impl Settings {
    /// # Safety
    /// The fields of `options` keep to their descriptions.
    pub(crate) unsafe fn new(options: Option<&RuntimeOptions>) -> Result<Settings> {
        let mut settings = Settings::default();
        if let Some(options) = options {
            // SAFETY: by the contract.
            settings.builder = unsafe { options.apply(settings.builder) }?;
            // SAFETY: it is null or points to hooks.
            if let Some(turns) = unsafe { options.hooks.as_ref() } {
                settings.hooks.get_or_insert_default().turns = *turns;
            }
        }
        Ok(settings)
    }

    /// The settings of a handle from `sapwood_builder_new`, which this closes.
    pub(crate) fn take(builder: Handle) -> Result<Settings> {
        let settings = handle::peek(builder, |builder: &Builder| builder.0.lock().take())?;
        handle::remove(builder)?;
        settings.ok_or_else(started)
    }

    pub(crate) fn into_builder(self) -> RuntimeBuilder {
        match self.hooks {
            Some(hooks) => self.builder.hooks(hooks),
            None => self.builder,
        }
    }

    fn set(&mut self, key: u32, value: u64) -> Result {
        let set: fn(RuntimeBuilder, u64) -> RuntimeBuilder = match key {
            SAPWOOD_OPTION_WORKERS => |it, count| it.workers(count as usize),
            SAPWOOD_OPTION_STACK_SIZE => |it, bytes| it.stack_size(bytes as usize),
            SAPWOOD_OPTION_TIME_SLICE => |it, nanos| it.time_slice(Duration::from_nanos(nanos)),
            SAPWOOD_OPTION_MAX_SPARE_WORKERS => |it, count| it.max_spare_workers(count as usize),
            SAPWOOD_OPTION_REPORT_DEADLOCK => |it, report| it.report_deadlock(report != 0),
            SAPWOOD_OPTION_OWN_THREAD_LOCALS if value != 0 => |it, _| it.own_thread_locals(),
            // SAFETY: the host vouches for its tasks, and this crate keeps nothing of a thread's.
            SAPWOOD_OPTION_OWN_THREAD_LOCALS => |it, _| unsafe { it.share_thread_locals() },
            SAPWOOD_OPTION_DEFAULT_STACK_SIZE => |it, bytes| it.default_stack_size(bytes as usize),
            SAPWOOD_OPTION_REPORT_STALLS => |it, report| it.report_stalls(report != 0),
            SAPWOOD_OPTION_INTERCEPT => crate::intercept::for_every_task()?,
            _ => return Err(Status::Invalid.because(format!("{key} is not an option"))),
        };
        self.builder = set(std::mem::take(&mut self.builder), value);
        Ok(())
    }
}

/// Empty once a runtime is being started from it.
struct Builder(Mutex<Option<Settings>>);

impl Object for Builder {}

fn started() -> Error {
    Status::BadHandle.because("the builder has been started")
}

fn change(builder: Handle, change: impl FnOnce(&mut Settings) -> Result) -> Status {
    guard(|| {
        let builder = handle::get::<Builder>(builder)?;
        change(builder.0.lock().as_mut().ok_or_else(started)?)
    })
}

/// Makes a builder, which takes the settings that `sapwood_runtime_options` has no field for.
/// `options` may be null, and is copied. Start the builder or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_builder_new(
    options: Option<&RuntimeOptions>,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    handle::create(out, || {
        // SAFETY: the caller keeps to the header.
        let settings = unsafe { Settings::new(options) }?;
        Ok(Builder(Mutex::new(Some(settings))))
    })
}

/// Sets the option `key`, a `SAPWOOD_OPTION_` constant. A key that this library does not know is
/// `SAPWOOD_INVALID` and changes nothing. The value's range is checked at the start.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_builder_set(builder: Handle, key: u32, value: u64) -> Status {
    change(builder, |settings| settings.set(key, value))
}

/// Has each thread that runs tasks, a worker or a thread of the thread backend, call `start(arg)`
/// before its first and `end(arg)` after its last. Either may be null. They run on the thread's own
/// stack, in no task, and never in a stopped world.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_builder_on_thread(
    builder: Handle,
    start: Callback,
    end: Callback,
    arg: *mut c_void,
) -> Status {
    change(builder, |settings| {
        let hooks = settings.hooks.get_or_insert_default();
        hooks.thread_start = (start, Opaque::new(arg));
        hooks.thread_end = (end, Opaque::new(arg));
        Ok(())
    })
}

/// Has a thread call `hook` whenever it changes stacks: as it takes up and leaves a task, and on both
/// sides of `sapwood_with_stack` and `sapwood_declare_stack`. In a stopped world each thread is on
/// the stack that it named last, unless it calls `sapwood_declare_stack` in a native call.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_builder_on_switch_stack(
    builder: Handle,
    hook: StackHook,
    arg: *mut c_void,
) -> Status {
    change(builder, |settings| {
        settings.hooks.get_or_insert_default().switch_stack = (hook, Opaque::new(arg));
        Ok(())
    })
}
