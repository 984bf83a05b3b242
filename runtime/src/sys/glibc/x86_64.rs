//! The thread pointer of x86_64, which is the base of the `fs` segment.

use libc::{c_int, c_void};
use std::arch::{asm, naked_asm};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HAS_WRFSBASE: AtomicBool = AtomicBool::new(false);

/// Looks for the instruction that sets the pointer. Without it, as under valgrind or before Linux
/// 5.9, each change is a system call.
pub(super) fn detect_features() {
    const HWCAP2_FSGSBASE: u64 = 2;
    // SAFETY: it has no preconditions.
    let features = unsafe { libc::getauxval(libc::AT_HWCAP2) };
    HAS_WRFSBASE.store(features & HWCAP2_FSGSBASE != 0, Relaxed);
}

/// # Safety
///
/// `pointer` is a descriptor's, and the calling function uses no thread-local.
#[inline(always)]
pub(super) unsafe fn set_thread_pointer(pointer: usize) {
    const ARCH_SET_FS: usize = 0x1002;
    // SAFETY: the caller's promise. The system call is made directly, as libc's might set `errno`.
    unsafe {
        if HAS_WRFSBASE.load(Relaxed) {
            asm!("wrfsbase {}", in(reg) pointer, options(nostack, preserves_flags));
        } else {
            asm!(
                "syscall",
                inlateout("rax") libc::SYS_arch_prctl => _,
                in("rdi") ARCH_SET_FS,
                in("rsi") pointer,
                lateout("rcx") _,
                lateout("r11") _,
                options(nostack),
            );
        }
    }
}

/// Pushes the registers that a call must keep, stores the stack pointer at `saved`, and ends the
/// kernel thread. It returns when a new thread passes that stack pointer to [`continue_thread`].
#[unsafe(naked)]
pub(super) unsafe extern "C" fn leave_thread(saved: *mut usize) {
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15",
        "mov [rdi], rsp",
        "xor edi, edi",
        "mov eax, {exit}",
        "syscall",
        "ud2",
        exit = const libc::SYS_exit,
    )
}

/// See [`leave_thread`]. It never returns to its own caller.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn continue_thread(saved: *mut c_void) -> c_int {
    naked_asm!(
        "mov rsp, rdi",
        "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "ret",
    )
}
