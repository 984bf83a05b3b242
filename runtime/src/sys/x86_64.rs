//! x86_64, System V ABI.

use std::arch::asm;
use std::mem::MaybeUninit;

/// The stack pointer and the callee-saved registers: rbx, rbp and r12 to r15.
pub(crate) struct Registers {
    pub(crate) stack_pointer: usize,
    pub(crate) saved: [usize; 6],
}

impl Registers {
    /// Afterwards, each value that the callers still need is in the result or above its stack
    /// pointer: the clobber list leaves the compiler no other register to keep one in.
    #[inline(always)]
    pub(crate) fn capture() -> Registers {
        let mut saved = MaybeUninit::<[usize; 6]>::uninit();
        let stack_pointer;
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
                in("rdi") saved.as_mut_ptr(),
                lateout("rax") stack_pointer,
                clobber_abi("C"),
            );
            Registers {
                stack_pointer,
                saved: saved.assume_init(),
            }
        }
    }
}
