//! Spawning, with options.
#![allow(unsafe_code)]

use super::{JoinHandle, LocalJoinHandle, Scope, ScopedJoinHandle, Thread};
use crate::Handle;
use crate::host;
use crate::runtime::{self, LocalRuntime};
use crate::scheduler::Context;
use crate::support::per_thread::PerThread;
use crate::task::{Carrier, Home, Options, RawJoinHandle, Schedule};
use std::marker::PhantomData;
use std::panic::{self, Location};
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::{fmt, io};

/// The options of one task.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// use sapwood::thread::{self, Builder};
///
/// let parser = Builder::new().name("parser".into()).stack_size(1 << 20);
/// let task = parser.spawn(|| thread::current().name().map(String::from))?;
/// assert_eq!(task.join().unwrap().as_deref(), Some("parser"));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Default)]
#[must_use = "a builder does nothing until it spawns"]
pub struct Builder(pub(crate) Options);

impl Builder {
    /// No name, and the runtime's settings for the rest.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// Names the task, for dumps, overflow reports and [`Thread::name`].
    pub fn name(mut self, name: String) -> Builder {
        self.0.words.get_or_insert_default().name = Some(name.into());
        self
    }

    /// Has dumps and reports say that the task was spawned at `site`, such as a line of a VM's own
    /// language, and not at the Rust code that did it.
    pub fn site(mut self, site: impl Into<Arc<str>>) -> Builder {
        self.0.words.get_or_insert_default().site = Some(site.into());
        self
    }

    /// Gives the task a stack of at least `size` bytes. Only the pages it touches use memory.
    pub fn stack_size(mut self, size: usize) -> Builder {
        self.0.stack_size = Some(size);
        self
    }

    /// Runs the task on an OS thread of its own, in any runtime. Its deadlines, its cancellation and
    /// its joins work as ever.
    ///
    /// This is for code that needs the kernel's idea of a thread: `gettid`, a signal mask, credentials,
    /// or a `pthread_t` that other threads signal. A simulation and [`spawn_local`](Builder::spawn_local)
    /// refuse it.
    ///
    /// ```
    /// # use sapwood_runtime as sapwood;
    /// use sapwood::thread::{self, Builder};
    ///
    /// let task = Builder::new().own_thread().spawn(thread::worker_index)?;
    /// assert_eq!(task.join().unwrap(), None);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn own_thread(mut self) -> Builder {
        self.0.has_own_thread = true;
        self
    }

    /// Keeps the task on the worker that starts it. It then waits whenever that worker is stuck.
    pub fn pinned(mut self) -> Builder {
        self.0.migrates = Some(false);
        self
    }

    /// Runs the task on the same worker as `thread`, so that the two can talk without crossing cores.
    /// They then never compute at the same time.
    ///
    /// Both are then pinned there, unless the new task is also made [`migrating`](Builder::migrating).
    /// Under [`migrate_started_tasks`](crate::RuntimeBuilder::migrate_started_tasks), `thread` still
    /// moves. If `thread` is not a green task of the same
    /// runtime, the new task is placed as any other. The thread backend ignores this.
    ///
    /// ```
    /// # use sapwood_runtime as sapwood;
    /// use sapwood::thread::{self, Builder};
    ///
    /// sapwood::Runtime::builder().build()?.run(|| {
    ///     let helper = Builder::new().beside(&thread::current()).spawn(thread::worker_index)?;
    ///     assert_eq!(helper.join().unwrap(), thread::worker_index());
    ///     std::io::Result::Ok(())
    /// })?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn beside(mut self, thread: &Thread) -> Builder {
        self.0.home = Some(Home::Beside(thread.clone()));
        self
    }

    /// Runs the task on worker number `index`, modulo the number of workers.
    ///
    /// The task is pinned, unless it is also made [`migrating`](Builder::migrating). Of this and
    /// [`beside`](Builder::beside), the last call counts. The thread backend ignores both.
    pub fn worker(mut self, index: usize) -> Builder {
        self.0.home = Some(Home::Worker(index));
        self
    }

    /// Lets the task resume on another worker after any wait, even if it shares its worker's
    /// thread-locals or was given a worker. The thread backend ignores this.
    ///
    /// # Safety
    ///
    /// Nothing is asked of a task that has [its own thread-locals](Handle::has_own_thread_locals).
    /// Across a call that can park or yield, any other must hold nothing that is tied to its OS
    /// thread, on its stack or in its task-locals: no reference to a `thread_local!` or to `errno`,
    /// no value that shares unsynchronised state with one, and no OS-level lock. The compiler may
    /// keep a thread-local's address for the length of a function, inlined callees included.
    pub unsafe fn migrating(mut self) -> Builder {
        self.0.migrates = Some(true);
        self
    }

    /// Sets the first value of the task's [embedder](crate::vm) slot. Sapwood never follows it.
    pub fn slot(mut self, slot: *mut ()) -> Builder {
        self.0.slot = AtomicPtr::new(slot);
        self
    }

    /// Sets a pointer that a [stopped world](crate::vm) shows for the task, from its spawn until it
    /// has ended and its join handle is gone. Sapwood never follows it.
    pub fn root(mut self, root: *mut ()) -> Builder {
        self.0.root = AtomicPtr::new(root);
        self
    }

    /// Like [`thread::spawn`](super::spawn), with these options.
    ///
    /// # Errors
    ///
    /// If the stack size is out of range, the system has no room for the task, or the runtime has
    /// been shut down. `f` has then been dropped.
    ///
    /// # Panics
    ///
    /// If the name contains a NUL, as in std.
    #[track_caller]
    pub fn spawn<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: neither the closure nor its result borrows anything.
        unsafe { self.spawn_unchecked(f) }
    }

    /// Like [`spawn`](Builder::spawn), on the runtime of `handle`.
    #[track_caller]
    pub fn spawn_on<F, T>(self, handle: &Handle, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: neither the closure nor its result borrows anything.
        unsafe { self.launch(Some(handle.context()), f) }.map(JoinHandle)
    }

    /// Like [`thread::spawn_local`](super::spawn_local), with these options.
    ///
    /// # Errors
    ///
    /// If the caller is not in a local runtime, or as for [`spawn`](Builder::spawn).
    #[track_caller]
    pub fn spawn_local<F, T>(self, f: F) -> io::Result<LocalJoinHandle<T>>
    where
        F: FnOnce() -> T + 'static,
        T: 'static,
    {
        if !Context::with_current(|own| own.is_some_and(|own| own.scheduler().is_hosted_here())) {
            let why = "`spawn_local` works only inside a `LocalRuntime`, on its thread";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        if self.0.has_own_thread {
            let why = "a task from `spawn_local` cannot have a thread of its own";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        // SAFETY: nothing is borrowed, the runtime runs its tasks only on this thread, and the
        // handle cannot leave it.
        unsafe { self.launch(None, f) }.map(|task| LocalJoinHandle(task, PhantomData))
    }

    /// Like [`Scope::spawn`], with these options and the errors of [`spawn`](Builder::spawn).
    #[track_caller]
    pub fn spawn_scoped<'scope, 'env, F, T>(
        mut self,
        scope: &'scope Scope<'scope, 'env>,
        f: F,
    ) -> io::Result<ScopedJoinHandle<'scope, T>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        if scope.blocks_runtime {
            let why =
                "a local runtime's host cannot wait for a scope: open it inside `run` or a task";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        self.0.deadline = Some(crate::deadline::current());
        self.0.group = Some(scope.group.clone());
        // The scope's owner could not both wait for the child and run it.
        let is_owners = |own: &Arc<Context>| {
            let host = own.scheduler().common().host;
            host.is_some() && host == scope.plain_owner
        };
        let default = match Context::with_current(|own| own.is_some_and(is_owners)) {
            true => Some(runtime::start_default()?.handle().context()),
            false => None,
        };
        // SAFETY: `'scope` lasts until every listed child has ended, and the child is listed before
        // this call, which itself borrows the scope, returns.
        let child = unsafe { self.launch(scope.runtime.as_deref().or(default), f) }?;
        scope.group.add(&child.thread().0);
        Ok(ScopedJoinHandle(child, PhantomData))
    }

    /// Like [`spawn`](Builder::spawn), for a closure or a result that borrows.
    ///
    /// # Safety
    ///
    /// Whatever `F` and `T` borrow must stay valid until the task has ended and its handle is gone.
    #[track_caller]
    pub unsafe fn spawn_unchecked<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send,
        T: Send,
    {
        // SAFETY: the caller's promise.
        unsafe { self.launch(None, f) }.map(JoinHandle)
    }

    /// Spawns on `runtime`, or else on the caller's.
    ///
    /// # Safety
    ///
    /// As for [`spawn_unchecked`](Builder::spawn_unchecked). Unless `F` and `T` are `Send`, the
    /// runtime runs its tasks only on this thread, and the handle stays here.
    #[track_caller]
    #[inline]
    unsafe fn launch<F, T>(self, runtime: Option<&Context>, f: F) -> io::Result<RawJoinHandle<T>>
    where
        F: FnOnce() -> T,
    {
        // SAFETY: the caller's promise.
        unsafe { self.launch_at(Location::caller(), runtime, f) }
    }

    /// [`launch`](Builder::launch) on behalf of the code at `site`.
    ///
    /// # Safety
    ///
    /// Likewise.
    #[track_caller]
    #[inline]
    pub(crate) unsafe fn launch_at<F, T>(
        mut self,
        site: &'static Location<'static>,
        runtime: Option<&Context>,
        f: F,
    ) -> io::Result<RawJoinHandle<T>>
    where
        F: FnOnce() -> T,
    {
        if let Some(name) = self.0.name() {
            assert!(!name.contains('\0'), "a thread name may not contain a NUL");
        }
        // If the spawn fails, the closure is dropped out here, where its destructor may wait.
        let mut f = Some(f);
        let mut spawn = |context: &Context| {
            let task = context.new_task(&mut self.0, site)?;
            // SAFETY: the caller's promise, and that of `start_task`.
            unsafe {
                RawJoinHandle::spawn(task, &mut f, |task| {
                    context.scheduler().start_task(task, self.0.home.as_ref())
                })
            }
        };
        match runtime {
            Some(context) => spawn(context),
            None => runtime::with_current(spawn),
        }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.0.name())
            .field("stack_size", &self.0.stack_size)
            .finish_non_exhaustive()
    }
}

/// In a simulation, starts a task in place of one of Sapwood's own threads. No hook runs for it.
#[track_caller]
pub(crate) fn spawn_in_place_of_thread<T: Send + 'static>(
    name: &str,
    main: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    /// What std gives a thread.
    const STACK_SIZE: usize = 2 << 20;
    let mut builder = Builder::new().name(name.into()).stack_size(STACK_SIZE);
    builder.0.stands_for_thread = true;
    builder.spawn(main)
}

/// Runs `f` as a task of `handle`'s runtime, and passes on its result or its panic.
#[track_caller]
pub(crate) fn run_on<F: FnOnce() -> T + Send, T: Send>(handle: &Handle, f: F) -> T {
    let (loan, _lender) = (host::lend(), Carrier::count_lender());
    let f = move || {
        let _loan = loan;
        f()
    };
    // SAFETY: the task is joined before this returns, and nothing in between can unwind.
    let task = unsafe { Builder::new().launch(Some(handle.context()), f) };
    super::join::join(super::spawned(task)).unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Likewise for a local runtime, which this runs meanwhile.
#[track_caller]
pub(super) fn run_locally<T>(runtime: &LocalRuntime, f: impl FnOnce() -> T) -> T {
    let worker = &runtime.worker;
    if let Err(error) = worker.check_can_run() {
        panic!("{error}");
    }
    // SAFETY: the runtime runs its tasks only on this thread. The task is run to its end before this
    // returns, and nothing in between can unwind: `run_until` fails only as the check above does.
    let task = super::spawned(unsafe { Builder::new().launch(Some(worker.context()), f) });
    runtime
        .enter(|| worker.run_until(|| task.thread().0.is_done()))
        .expect("the thread is free");
    task.into_result()
        .unwrap_or_else(|payload| panic::resume_unwind(payload))
}
