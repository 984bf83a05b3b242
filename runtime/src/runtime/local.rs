//! A runtime that runs its tasks on the calling thread.

use super::{Handle, Runtime, ShutdownReport, stats};
use crate::scheduler::LocalWorker;
use crate::support::per_thread;
use crate::task::Carrier;
use crate::{Deadline, host};
use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::{fmt, io};

/// A runtime whose tasks all run on the thread that made it, one at a time.
///
/// Its tasks can share what is not `Send`, such as one interpreter: see
/// [`spawn_local`](crate::thread::spawn_local). They are green whatever `SAPWOOD_GREEN` says. They
/// run only inside [`run`](LocalRuntime::run), [`turn`](LocalRuntime::turn) and a shutdown, and stay
/// parked in between. They share the thread's thread-locals.
///
/// Dropping the runtime cancels its tasks, and runs them for up to a second while they can go on by
/// themselves, or past any sleep that ends within ten. Those that are then left are named on standard
/// error. [`shutdown`](LocalRuntime::shutdown) takes a limit and returns a report instead.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// use sapwood::{LocalRuntime, thread};
/// use std::{cell::Cell, rc::Rc};
///
/// let total = Rc::new(Cell::new(0));
/// LocalRuntime::new()?.run(|| {
///     let adders = [1, 2, 3].map(|number| {
///         let total = total.clone();
///         thread::spawn_local(move || total.set(total.get() + number))
///     });
///     adders.into_iter().for_each(|adder| adder.join().unwrap());
/// });
/// assert_eq!(total.get(), 6);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// The thread's [`std::thread_local!`]s are destroyed as it ends, whatever a task that is left was
/// doing with them. So no task may be left inside one's `with`, as the README's limits say.
///
/// # In the host's own loop
///
/// The runtime's descriptor is readable when it has work, and
/// [`next_deadline`](LocalRuntime::next_deadline) says when its next timer is due. The host sleeps
/// until either, and then gives it a turn:
///
/// ```
/// # use sapwood_runtime as sapwood;
/// use sapwood::reactor::{Interest, wait_ready};
/// use sapwood::{LocalRuntime, thread};
/// use std::time::Duration;
///
/// let runtime = LocalRuntime::new()?;
/// runtime.enter(|| {
///     let task = thread::spawn_local(|| thread::sleep(Duration::from_millis(5)));
///     while !task.is_finished() {
///         // In place of the host's `poll`.
///         let _ = wait_ready(&runtime, Interest::Read, runtime.next_deadline());
///         runtime.turn(Duration::from_millis(1))?;
///     }
///     std::io::Result::Ok(())
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// It stays on its thread:
///
/// ```compile_fail,E0277
/// fn sent(_: impl Send) {}
/// sent(sapwood_runtime::LocalRuntime::new());
/// ```
pub struct LocalRuntime {
    pub(crate) worker: Rc<LocalWorker>,
    handle: Handle,
    is_entered: Cell<bool>,
}

impl LocalRuntime {
    /// Makes one with the default settings. For others, use
    /// [`RuntimeBuilder::build_local`](crate::RuntimeBuilder::build_local), which lists the errors.
    pub fn new() -> io::Result<LocalRuntime> {
        Runtime::builder().build_local()
    }

    pub(super) fn around(worker: Rc<LocalWorker>) -> LocalRuntime {
        host::add(&worker);
        LocalRuntime {
            handle: Handle::of_new_runtime(worker.context().clone()),
            worker,
            is_entered: Cell::new(false),
        }
    }

    /// A handle, through which any thread can spawn tasks here, stop the world or take a dump.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Calls `host`, which is a loop that gives the runtime its [turns](LocalRuntime::turn). What
    /// `host` spawns runs on this runtime.
    ///
    /// A task may lend this thread's thread-locals to another thread, as with
    /// [`blocking_scoped`](crate::blocking_scoped), so the thread does not end before such a call has.
    /// Where tasks cannot have [their own thread-locals](Handle::fallback_reason), this waits for it.
    ///
    /// # Panics
    ///
    /// If the caller is a task.
    pub fn enter<R>(&self, host: impl FnOnce() -> R) -> R {
        assert!(
            Carrier::current_worker().is_none(),
            "a local runtime cannot be entered here: the caller is a task"
        );
        let was_entered = self.is_entered.replace(true);
        let _leave = scopeguard::guard((), |()| {
            self.is_entered.set(was_entered);
            if !was_entered {
                host::keep_loans_safe(&self.worker);
            }
        });
        let _context = per_thread::enter(Some(self.worker.context().clone()));
        host()
    }

    /// Runs the tasks that are ready, until none is or `limit` passes. It never sleeps, and with
    /// nothing to do it makes one system call.
    ///
    /// The limit is looked at between tasks. A task that does not wait runs until a
    /// [safepoint](crate::vm::safepoint) after its time slice.
    ///
    /// # Errors
    ///
    /// Outside [`enter`](LocalRuntime::enter), or if the caller is a task or an attached thread.
    pub fn turn(&self, limit: impl Into<Deadline>) -> io::Result<()> {
        if !self.is_entered.get() {
            let why = "a local runtime takes turns only inside `LocalRuntime::enter`";
            return Err(io::Error::other(why));
        }
        self.worker.turn(limit.into())
    }

    /// When the runtime needs its next turn, even if its descriptor does not become readable. Ask
    /// again after each turn.
    pub fn next_deadline(&self) -> Deadline {
        self.worker.next_deadline()
    }

    /// Cancels every task, runs them until `limit`, and reports those that are left. Those never run
    /// again, and what they own is leaked.
    pub fn shutdown(self, limit: impl Into<Deadline>) -> ShutdownReport {
        host::shut_down(&self.worker, limit.into());
        ShutdownReport::of(self.handle.scheduler())
    }
}

impl Drop for LocalRuntime {
    fn drop(&mut self) {
        host::shut_down_unasked(&self.worker);
        stats::print_if_due(self.handle.scheduler());
    }
}

/// It is readable, level-triggered, while the runtime has work. Do not read it.
impl AsFd for LocalRuntime {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.worker.as_fd()
    }
}

impl fmt::Debug for LocalRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalRuntime").finish_non_exhaustive()
    }
}
