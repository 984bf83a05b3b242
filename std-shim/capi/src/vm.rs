//! A task's safepoints, stack and words for the embedder.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use sapwood_runtime::vm;

use crate::handle::{self, Handle, Object};
use crate::pointer::{Callback, required, text};
use crate::status::{Status, guard, value};

/// Gives way if the task's time slice is over or a collector is waiting.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_safepoint() {
    value(vm::safepoint);
}

/// A word that is non-zero when the caller should call `sapwood_safepoint`. Read it with a relaxed
/// atomic load. A task may keep the address until it ends.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_safepoint_flag() -> *const u32 {
    value(vm::safepoint_flag)
}

impl Object for vm::CodeName {}

/// Has dumps and reports call the `size` bytes of generated code at `start` by `name`, which is copied,
/// until `out` is closed. Ranges may nest, and the innermost counts.
///
/// Wherever it makes a call, the code must have an unwind table or a frame pointer. That points to the
/// saved one and the return address, at the top of the frame.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_name_code(
    start: *const c_void,
    size: usize,
    name: *const c_char,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    let code = start.addr()..start.addr().saturating_add(size);
    handle::create(out, || {
        // SAFETY: the caller keeps to the header.
        Ok(unsafe { vm::name_code(code, text(name, "name")?) })
    })
}

/// Calls `body` with safepoints turned off.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_without_preemption(body: Callback, arg: *mut c_void) -> Status {
    guard(|| required(body, "body").map(|body| vm::without_preemption(|| body(arg))))
}

/// Calls `body`, which must not touch the VM's heap, with the task counted as stopped.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_native(body: Callback, arg: *mut c_void) -> Status {
    guard(|| required(body, "body").map(|body| vm::native(|| body(arg))))
}

/// Calls `body` on a fresh stack of at least `size` bytes, up to 1 GiB.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_with_stack(size: usize, body: Callback, arg: *mut c_void) -> Status {
    guard(|| {
        let body = required(body, "body")?;
        Ok(vm::with_stack(size, || body(arg))?)
    })
}

/// Calls `enter`, in which the host switches to its own stack from `low` to `high` and later comes
/// back. `guard_size` is the size of the protected range below `low`, or 0. Meanwhile the task may wait
/// on that stack, and its bounds, overflow report and segments cover it. Calls nest.
///
/// `enter` calls Sapwood only while it is on that stack, and each such call returns before `enter`
/// does. The frames of `enter` itself are not scanned, nor is the stack once `enter` has returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_declare_stack(
    low: usize,
    high: usize,
    guard_size: usize,
    enter: Callback,
    arg: *mut c_void,
) -> Status {
    guard(|| {
        let enter = required(enter, "enter")?;
        // SAFETY: the caller keeps to the header.
        Ok(unsafe { vm::declare_stack(low..high, guard_size, || enter(arg)) }?)
    })
}

/// Stores the addresses of the caller's stack, which grows down from `high`.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_stack_bounds(
    low: Option<&mut MaybeUninit<usize>>,
    high: Option<&mut MaybeUninit<usize>>,
) -> Status {
    guard(|| {
        let bounds = vm::stack_bounds();
        required(low, "low")?.write(bounds.start);
        required(high, "high")?.write(bounds.end);
        Ok(())
    })
}

/// The bytes of stack that the caller has left, or 0 if the system cannot tell.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_stack_remaining() -> usize {
    value(vm::stack_remaining)
}

/// The calling task's word for the embedder. It follows the task from thread to thread.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_slot() -> *mut c_void {
    value(vm::slot).cast()
}

/// Sets `sapwood_slot`.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_set_slot(slot: *mut c_void) {
    value(|| vm::set_slot(slot.cast()));
}

/// The pointer that a collector sees for the calling task even before it starts, and between its
/// end and its join.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_root() -> *mut c_void {
    value(vm::root).cast()
}

/// Sets `sapwood_root`.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_set_root(root: *mut c_void) {
    value(|| vm::set_root(root.cast()));
}
