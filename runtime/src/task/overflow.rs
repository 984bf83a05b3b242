//! The report of a stack overflow.
//!
//! A task cannot be recovered from a fault at an arbitrary instruction, so the process aborts.
#![allow(unsafe_code)]

use super::current;
use crate::stack::Stack;
use crate::symbols::generated::with_first_name;
use crate::sys::{self, SignalStack};
use std::cell::Cell;
use std::ops::Range;

/// The size of stack that [`with_signal_stack`] wants. wasmtime replaces a smaller one with its own,
/// which it unmaps with the task's thread-locals, while the worker still has it.
pub(crate) const SIGNAL_STACK: usize = 256 << 10;

/// Installs the fault handler for the process, once.
pub(crate) fn install_handler() {
    sys::catch_faults(report_if_overflow);
}

/// Runs `f` with `stack` as the thread's signal stack, on which an overflow can be reported. Under
/// a C `main`, std gives threads none.
pub(crate) fn with_signal_stack<R>(stack: &mut Stack, f: impl FnOnce() -> R) -> R {
    // SAFETY: the stack is borrowed for longer than `_installed` lives.
    let _installed = unsafe { SignalStack::install(stack.usable()) };
    let _exposed = sys::thread_state::expose_to_signal_handlers();
    f()
}

/// Runs in a signal handler: no allocation and no lock.
fn report_if_overflow(touched: Range<usize>, instruction: usize) {
    current::peek_task(|task| {
        let (guard, usable) = task.frames.guard_and_usable();
        if touched.start.max(guard.start) >= touched.end.min(guard.end) {
            return;
        }
        let variable = task
            .scheduler()
            .map_or("", |own| &own.common().stack_variable);
        // The fault may be in a function that generated code has called, whose return address is near.
        let innermost = usable
            .clone()
            .take(64 << 10)
            .skip_while(|at| at % 8 != 0)
            .step_by(8);
        // SAFETY: the stack is the task's own, and is readable.
        let words =
            innermost.map(|at| unsafe { (at as *const usize).read_volatile() }.wrapping_sub(1));
        with_first_name(std::iter::once(instruction).chain(words), |name| {
            sys::abort(format_args!(
                "stack overflow in {}, {}{}{}: its stack is {} KiB\n\
                 sapwood: raise it with {variable}, or with the `stack_size` of the runtime or the task",
                task.label(),
                task.source(),
                name.map_or("", |_| ", in "),
                name.unwrap_or_default(),
                usable.len() >> 10,
            ))
        });
    });
}

/// Gives the calling thread a signal stack for the rest of its life, unless it has one.
pub(crate) fn ensure_signal_stack(
    make: impl FnOnce() -> std::io::Result<Stack>,
) -> std::io::Result<()> {
    thread_local!(static OWN: Cell<Option<(SignalStack, Stack)>> = const { Cell::new(None) });
    if !SignalStack::is_installed() {
        let stack = make()?;
        // SAFETY: the stack is kept with the guard, and is dropped after it.
        let installed = unsafe { SignalStack::install(stack.usable()) };
        let own = (installed, stack);
        // A thread that is ending does without.
        let _ = OWN.try_with(|slot| slot.set(Some(own)));
    }
    Ok(())
}
