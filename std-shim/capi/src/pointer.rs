//! The pointers that cross the boundary.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use crate::status::{Result, Status};

/// A function that is called with the `arg` given beside it. It must return: no `longjmp` or C++
/// exception may leave it.
pub type Callback = Option<extern "C" fn(arg: *mut c_void)>;

/// A `sapwood_callback` with a result.
pub type Work = Option<extern "C" fn(arg: *mut c_void) -> *mut c_void>;

/// Receives text that is valid until it returns.
pub type TextCallback = Option<extern "C" fn(arg: *mut c_void, text: *const c_char)>;

/// A pointer of the host's, which Sapwood carries between threads and never reads through.
#[derive(Clone, Copy, Default)]
pub(crate) struct Opaque(usize);

impl Opaque {
    pub(crate) fn new(pointer: *mut c_void) -> Self {
        Self(pointer.expose_provenance())
    }

    pub(crate) fn get(self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

pub(crate) fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Status::NullPointer.because(format!("`{name}` is null")))
}

/// Fills an output that the caller may leave null.
pub(crate) fn offer<T>(output: Option<&mut MaybeUninit<T>>, value: T) {
    if let Some(output) = output {
        output.write(value);
    }
}

/// # Safety
/// `start` is null or a C string that lasts for `'a`.
pub(crate) unsafe fn bytes<'a>(start: *const c_char, name: &str) -> Result<&'a [u8]> {
    required((!start.is_null()).then_some(()), name)?;
    // SAFETY: by the contract, now that it is not null.
    Ok(unsafe { CStr::from_ptr(start) }.to_bytes())
}

/// # Safety
/// As for [`bytes`].
pub(crate) unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: by the contract.
    let text = str::from_utf8(unsafe { bytes(start, name) }?);
    text.map_err(|_| Status::Invalid.because(format!("`{name}` is not UTF-8")))
}

/// Checks an array argument, which may be null if it is empty.
pub(crate) fn array<T>(start: *const T, count: usize, name: &str) -> Result<*mut [T]> {
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Status::Invalid.because(format!("`{name}` cannot have {count} elements")));
    }
    let start = if count == 0 { ptr::dangling() } else { start };
    required((!start.is_null()).then_some(()), name)?;
    Ok(ptr::slice_from_raw_parts_mut(start.cast_mut(), count))
}

/// A buffer to read into, which the host need not have initialised.
///
/// # Safety
/// `start` is null or has `size` writable bytes, which nothing else uses during `'a`.
pub(crate) unsafe fn writable<'a>(
    start: *mut c_void,
    size: usize,
    name: &str,
) -> Result<&'a mut [u8]> {
    let buffer = array(start.cast::<u8>(), size, name)?;
    // SAFETY: the compiler must assume that the empty assembly has written every byte, which makes
    // them initialised without the cost of clearing them. The contract gives the rest.
    unsafe {
        std::arch::asm!("/* {} */", in(reg) buffer.cast::<u8>(), options(nostack, preserves_flags));
        Ok(&mut *buffer)
    }
}

/// Copies `text`, which an error calls `what`, as a C string. It is an error if it has to be cut.
///
/// # Safety
/// `buffer` is null or has `size` writable bytes.
pub(crate) unsafe fn store_text(
    text: &[u8],
    what: &str,
    buffer: *mut c_char,
    size: usize,
) -> Result {
    // SAFETY: by the contract.
    let buffer = unsafe { writable(buffer.cast(), size, "buffer") }?;
    if let Some(room) = size.checked_sub(1) {
        let kept = text.len().min(room);
        buffer[..kept].copy_from_slice(&text[..kept]);
        buffer[kept] = 0;
    }
    if text.len() >= size {
        return Err(Status::Invalid.because(format!("the {what} needs {} bytes", text.len() + 1)));
    }
    Ok(())
}

/// Copies as `snprintf` does.
///
/// # Safety
/// `buffer` is null or has `size` writable bytes.
pub(crate) unsafe fn copy_text(text: &str, buffer: *mut c_char, size: usize) -> usize {
    if !buffer.is_null() && size > 0 {
        let kept = text.floor_char_boundary(size - 1);
        // SAFETY: `kept` is less than `size`.
        let buffer =
            unsafe { slice::from_raw_parts_mut(buffer.cast::<MaybeUninit<u8>>(), kept + 1) };
        buffer[..kept].write_copy_of_slice(&text.as_bytes()[..kept]);
        buffer[kept].write(0);
    }
    text.len()
}

/// Shows `text` to a [`TextCallback`].
pub(crate) fn show(report: extern "C" fn(*mut c_void, *const c_char), arg: Opaque, text: String) {
    report(arg.get(), (text + "\0").as_ptr().cast());
}
