//! Starting, inspecting and ending a runtime.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use sapwood_runtime as rt;

use crate::builder::{RuntimeOptions, SAPWOOD_BACKEND_GREEN, SAPWOOD_BACKEND_THREADS, Settings};
use crate::handle::{self, Handle, Object};
use crate::local::LocalId;
use crate::pointer::{Opaque, TextCallback, offer, required, show};
use crate::status::{Result, Status, guard};
use crate::time::{Timeout, limit};

pub(crate) struct Runtime {
    handle: rt::Handle,
    owner: Owner,
}

pub(crate) enum Owner {
    /// Empty once it is shutting down.
    Shared(Mutex<Option<rt::Runtime>>),
    Local(LocalId),
}

impl Object for Runtime {
    fn check_close(&self) -> Result {
        self.local_id().map_or(Ok(()), LocalId::check_can_end)
    }

    fn close(&self) -> Result {
        self.local_id().map_or(Ok(()), |id| id.take().map(drop))
    }
}

/// The runtimes that the host has made and that are still open.
static OPEN: AtomicUsize = AtomicUsize::new(0);

impl Runtime {
    pub(crate) fn new(handle: rt::Handle, owner: Owner) -> Runtime {
        OPEN.fetch_add(1, Relaxed);
        Runtime { handle, owner }
    }

    fn start(settings: Settings) -> Result<Runtime> {
        let runtime = settings.into_builder().build()?;
        let handle = runtime.handle().clone();
        Ok(Runtime::new(
            handle,
            Owner::Shared(Mutex::new(Some(runtime))),
        ))
    }

    pub(crate) fn local_id(&self) -> Option<LocalId> {
        match self.owner {
            Owner::Local(id) => Some(id),
            Owner::Shared(_) => None,
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}

/// The runtime that `runtime` names, or the caller's for 0.
///
/// Outside any task, 0 is the default runtime. A host that has made its own and has never used
/// that one cannot mean it: its collector would see no tasks, and free everything.
pub(crate) fn resolve(runtime: Handle) -> Result<rt::Handle> {
    if runtime != 0 {
        return handle::peek(runtime, |runtime: &Runtime| runtime.handle.clone());
    }
    let default_in_use = || rt::internal::default_runtime().filter(|it| it.stats().spawns > 0);
    match rt::Handle::try_current().or_else(default_in_use) {
        Some(runtime) => Ok(runtime),
        None if OPEN.load(Relaxed) == 0 => Ok(rt::Handle::current()),
        None => Err(Status::Invalid.because(
            "this thread belongs to no runtime, so 0 names none: name the runtime by its handle",
        )),
    }
}

/// Starts a runtime. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_runtime_new(
    options: Option<&RuntimeOptions>,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    // SAFETY: the caller keeps to the header.
    handle::create(out, || Runtime::start(unsafe { Settings::new(options) }?))
}

/// Starts a runtime from `builder`. Unless `out` is null, the builder is closed whatever the result.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_builder_start(
    builder: Handle,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    handle::create(out, || Runtime::start(Settings::take(builder)?))
}

/// Stores the `SAPWOOD_BACKEND_` constant of `runtime`, or of the caller's runtime for 0.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_runtime_backend(
    runtime: Handle,
    out: Option<&mut MaybeUninit<u32>>,
) -> Status {
    guard(|| {
        required(out, "out")?.write(match resolve(runtime)?.backend() {
            rt::Backend::Threads => SAPWOOD_BACKEND_THREADS,
            _ => SAPWOOD_BACKEND_GREEN,
        });
        Ok(())
    })
}

/// Stores whether each task of `runtime` (0 for the caller's) has thread-locals of its own.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_runtime_has_own_thread_locals(
    runtime: Handle,
    out: Option<&mut MaybeUninit<bool>>,
) -> Status {
    guard(|| {
        required(out, "out")?.write(resolve(runtime)?.has_own_thread_locals());
        Ok(())
    })
}

/// Gives `report` the reason why green tasks cannot have their own thread-locals in this process, if
/// `runtime` (0 for the caller's) wanted that. Otherwise it is not called.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_runtime_fallback_reason(
    runtime: Handle,
    report: TextCallback,
    arg: *mut c_void,
) -> Status {
    guard(|| {
        let report = required(report, "report")?;
        if let Some(reason) = resolve(runtime)?.fallback_reason() {
            show(report, Opaque::new(arg), reason.into());
        }
        Ok(())
    })
}

/// Cancels every task, waits for them until `timeout` and closes the handle. `unfinished`, unless
/// null, gets the number that are left, which keep running unless the runtime is local.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_runtime_shutdown(
    runtime: Handle,
    timeout: Timeout,
    unfinished: Option<&mut MaybeUninit<usize>>,
) -> Status {
    guard(|| {
        let report = match &handle::get::<Runtime>(runtime)?.owner {
            Owner::Local(id) => id.take()?.shutdown(limit(timeout)),
            Owner::Shared(owner) => {
                let owner = owner.lock().take();
                let taken = || Status::Invalid.because("the runtime is already shutting down");
                owner.ok_or_else(taken)?.shutdown(limit(timeout))
            }
        };
        offer(unfinished, report.unfinished().len());
        handle::remove(runtime).map(drop)
    })
}

/// Gives `report` a list of the tasks of `runtime` (0 for the caller's), with the backtraces of those
/// that answer within `timeout`.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_dump(
    runtime: Handle,
    timeout: Timeout,
    report: TextCallback,
    arg: *mut c_void,
) -> Status {
    guard(|| {
        let report = required(report, "report")?;
        show(
            report,
            Opaque::new(arg),
            resolve(runtime)?.dump(limit(timeout)).to_string(),
        );
        Ok(())
    })
}

/// Prints a dump of `runtime` (0 for the caller's) to standard error each time that `signal` arrives,
/// from now until the process ends. A thread of its own does that, so it works when every worker is
/// stuck. The signal's default action stops, and a handler that was installed earlier still runs.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_dump_on_signal(runtime: Handle, signal: c_int) -> Status {
    guard(|| {
        Ok(sapwood_netio::signal::dump_tasks_on(
            signal,
            resolve(runtime)?,
        )?)
    })
}
