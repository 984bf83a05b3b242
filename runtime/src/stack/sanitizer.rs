//! Keeping AddressSanitizer informed of stack switches, if the process has it.
//!
//! It needs to know which stack a thread is on, or a `longjmp` or an exception leaves poison behind.
//! It does not compare that with the stack pointer, so both halves of each announcement are made on
//! the task's side of the switch, and a worker's loop has no part in this.
//!
//! Its leak detector scans only the stack that each thread is on. So the live part of any other is
//! registered as a root, with its fake frames. It takes a task with its own thread-locals for a thread
//! that it cannot stop, so the stack of a running task is a root too.

use crate::support::process_local::ProcessLocal;
use crate::sys::asan::{self, FakeStack, Fiber, Root};
use crate::sys::{self, Registers};
use parking_lot::Mutex;
use std::cell::Cell;
use std::ops::Range;
use std::sync::Once;

pub(crate) use asan::is_present;

thread_local! {
    /// While the thread runs a green task, the stack that it has left for that, and the task's.
    static OWN: Cell<Option<(Fiber, Range<usize>)>> = const { Cell::new(None) };
}

/// Those of stacks that are no longer in use. They are reused and not destroyed, since making one is
/// slow, and since Sapwood's outermost frames are still on it if they are instrumented too.
fn spare_fake_stacks() -> &'static Mutex<Vec<FakeStack>> {
    static SPARE: ProcessLocal<Mutex<Vec<FakeStack>>> = ProcessLocal::new();
    SPARE.get_or_default()
}

fn new_fiber(stack: Range<usize>) -> Fiber {
    Fiber {
        fake: spare_fake_stacks().lock().pop().unwrap_or_default(),
        low: stack.start,
        size: stack.len(),
    }
}

fn recycle(fiber: Fiber) {
    if fiber.fake != FakeStack::default() {
        spare_fake_stacks().lock().push(fiber.fake);
    }
}

#[inline(never)]
fn enter_task(task: Fiber) {
    static WATCH_EXIT: Once = Once::new();
    WATCH_EXIT.call_once(|| sys::at_exit(task_may_be_exiting));
    let stack = task.low..task.low + task.size;
    asan::add_root(stack.clone());
    OWN.set(Some((asan::exchange(task), stack)));
}

/// Runs before the leak detector, which would not find the caller's fake frames.
extern "C" fn task_may_be_exiting() {
    if let Some((own, stack)) = OWN.take() {
        let mut registers = Registers::default();
        registers.capture();
        let roots = keep_scanned(&stack, &registers);
        roots.into_iter().for_each(std::mem::forget);
        OWN.set(Some((own, stack)));
    }
}

#[inline(never)]
fn leave_task() -> Fiber {
    let (own, stack) = OWN.take().expect("the thread has entered a task");
    asan::remove_root(stack);
    asan::exchange(own)
}

/// The caller is a green task that has just started on `stack`.
pub(crate) fn task_started(stack: Range<usize>) {
    if is_present() {
        enter_task(new_fiber(stack));
    }
}

/// The caller is a green task that is about to leave its stack for good.
pub(crate) fn task_ended() {
    if is_present() {
        recycle(leave_task());
    }
}

/// Calls `switch`, in which a green task leaves `stack` and comes back on any thread.
#[cold]
#[inline(never)]
pub(crate) fn suspend(stack: Range<usize>, switch: impl FnOnce()) {
    let mut registers = Registers::default();
    registers.capture();
    let _scanned = keep_scanned(&stack, &registers);
    let task = leave_task();
    switch();
    enter_task(task);
    // The copy must stay in this frame until now.
    std::hint::black_box(&registers);
}

/// The caller has just moved to `stack`, and goes back once the result is dropped.
pub(super) fn visit(stack: Range<usize>) -> Option<impl Drop> {
    let root = is_present().then(|| Root::new(stack.clone()))?;
    let outer = asan::exchange(new_fiber(stack));
    Some(scopeguard::guard((), move |()| {
        recycle(asan::exchange(outer));
        drop(root);
    }))
}

/// The roots for `stack` from `lowest` up, and for the fake frames of the callers, which are on it
/// above `pointer`.
fn roots(stack: Range<usize>, lowest: usize, pointer: usize) -> Vec<Root> {
    // The host may have switched to a stack that it has not declared.
    if !stack.contains(&pointer) {
        return Vec::new();
    }
    // SAFETY: this is the live part of the stack that we are on.
    let mut ranges = unsafe { asan::fake_frames(pointer..stack.end) };
    ranges.push(lowest..stack.end);
    ranges.into_iter().map(Root::new).collect()
}

/// Keeps what the callers point to from being taken for leaks, until the result is dropped. They are
/// on `stack`, and the innermost has captured `registers` in its frame.
pub(crate) fn keep_scanned(stack: &Range<usize>, registers: &Registers) -> Vec<Root> {
    let pointer = registers.stack_pointer;
    match is_present() {
        true => roots(stack.clone(), pointer, pointer),
        false => Vec::new(),
    }
}

/// Likewise for all of the thread's own stack, until the result is dropped.
pub(crate) fn keep_thread_scanned() -> Vec<Root> {
    let Some(Ok(stack)) = is_present().then(sys::thread_stack) else {
        return Vec::new();
    };
    let mut registers = Registers::default();
    registers.capture();
    roots(stack.clone(), stack.start, registers.stack_pointer)
}
