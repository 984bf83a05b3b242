//! A pool of threads as programs see it.

use std::time::Duration;
use std::{fmt, io};

use super::job::{BlockingJob, Entry};
use super::simulated;
use crate::os_thread::pool::ThreadPool;
use crate::simulation;
use crate::wait::Wait;
use crate::{Deadline, WaitError, cancel};

/// A bounded set of threads for work that cannot park.
///
/// Threads start when work arrives and retire when idle. Give a kind of call that may hang a pool of
/// its own, and it cannot starve the others. A pool belongs to the process, not to a runtime, and
/// starts afresh in a forked child.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// use sapwood::BlockingPool;
/// use std::time::Duration;
///
/// static DATABASE: BlockingPool = BlockingPool::new("database", 8);
///
/// let rows = DATABASE.run_within(Duration::from_secs(30), || vec!["a", "b"])?;
/// assert_eq!(rows.len(), 2);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct BlockingPool(ThreadPool);

impl BlockingPool {
    /// Describes a pool of at most `max_threads` threads, each called `name`.
    ///
    /// # Panics
    ///
    /// If `max_threads` is zero.
    pub const fn new(name: &'static str, max_threads: usize) -> Self {
        assert!(max_threads > 0, "a blocking pool needs at least one thread");
        Self(ThreadPool::new(name, max_threads))
    }

    /// Sets how long a thread waits for work before it retires. The default is ten seconds.
    #[must_use]
    pub const fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.0.idle_timeout = timeout;
        self
    }

    /// How many threads the pool has now, busy or idle.
    pub fn threads(&'static self) -> usize {
        self.0.threads()
    }

    /// Runs `work` on the pool and parks until it returns. A panic in `work` carries on in the caller.
    ///
    /// # Errors
    ///
    /// A [`WaitError`] at `limit`, at the enclosing deadline or on cancellation. Work that has not
    /// started by then is dropped; work that has runs to its end, and its result is dropped. Also
    /// the error of [`submit`](Self::submit).
    pub fn run_within<T: Send + 'static>(
        &'static self,
        limit: impl Into<Deadline>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let limit = limit.into();
        cancel::check()?;
        if limit.has_passed() {
            return Err(WaitError::TimedOut.into());
        }
        let job = self.submit(work)?;
        job.finished(Wait::fallible(&self.0.name, limit))?;
        Ok(job.join())
    }

    /// Queues `work` and returns without waiting for it.
    ///
    /// If one of the pool's own threads submits work and no other can take it, it runs the work
    /// itself, at once. Otherwise a full pool could wait for itself.
    ///
    /// # Errors
    ///
    /// If the pool has no thread and cannot start one. If it has any, the work waits for them.
    pub fn submit<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<BlockingJob<T>> {
        let (mut job, work) = BlockingJob::new(work);
        job.entry = if simulation::is_active() {
            let submitted = simulation::with(|own| simulated::submit(own, &self.0, work));
            submitted.transpose()?.flatten().map(Entry::Simulated)
        } else {
            self.0
                .submit(work)
                .map_err(|(_, error)| error)?
                .map(Entry::Pool)
        };
        Ok(job)
    }
}

impl fmt::Debug for BlockingPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockingPool")
            .field("name", &self.0.name)
            .field("max_threads", &self.0.max_threads)
            .field("idle_timeout", &self.0.idle_timeout)
            .finish_non_exhaustive()
    }
}
