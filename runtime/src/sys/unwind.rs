//! The unwinder that std links for its panics. The `backtrace` crate has it too, but does not tell the
//! frame pointer, which is the only way on from code that has no unwind table.

use super::arch;
use libc::{c_int, c_void};
use std::ptr;

/// A function at the call that it is making.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    /// Zero beyond the outermost frame.
    pub(crate) return_address: usize,
    pub(crate) stack_pointer: usize,
    pub(crate) frame_pointer: usize,
}

pub(super) type Step = extern "C" fn(*mut c_void, *mut c_void) -> c_int;

unsafe extern "C" {
    pub(super) fn _Unwind_Backtrace(step: Step, data: *mut c_void) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
    fn _Unwind_GetGR(frame: *mut c_void, register: c_int) -> usize;
    safe fn _Unwind_FindEnclosingFunction(return_address: usize) -> usize;
}

extern "C" fn step(frame: *mut c_void, frames: *mut c_void) -> c_int {
    // SAFETY: `frames` is the vector that was passed with this function, and `frame` is the unwinder's.
    unsafe {
        (*frames.cast::<Vec<Frame>>()).push(Frame {
            return_address: _Unwind_GetIP(frame),
            stack_pointer: _Unwind_GetCFA(frame),
            frame_pointer: _Unwind_GetGR(frame, arch::FRAME_POINTER),
        });
    }
    0
}

/// The caller's frames, innermost first, up to and including the first that has no table.
pub(crate) fn callers() -> Vec<Frame> {
    let mut frames = Vec::<Frame>::new();
    // SAFETY: that is the data that `step` takes.
    unsafe { _Unwind_Backtrace(step, ptr::from_mut(&mut frames).cast()) };
    frames
}

/// Likewise the frames outside `frame`.
///
/// # Safety
///
/// `frame` is one of the caller's. Its frame pointer points to its top, which has the saved frame
/// pointer and the return address.
pub(crate) unsafe fn callers_of(frame: Frame) -> Vec<Frame> {
    let mut frames = Vec::<Frame>::new();
    // SAFETY: as above, and the caller's promise.
    unsafe { arch::backtrace_from(step, ptr::from_mut(&mut frames).cast(), frame.frame_pointer) };
    frames.into_iter().skip(1).collect()
}

impl Frame {
    pub(crate) fn has_table(&self) -> bool {
        _Unwind_FindEnclosingFunction(self.return_address) != 0
    }
}
