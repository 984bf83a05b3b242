//! How much stack the caller has, and how to get more.
#![allow(unsafe_code)]

use crate::runtime::with_current;
use crate::stack;
use crate::task::current::with_task;
use crate::world;
use std::io;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

/// The addresses of the stack that the caller is on, without its guard. It grows down from `end`.
///
/// # Panics
///
/// On a plain thread whose stack the system cannot describe.
pub fn stack_bounds() -> Range<usize> {
    with_task(|task| task.frames.bounds())
}

/// The bytes between the caller's frame and the guard. Panics as [`stack_bounds`] does.
#[inline]
pub fn stack_remaining() -> usize {
    with_task(|task| task.frames.room_left())
}

/// Runs `f` on a fresh stack of at least `size` bytes.
///
/// `f` may wait, panic and nest further calls. A collector sees every stack of the chain.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// use sapwood::vm;
///
/// assert!(vm::with_stack(8 << 20, vm::stack_remaining)? > 7 << 20);
/// # std::io::Result::Ok(())
/// ```
///
/// # Errors
///
/// If `size` is over 1 GiB or the stack cannot be mapped. `f` has not run.
pub fn with_stack<R>(size: usize, f: impl FnOnce() -> R) -> io::Result<R> {
    let size = stack::size_for(size)?;
    let runtime = with_current(|context| Ok(context.scheduler().clone()))?;
    let mut stack = runtime.stacks.take(size)?;
    let run = AssertUnwindSafe(|| with_task(|task| task.run_on_stack(&mut stack, f)));
    let result = panic::catch_unwind(run);
    runtime.return_stack(stack);
    Ok(result.unwrap_or_else(|payload| panic::resume_unwind(payload)))
}

/// Calls `switch`, in which the VM moves to a stack of its own and later comes back, as it does to
/// resume one of its coroutines.
///
/// `stack` is that stack's addresses, and `guard` the size of the protected range below it, or 0.
/// Until `switch` returns, [`stack_bounds`], the overflow report and a collector treat it as they do
/// a stack from [`with_stack`], so the task may wait there. Calls nest. The frames of `switch`
/// itself are not scanned, and neither is the stack once `switch` has returned.
///
/// # Safety
///
/// `stack` stays readable until `switch` returns. `switch` calls nothing of Sapwood's except while
/// it is on `stack`, and any Sapwood call that begins there returns before `switch` does.
///
/// # Errors
///
/// If `stack` is empty or does not end on a word boundary. `switch` has not run.
pub unsafe fn declare_stack<R>(
    stack: Range<usize>,
    guard: usize,
    switch: impl FnOnce() -> R,
) -> io::Result<R> {
    if stack.is_empty() || !stack.end.is_multiple_of(size_of::<usize>()) {
        let why = format!("the stack {stack:#x?} is empty or does not end on a word boundary");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
    }
    Ok(with_task(|task| {
        let announce = |stack| {
            task.cross_for_stack_hook(world::enter);
            task.announce_stack(Some(stack));
            task.cross_for_stack_hook(world::leave);
        };
        let outer = task.frames.bounds();
        announce(stack.clone());
        let _back = scopeguard::guard((), |()| announce(outer));
        // SAFETY: the caller's promise. Only Sapwood's calls take snapshots.
        unsafe { task.frames.on_declared_stack(stack, guard, switch) }
    }))
}
