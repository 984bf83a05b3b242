//! The thread pointer of aarch64, which is the register `tpidr_el0`.

use libc::{c_int, c_void};
use std::arch::{asm, naked_asm};

/// Every processor can set the pointer.
pub(super) fn detect_features() {}

/// # Safety
///
/// `pointer` is a descriptor's, and the calling function uses no thread-local.
#[inline(always)]
pub(super) unsafe fn set_thread_pointer(pointer: usize) {
    // SAFETY: the caller's promise.
    unsafe { asm!("msr tpidr_el0, {}", in(reg) pointer, options(nostack, preserves_flags)) };
}

/// Pushes the registers that a call must keep, stores the stack pointer at `saved`, and ends the
/// kernel thread. It returns when a new thread passes that stack pointer to [`continue_thread`].
#[unsafe(naked)]
pub(super) unsafe extern "C" fn leave_thread(saved: *mut usize) {
    naked_asm!(
        "stp x29, x30, [sp, -160]!",
        "stp x19, x20, [sp, 16]",
        "stp x21, x22, [sp, 32]",
        "stp x23, x24, [sp, 48]",
        "stp x25, x26, [sp, 64]",
        "stp x27, x28, [sp, 80]",
        "stp d8, d9, [sp, 96]",
        "stp d10, d11, [sp, 112]",
        "stp d12, d13, [sp, 128]",
        "stp d14, d15, [sp, 144]",
        "mov x1, sp",
        "str x1, [x0]",
        "mov x0, 0",
        "mov x8, {exit}",
        "svc 0",
        "brk 0",
        exit = const libc::SYS_exit,
    )
}

/// See [`leave_thread`]. It never returns to its own caller.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn continue_thread(saved: *mut c_void) -> c_int {
    naked_asm!(
        // `clone` calls this through a register, which needs a landing pad: `bti c`.
        "hint 34",
        "mov sp, x0",
        "ldp x19, x20, [sp, 16]",
        "ldp x21, x22, [sp, 32]",
        "ldp x23, x24, [sp, 48]",
        "ldp x25, x26, [sp, 64]",
        "ldp x27, x28, [sp, 80]",
        "ldp d8, d9, [sp, 96]",
        "ldp d10, d11, [sp, 112]",
        "ldp d12, d13, [sp, 128]",
        "ldp d14, d15, [sp, 144]",
        "ldp x29, x30, [sp], 160",
        "ret",
    )
}
