//! Starting the OS threads that Sapwood needs.

pub(crate) mod dormant;
pub(crate) mod pool;
mod spin;

use crate::support::fault::{self, Site};
use std::io;
use std::thread::Builder;

/// What std gives a thread.
pub(crate) const STACK_SIZE: usize = 2 << 20;

/// Starts a detached OS thread. The error names the limits that may be to blame.
///
/// Never inlined: std's threads use thread-locals, and the caller may be a migrating task.
#[inline(never)]
pub fn start_thread(builder: Builder, main: impl FnOnce() + Send + 'static) -> io::Result<()> {
    start_with(|| builder.spawn(main).map(drop))
}

/// Likewise on a stack with a guard of this size, which std cannot ask for.
#[allow(unsafe_code)]
pub(crate) fn start_sized_thread(
    name: &str,
    size: usize,
    guard: usize,
    main: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    let stack = crate::sys::ThreadStack::Mapped { size, guard };
    // SAFETY: no memory is given.
    start_with(|| unsafe { crate::sys::start_thread(name, stack, main) })
}

/// Likewise for a thread that parked tasks depend on. It waits for no lock that one of them may hold,
/// as a thread of std's does before it begins.
pub(crate) fn start_service(name: &str, main: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let size = STACK_SIZE + crate::sys::least_stack().unwrap_or(0);
    start_sized_thread(name, size, crate::sys::page_size(), || {
        crate::sys::without_loader_lock(main)
    })
}

/// Likewise for a thread that `start` starts.
pub(crate) fn start_with(start: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    crate::simulation::refuse("start an OS thread")?;
    crate::sys::keep_loaded();
    // The child of a hollow descriptor would inherit its lack of an rseq area.
    let start = |()| crate::sys::on_kernel_thread(start);
    let started = fault::inject(Site::ThreadSpawn).and_then(start);
    started.map_err(explain_failed_start)
}

pub(crate) fn explain_failed_start(error: io::Error) -> io::Error {
    let limits = "the limits are `ulimit -u`, `ulimit -v` and kernel.threads-max";
    let why = format!("cannot start an OS thread: {error}; {limits}");
    io::Error::new(error.kind(), why)
}
