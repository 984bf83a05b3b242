//! x86_64, System V ABI.

use std::arch::asm;
use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

/// The stack pointer and the callee-saved registers: rbx, rbp and r12 to r15.
#[derive(Default)]
pub(crate) struct Registers {
    pub(crate) stack_pointer: usize,
    /// Where they were captured, from which a debugger unwinds.
    pub(crate) program_counter: usize,
    pub(crate) saved: [usize; 6],
}

impl Registers {
    /// Afterwards, each value that the callers still need is in `self` or above its stack
    /// pointer: the clobber list leaves the compiler no other register to keep one in.
    #[inline(always)]
    pub(crate) fn capture(&mut self) {
        // SAFETY: the code fills `saved` and changes nothing else. Without `nostack` the compiler
        // keeps nothing in the red zone.
        unsafe {
            asm!(
                "mov [rdi], rbx",
                "mov [rdi + 8], rbp",
                "mov [rdi + 16], r12",
                "mov [rdi + 24], r13",
                "mov [rdi + 32], r14",
                "mov [rdi + 40], r15",
                "mov rax, rsp",
                "lea rcx, [rip]",
                lateout("rcx") self.program_counter,
                in("rdi") self.saved.as_mut_ptr(),
                lateout("rax") self.stack_pointer,
                clobber_abi("C"),
            );
        }
    }
}

/// The frame pointer's number in unwind tables.
pub(super) const FRAME_POINTER: libc::c_int = 6;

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
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rdx",
        ".cfi_def_cfa_register rbp",
        "call {}",
        "pop rbp",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "ret",
        ".cfi_endproc",
        sym super::unwind::_Unwind_Backtrace,
    )
}

/// The address from which Linux's ABI finds thread-locals. The register is read at every call.
#[inline(always)]
pub(super) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI has the first word at the thread pointer point to itself.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(nostack, preserves_flags, readonly)) };
    pointer
}

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    // SAFETY: a prefetch changes nothing and never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address)) };
}

/// The body of a naked C function of five word-sized parameters. It goes on in `$target`, which
/// takes the function's return address as a sixth.
#[doc(hidden)]
#[macro_export]
macro_rules! pass_return_address_to {
    ($target:path) => {
        ::std::arch::naked_asm!(
            ".cfi_startproc",
            "mov r9, [rsp]",
            "jmp {}",
            ".cfi_endproc",
            sym $target,
        )
    };
}
