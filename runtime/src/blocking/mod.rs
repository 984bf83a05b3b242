//! Runs code that cannot park on threads set aside for it, while the caller parks.

mod job;
mod pool;
mod scoped;
mod simulated;

use std::io;

pub use job::BlockingJob;
pub use pool::BlockingPool;
pub use scoped::{blocking_scoped, run_scoped};

use crate::Deadline;

static POOL: BlockingPool = BlockingPool::new("sapwood-blocking", 512);

/// Runs `work` on another thread and parks until it returns, so that it holds up no other task.
///
/// Use it for C libraries, `std`'s own I/O and long computations. Up to 512 calls run at once in a
/// process, and more wait their turn. `work` runs outside the calling task: it does not see that
/// task's locals, deadline or cancellation. What it spawns runs on the caller's runtime.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// let sum = sapwood::blocking(|| (1..=100).sum::<u32>());
/// assert_eq!(sum, 5050);
/// ```
///
/// # Panics
///
/// If `work` panics, or if the pool has no thread and cannot start one.
pub fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match POOL.submit(work) {
        Ok(job) => job.join(),
        Err(error) => panic!("{error}"),
    }
}

/// Like [`blocking`], but gives up at `limit`, at the enclosing deadline or on cancellation.
///
/// See [`BlockingPool::run_within`] for what then becomes of `work`.
pub fn blocking_within<T: Send + 'static>(
    limit: impl Into<Deadline>,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    POOL.run_within(limit, work)
}
