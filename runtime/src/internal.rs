//! What Sapwood's other crates and its tests need from this one. Not a stable interface.

pub use crate::blocking::run_scoped;
pub use crate::os_thread::dormant::Dormant;
pub use crate::os_thread::start_thread;
pub use crate::reactor::segmented::SegmentedTable;
pub use crate::runtime::default_runtime;
pub use crate::support::fault;
pub use crate::support::process_local::ProcessLocal;
pub use crate::support::short_lock::ShortLock;
pub use crate::sync::raw_rwlock::RawRwLock;
pub use crate::sys::thread_state::out_of_line;

use crate::host;
use crate::scheduler::Context;
use crate::support::per_thread::PerThread;
use crate::symbols::call_site::CallSite;
use crate::sync::{Condvar, NotLocked, RawMutex};
use crate::task::Carrier;
use crate::task::current::with_task;
use crate::thread::{Builder, JoinHandle, ScopedJoinHandle};
use crate::wait::Wait;
use crate::{Deadline, WaitError, sys};
use std::sync::Arc;

/// Whether the caller can block its thread and hold up no other task: it has the thread to itself, or
/// the others can move to a spare.
#[inline]
pub fn may_block() -> bool {
    !simulation::is_active()
        && Context::with_current(|context| {
            let others_move = |own: &Arc<Context>| {
                let config = own.scheduler().config();
                config.migrates && config.max_spares > 0
            };
            with_task(|task| {
                !task.can_switch()
                    || (!task.affinity.is_bound() && context.is_some_and(others_move))
            })
        })
}

/// Whether the caller is a green task without thread-locals of its own.
pub fn shares_thread_locals() -> bool {
    Carrier::current_worker().is_some() && runtime_shares_thread_locals()
}

fn runtime_shares_thread_locals() -> bool {
    Context::with_current(|own| own.is_some_and(|own| own.scheduler().config().glibc.is_none()))
}

/// Has reports say that the task was spawned by the call in progress that returns to `address`.
#[inline]
pub fn spawned_from(mut builder: Builder, address: usize) -> Builder {
    builder.0.call_site = CallSite::of(address);
    builder
}

/// Lets the handle of a scoped task whose result borrows nothing outlive the scope.
pub fn unscoped<T: 'static>(task: ScopedJoinHandle<'_, T>) -> JoinHandle<T> {
    JoinHandle(task.0)
}

/// [`RawMutex::lock_within`] for a mutex that dumps call `name`.
#[inline]
pub fn lock_named(mutex: &RawMutex, name: u64, limit: Deadline) -> Result<(), WaitError> {
    mutex.lock_as(name, Wait::fallible(&"mutex", limit))
}

/// [`Condvar::wait_within`] for such a mutex, which is held again however the wait ends.
pub fn wait_for_signal(
    condvar: &Condvar,
    mutex: &RawMutex,
    name: u64,
    limit: Deadline,
) -> Result<Result<(), WaitError>, NotLocked> {
    let waited = condvar.wait_unlocking(limit, || mutex.unlock())?;
    let locked = mutex.lock_as(name, Wait::plain(&"mutex", Deadline::NEVER));
    Ok(locked.and(waited))
}

/// Charges the calling task for a system call on a descriptor in non-blocking mode. It yields only
/// a task that does nothing else.
#[inline]
pub fn count_nonblocking_call() {
    crate::reactor::spend_budget_until(Deadline::PAST);
}

/// Runs `f` under a deadline that has passed, except that a call on a socket or a pipe acts as in
/// non-blocking mode: it tries once, and fails with `WouldBlock`.
pub fn try_once<R>(f: impl FnOnce() -> R) -> R {
    with_task(|task| {
        let _restore = task.limits.try_once();
        f()
    })
}

/// Runs `f` with its calls of libc not intercepted.
#[inline]
pub fn unintercepted<R>(f: impl FnOnce() -> R) -> R {
    if !crate::task::interception::may_be_on() {
        return f();
    }
    with_task(|task| {
        let _restore = task.interception.set(Default::default());
        f()
    })
}

/// Whether the caller is inside [`try_once`].
#[inline]
pub fn tries_once() -> bool {
    with_task(|task| task.limits.tries_once())
}

/// The error that a spawn with a stack of `size` bytes would give for that size.
pub fn check_stack_size(size: usize) -> std::io::Result<()> {
    crate::stack::size_for(size).map(drop)
}

/// Makes `dlclose` leave this code loaded, as it must once a signal handler points into it.
pub fn keep_loaded() {
    crate::sys::keep_loaded();
}

/// Ends the process with `code`.
///
/// That destroys the calling thread's thread-locals. If other tasks share those, none may run on it
/// again. If one may have lent them to another thread, a new thread makes the call.
pub fn exit(code: i32) -> ! {
    crate::runtime::exit::destroy_thread_locals_of_ended_tasks();
    let is_shared = runtime_shares_thread_locals();
    if is_shared {
        with_task(|task| std::mem::forget(task.vm.hold_thread()));
    }
    if (is_shared && Carrier::has_lenders()) || host::has_loans() {
        let leave = || std::thread::Builder::new().spawn(move || std::process::exit(code));
        match sys::with_real_calls(leave) {
            Ok(thread) => drop(thread.join()),
            Err(_) => sys::exit_without_destructors(code),
        }
    }
    std::process::exit(code)
}

/// Gives back the part of a task's stack that earlier, deeper calls have made resident. For a
/// task that expects to wait for a long time. Makes a system call.
pub fn trim_stack() {
    with_task(|task| task.frames.discard_unused_pages());
}

/// Starts loading the next `bytes` of the caller's stack into the cache. For a task that has waited
/// behind many others, and is about to make a system call and then go that deep.
#[inline]
pub fn prefetch_stack(bytes: usize) {
    let here = crate::sys::stack_pointer();
    (0..bytes)
        .step_by(64)
        .for_each(|depth| crate::sys::prefetch(here.wrapping_sub(depth)));
}

/// Calls `f` out of line, and on the stack of the caller's worker if a spare could stand in for that.
/// That stack is in the cache, where the deep end of a task's own seldom is. `f` must be brief, and must not ask
/// where its stack is. If it waits, it blocks the worker.
#[inline(always)]
pub fn on_worker_stack<R>(f: impl FnOnce() -> R + Send) -> R {
    with_task(|task| task.on_worker_stack(f))
}

/// [`LocalRuntime::turn`](crate::LocalRuntime::turn) outside `enter`, for C hosts.
///
/// # Safety
///
/// No task lends a thread-local to another thread, or else the runtime is dropped before the calling
/// thread ends.
#[allow(unsafe_code)]
pub unsafe fn turn_unscoped(runtime: &crate::LocalRuntime, limit: Deadline) -> std::io::Result<()> {
    runtime.worker.turn(limit)
}

/// The first multiple of `step` from `deadline`, so that many timers can be due at one instant.
pub fn round_up(deadline: Deadline, step: std::time::Duration) -> Deadline {
    let nanos = deadline
        .as_nanos()
        .checked_next_multiple_of(step.as_nanos() as u64);
    nanos.map_or(deadline, |nanos| {
        Deadline::PAST.plus(std::time::Duration::from_nanos(nanos))
    })
}

/// A deadline as a number that C can keep. Zero is [`Deadline::NEVER`].
pub fn deadline_to_bits(deadline: Deadline) -> u64 {
    !deadline.as_nanos()
}

/// The inverse of [`deadline_to_bits`].
pub fn deadline_from_bits(bits: u64) -> Deadline {
    Deadline::PAST.plus(std::time::Duration::from_nanos(!bits))
}

/// The error with which [`LocalRuntime::run`](crate::LocalRuntime::run) would panic at once.
pub fn check_can_run(runtime: &crate::LocalRuntime) -> std::io::Result<()> {
    runtime.worker.check_can_run()
}

/// What sockets, files and servers need in order to be part of a simulation.
pub mod simulation {
    pub use crate::reactor::simulated::{admit, check_descriptor, notify, set_sockets};
    pub use crate::simulation::{Faults, Simulation, is_active, own_static, refuse, with};
    pub use crate::sys::interpose::with_real_calls;
    use std::task::Waker;
    use std::time::Duration;

    /// Starts a task in place of one of Sapwood's own threads.
    pub fn spawn_in_place_of_thread(
        name: &str,
        main: impl FnOnce() + Send + 'static,
    ) -> std::io::Result<()> {
        crate::thread::spawn_in_place_of_thread(name, main).map(drop)
    }

    /// Wakes `waker` after `delay`.
    pub fn wake_after(delay: Duration, waker: Waker) {
        crate::reactor::wake_after(delay, waker);
    }
}
