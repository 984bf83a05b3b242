//! Where a debugger finds things in a task, since a release library has no debug information.
//!
//! `std-shim/capi/gdb/sapwood.py` reads these facts by name. The compiler is free to order the
//! fields of std's types, so those are found by looking at a value.
#![allow(unsafe_code)]

use super::Task;
use super::frames::SavedFrames;
use super::info::Words;
use super::lock_wait::LockWait;
use super::state::{BLOCKED, Mark, NOTIFIED, PARKED};
use crate::symbols::call_site::ADDRESSES;
use std::mem::offset_of;
use std::panic::Location;
use std::sync::Arc;

/// The offset of the word in `value` that equals `word`.
///
/// # Safety
///
/// `T` consists of whole words, with no padding.
unsafe fn offset_of_word<T>(value: &T, word: usize) -> usize {
    let start = std::ptr::from_ref(value).cast::<usize>();
    // SAFETY: the caller's promise. A pointer may be read as a number.
    let words = unsafe { std::slice::from_raw_parts(start, size_of::<T>() / size_of::<usize>()) };
    let index = words.iter().position(|&other| other == word);
    index.unwrap_or_default() * size_of::<usize>()
}

/// Where the count of `counted`'s strong references is. An `Arc` points to it.
pub(crate) fn strong_count_address<T>(counted: &Arc<T>) -> usize {
    // SAFETY: an `Arc` of a sized value is one pointer, which may be read as a number.
    unsafe { std::mem::transmute_copy(counted) }
}

/// Offsets in bytes, and a few constants.
pub(crate) fn facts() -> Vec<(&'static str, usize)> {
    let (text, list, counted) = (
        "text",
        Vec::<Arc<Task>>::with_capacity(1),
        Arc::new(0_usize),
    );
    // SAFETY: a `&str` is a pointer and a length, and a `Vec` has a capacity too.
    let (text_start, list_start, list_length) = unsafe {
        (
            offset_of_word(&text, text.as_ptr().addr()),
            offset_of_word(&list, list.as_ptr().addr()),
            offset_of_word(&list, 0),
        )
    };
    let here = Location::caller();
    // SAFETY: a `Location` is a `&str`, a line and a column, which fill three words.
    let (file, line) = unsafe {
        let (line, column) = (here.line() as usize, here.column() as usize);
        (
            offset_of_word(here, here.file().as_ptr().addr()).saturating_sub(text_start),
            offset_of_word(here, column << 32 | line),
        )
    };
    vec![
        ("str.start", text_start),
        ("str.length", size_of::<usize>() - text_start),
        ("vec.start", list_start),
        ("vec.length", list_length),
        (
            "arc.value",
            Arc::as_ptr(&counted).addr() - strong_count_address(&counted),
        ),
        ("location.file", file),
        ("location.line", line),
        ("call_sites", ADDRESSES.as_ptr().addr()),
        ("task.id", offset_of!(Task, id)),
        ("task.state", offset_of!(Task, state)),
        ("task.call_site", offset_of!(Task, call_site)),
        ("task.location", offset_of!(Task, origin.location)),
        ("task.words", offset_of!(Task, origin.words)),
        ("words.name", offset_of!(Words, name)),
        ("words.site", offset_of!(Words, site)),
        ("task.reason", offset_of!(Task, last_wait.reason)),
        ("task.stopped_at", offset_of!(Task, frames.stopped_at)),
        ("task.outer", offset_of!(Task, frames.outer)),
        ("task.stack_base", offset_of!(Task, frames.base)),
        ("task.stack_low", offset_of!(Task, frames.low)),
        ("state.notified", NOTIFIED as usize),
        ("state.waiting", (PARKED | BLOCKED) as usize),
        ("state.done", Mark::Done as usize),
        ("lock.name", offset_of!(LockWait<'_>, name)),
        ("lock.holder", offset_of!(LockWait<'_>, holder)),
        (
            "saved.pc",
            offset_of!(SavedFrames, registers.program_counter),
        ),
        ("saved.sp", offset_of!(SavedFrames, registers.stack_pointer)),
        ("saved.registers", offset_of!(SavedFrames, registers.saved)),
        ("saved.base", offset_of!(SavedFrames, base)),
        ("saved.outer", offset_of!(SavedFrames, outer)),
    ]
}
