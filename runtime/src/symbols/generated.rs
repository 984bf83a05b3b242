//! The names that a VM has given to the code that it generates.
#![allow(unsafe_code)]

use super::OneLine;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

/// The start, the end and a serial number. Of the ranges around an address, the innermost sorts last.
type Key = (usize, Reverse<usize>, u64);

struct Names {
    by_range: BTreeMap<Key, Box<str>>,
    /// No range has been longer, which bounds a search.
    longest: usize,
    serial: u64,
}

/// std's lock, because a try of it is safe in a signal handler.
static NAMES: RwLock<Names> = RwLock::new(Names {
    by_range: BTreeMap::new(),
    longest: 0,
    serial: 0,
});

impl Names {
    fn at(&self, address: usize) -> Option<&str> {
        let lowest = (address.saturating_sub(self.longest), Reverse(usize::MAX), 0);
        let mut near = self
            .by_range
            .range(lowest..=(address, Reverse(0), u64::MAX));
        let (_, name) = near.rfind(|((_, Reverse(end), _), _)| address < *end)?;
        Some(name)
    }
}

/// Keeps a name from [`name_code`]. Drop it before the code is freed.
#[derive(Debug)]
#[must_use = "the name goes when this is dropped"]
pub struct CodeName(Key);

/// Has dumps, deadlock reports and overflow reports call the generated `code` by `name`.
///
/// Ranges may nest, such as a line's in its function's, and the innermost counts. Named code needs no
/// unwind table: a trace follows its frame pointers, and goes on into whatever called it.
///
/// # Safety
///
/// Wherever it makes a call, the code has an unwind table or a frame pointer. That points to the saved
/// one and the return address, at the top of the frame, as with Cranelift's `preserve_frame_pointers`.
pub unsafe fn name_code(code: Range<usize>, name: &str) -> CodeName {
    let name = OneLine(name).to_string().into();
    let mut names = NAMES.write().unwrap_or_else(PoisonError::into_inner);
    names.serial += 1;
    names.longest = names.longest.max(code.len());
    let key = (code.start, Reverse(code.end), names.serial);
    names.by_range.insert(key, name);
    CodeName(key)
}

impl Drop for CodeName {
    fn drop(&mut self) {
        let mut names = NAMES.write().unwrap_or_else(PoisonError::into_inner);
        names.by_range.remove(&self.0);
    }
}

/// The name of the code that made the call that returns to `address`.
pub(crate) fn name_of_call(address: usize) -> Option<String> {
    let names = NAMES.read().unwrap_or_else(PoisonError::into_inner);
    names.at(address.wrapping_sub(1)).map(String::from)
}

/// Calls `f` with the name of the first of `addresses` that has one. A signal handler may use it.
pub(crate) fn with_first_name(
    mut addresses: impl Iterator<Item = usize>,
    f: impl FnOnce(Option<&str>),
) {
    let names = NAMES.try_read().ok().filter(|it| !it.by_range.is_empty());
    f((names.as_ref()).and_then(|names| addresses.find_map(|address| names.at(address))));
}
