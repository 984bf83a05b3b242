//! A blocking call that borrows from its caller.
#![allow(unsafe_code)]

use super::{BlockingJob, BlockingPool};
use crate::host;
use crate::task::Carrier;
use std::io;

/// Like [`blocking`](super::blocking), for a closure that borrows from the caller.
///
/// It returns only when `work` has ended, whatever the caller's deadline or cancellation. With it
/// a pinned task makes a slow call without holding up the other tasks of its worker.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// let mut numbers = vec![3, 1, 2];
/// sapwood::blocking_scoped(|| numbers.sort());
/// assert_eq!(numbers, [1, 2, 3]);
/// ```
///
/// What it borrows must be safe to use from another thread:
///
/// ```compile_fail,E0277
/// # use sapwood_runtime as sapwood;
/// let unshared = std::cell::Cell::new(0);
/// sapwood::blocking_scoped(|| unshared.get());
/// ```
///
/// # Panics
///
/// If `work` panics, or if the pool has no thread and cannot start one.
pub fn blocking_scoped<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    scoped(&super::POOL, work).unwrap_or_else(|(_, error)| panic!("{error}"))
}

/// [`blocking_scoped`] on `pool`. If that has no thread and cannot start one, `work` comes back.
pub fn run_scoped<T: Send, F: FnOnce() -> T + Send>(
    pool: &'static BlockingPool,
    work: F,
) -> Result<T, F> {
    scoped(pool, work).map_err(|(work, _)| work)
}

fn scoped<T: Send, F: FnOnce() -> T + Send>(
    pool: &'static BlockingPool,
    work: F,
) -> Result<T, (F, io::Error)> {
    let (mut work, mut result) = (Some(work), None);
    let mut call = || result = work.take().map(|work| work());
    let (loan, _lender) = (host::lend(), Carrier::count_lender());
    let call = Borrowed::new(&mut call);
    let job = pool.submit(move || {
        let _loan = loan;
        // SAFETY: `join` returns or unwinds only once the job has run, one that is refused never runs,
        // and `call` is not used meanwhile. The job holds a raw pointer, which may dangle afterwards.
        unsafe { call.run() };
    });
    match job.map(BlockingJob::join) {
        Ok(()) => Ok(result.expect("the job has run")),
        Err(error) => Err((work.expect("the job has not run"), error)),
    }
}

/// A pointer to a closure, without its lifetime.
struct Borrowed(*mut (dyn FnMut() + Send));

// SAFETY: it stands for a `&mut` to a closure that is `Send`.
unsafe impl Send for Borrowed {}

impl Borrowed {
    fn new<'a>(call: &'a mut (dyn FnMut() + Send + 'a)) -> Borrowed {
        type Pointer<'a> = *mut (dyn FnMut() + Send + 'a);
        // SAFETY: the two pointer types differ only in a lifetime.
        Borrowed(unsafe { std::mem::transmute::<Pointer<'a>, Pointer<'static>>(call) })
    }

    /// # Safety
    ///
    /// The borrow that this was made from has not ended.
    unsafe fn run(self) {
        // SAFETY: the caller's promise.
        unsafe { (*self.0)() }
    }
}
