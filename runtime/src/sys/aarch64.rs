//! aarch64, AAPCS64.

use std::arch::asm;

/// The stack pointer and the callee-saved registers: x19 to x29, and d8 to d15, into which
/// compilers also spill pointers.
#[derive(Default)]
pub(crate) struct Registers {
    pub(crate) stack_pointer: usize,
    /// Where they were captured, from which a debugger unwinds.
    pub(crate) program_counter: usize,
    pub(crate) saved: [usize; 19],
}

impl Registers {
    /// Afterwards, each value that the callers still need is in `self` or above its stack
    /// pointer: the clobber list leaves the compiler no other register to keep one in.
    #[inline(always)]
    pub(crate) fn capture(&mut self) {
        // SAFETY: the code fills `saved` and changes nothing else.
        unsafe {
            asm!(
                "stp x19, x20, [x0]",
                "stp x21, x22, [x0, 16]",
                "stp x23, x24, [x0, 32]",
                "stp x25, x26, [x0, 48]",
                "stp x27, x28, [x0, 64]",
                "stp d8, d9, [x0, 80]",
                "stp d10, d11, [x0, 96]",
                "stp d12, d13, [x0, 112]",
                "stp d14, d15, [x0, 128]",
                "str x29, [x0, 144]",
                "mov x1, sp",
                "adr x2, .",
                lateout("x2") self.program_counter,
                in("x0") self.saved.as_mut_ptr(),
                lateout("x1") self.stack_pointer,
                clobber_abi("C"),
            );
        }
    }
}

/// The frame pointer's number in unwind tables.
pub(super) const FRAME_POINTER: libc::c_int = 29;

/// Calls `_Unwind_Backtrace`. It borrows `frame_pointer` meanwhile, so by its table the unwinder takes
/// it for that frame, and goes on with that frame's caller.
///
/// # Safety
///
/// As for [`callers_of`](super::unwind::callers_of).
#[unsafe(naked)]
pub(super) unsafe extern "C" fn backtrace_from(
    step: super::unwind::Step,
    data: *mut libc::c_void,
    frame_pointer: usize,
) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, x2",
        ".cfi_def_cfa_register x29",
        "bl {}",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        sym super::unwind::_Unwind_Backtrace,
    )
}

/// The address from which Linux's ABI finds thread-locals. The register is read at every call.
#[inline(always)]
pub(super) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: it reads a register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags)) };
    pointer
}

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    // SAFETY: a prefetch changes nothing and never faults.
    unsafe {
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly))
    };
}

/// The body of a naked C function of five word-sized parameters. It goes on in `$target`, which
/// takes the function's return address as a sixth.
#[doc(hidden)]
#[macro_export]
macro_rules! pass_return_address_to {
    ($target:path) => {
        ::std::arch::naked_asm!(
            ".cfi_startproc",
            "mov x5, x30",
            "b {}",
            ".cfi_endproc",
            sym $target,
        )
    };
}
