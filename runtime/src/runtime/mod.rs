//! A runtime: its settings, its start and end, and handles to it.

mod builder;
pub(crate) mod env;
pub(crate) mod exit;
mod local;
mod shutdown;
#[cfg_attr(not(feature = "sim"), path = "unsimulated.rs")]
pub(crate) mod simulated;
mod stats;

pub use builder::RuntimeBuilder;
pub use local::LocalRuntime;
pub use shutdown::ShutdownReport;
pub use stats::Stats;

use crate::scheduler::{Backend, Context, Scheduler};
use crate::support::per_thread::PerThread;
use crate::support::process_local::ProcessLocal;
use std::sync::Arc;
use std::{fmt, io};

static DEFAULT: ProcessLocal<Runtime> = ProcessLocal::new();

/// Calls `f` with the caller's context, or else that of the default runtime, which this starts.
/// `f` must not park or run the user's code.
#[inline]
pub(crate) fn with_current<R>(f: impl FnOnce(&Context) -> io::Result<R>) -> io::Result<R> {
    Context::with_current(|context| {
        f(match context {
            Some(context) => context,
            None => &start_default()?.handle.context,
        })
    })
}

#[inline(never)]
pub(crate) fn start_default() -> io::Result<&'static Runtime> {
    DEFAULT.get_or_try_init(|| {
        let mut builder = Runtime::builder();
        builder.is_default = true;
        builder.build()
    })
}

/// The default runtime, if it has been started.
pub fn default_runtime() -> Option<Handle> {
    let default = DEFAULT.get_or_try_init(|| Err(()));
    default.ok().map(|default| default.handle.clone())
}

/// A set of workers and the tasks that run on them. Several may live in one process.
///
/// Dropping it calls [`shutdown`](Runtime::shutdown) with a limit of 100 ms.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// let runtime = sapwood::Runtime::builder().workers(2).build()?;
/// let sum = runtime.run(|| sapwood::thread::spawn(|| 20).join().unwrap() + 22);
/// assert_eq!(sum, 42);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Runtime {
    handle: Handle,
    pub(crate) simulation: Option<simulated::SimulationThread>,
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("handle", &self.handle)
            .finish()
    }
}

impl Runtime {
    /// The settings for a new runtime.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// A handle, which can be cloned and sent to other threads.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

/// A reference to a [`Runtime`] that does not keep it running.
#[derive(Clone)]
pub struct Handle {
    context: Arc<Context>,
}

impl Handle {
    fn of_new_runtime(context: Arc<Context>) -> Handle {
        crate::debug::register(context.scheduler());
        exit::watch_for(context.scheduler());
        if context.scheduler().config().prints_stats {
            stats::print_at_end(context.scheduler());
        }
        Handle { context }
    }

    /// The caller's runtime, or else the default one, which this starts.
    ///
    /// # Panics
    ///
    /// If the default runtime cannot start, as with a bad variable.
    pub fn current() -> Handle {
        Handle::try_current()
            .map_or_else(|| start_default().map(|default| default.handle.clone()), Ok)
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// The caller's runtime, if it has one. It never starts the default runtime.
    ///
    /// A task has one, and so have an attached thread and a blocking job that one of those submitted.
    pub fn try_current() -> Option<Handle> {
        Context::current().map(|context| Handle { context })
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    pub(crate) fn scheduler(&self) -> &Arc<Scheduler> {
        self.context.scheduler()
    }

    /// What runs the tasks.
    pub fn backend(&self) -> Backend {
        self.scheduler().config().backend
    }

    /// Whether each task has thread-locals of its own, as by default and on the thread backend.
    /// Otherwise tasks [share their worker's](RuntimeBuilder::share_thread_locals).
    pub fn has_own_thread_locals(&self) -> bool {
        self.backend() == Backend::Threads || self.scheduler().config().glibc.is_some()
    }

    /// Why green tasks cannot have their own thread-locals in this process, if the runtime wanted
    /// that. It has then taken the thread backend, unless green was asked for by name.
    ///
    /// They need glibc 2.34 or later, linked dynamically, and Sapwood must not have been loaded with
    /// `dlopen`. A check of glibc's behaviour runs as the first runtime starts.
    pub fn fallback_reason(&self) -> Option<&'static str> {
        self.scheduler().config().fallback_reason
    }

    /// The number of workers that was asked for. The thread backend starts none.
    pub fn workers(&self) -> usize {
        self.scheduler().config().workers
    }

    /// The counters as they stand.
    pub fn stats(&self) -> Stats {
        stats::read(self.scheduler())
    }
}

impl std::panic::UnwindSafe for Handle {}
impl std::panic::RefUnwindSafe for Handle {}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("backend", &self.backend())
            .field("workers", &self.workers())
            .finish()
    }
}
