//! The calls of AddressSanitizer's runtime, in a process that has it.

use super::weak::weak_symbol;
use libc::{c_int, c_void};
use std::ops::Range;
use std::ptr;

/// Declares functions of the sanitizer's, each of which gives zero in a process that lacks it.
macro_rules! weak_functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[inline]
        fn $name($($argument: $type),*) -> $result {
            let address = weak_symbol!(stringify!($name));
            // SAFETY: this is the function's type in the sanitizer's headers. It follows no pointer
            // but the references, and that of a fake stack, which is never freed while we have it.
            unsafe {
                type Function = Option<unsafe extern "C" fn($($type),*) -> $result>;
                let function = std::mem::transmute::<*const c_void, Function>(address);
                function.map_or_else(Default::default, |function| function($($argument),*))
            }
        }
    )*};
}

weak_functions! {
    fn __sanitizer_start_switch_fiber(old_fake: &mut usize, low: usize, size: usize) -> ();
    fn __sanitizer_finish_switch_fiber(fake: usize, old_low: &mut usize, old_size: &mut usize) -> ();
    fn __asan_get_current_fake_stack() -> usize;
    fn __asan_addr_is_in_fake_stack(fake: usize, at: usize, start: &mut usize, end: &mut usize) -> usize;
    fn __asan_address_is_poisoned(at: usize) -> c_int;
    fn __asan_region_is_poisoned(start: usize, size: usize) -> usize;
    fn __asan_unpoison_memory_region(start: usize, size: usize) -> ();
    fn __lsan_register_root_region(start: usize, size: usize) -> ();
    fn __lsan_unregister_root_region(start: usize, size: usize) -> ();
}

#[inline]
pub(crate) fn is_present() -> bool {
    !weak_symbol!("__asan_region_is_poisoned").is_null()
}

/// Where the sanitizer keeps the locals of running functions, to catch their use after a return.
/// The default stands for one that is made when it is first needed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct FakeStack(usize);

/// A stack, as the sanitizer knows it.
#[derive(Clone, Copy)]
pub(crate) struct Fiber {
    pub(crate) fake: FakeStack,
    pub(crate) low: usize,
    pub(crate) size: usize,
}

/// Tells the sanitizer that the thread is on `next`, and returns the one that it was on.
pub(crate) fn exchange(next: Fiber) -> Fiber {
    let (mut fake, mut low, mut size) = (0, 0, 0);
    __sanitizer_start_switch_fiber(&mut fake, next.low, next.size);
    __sanitizer_finish_switch_fiber(next.fake.0, &mut low, &mut size);
    let fake = FakeStack(fake);
    Fiber { fake, low, size }
}

/// The frames on the thread's fake stack to which `live`, a part of its real stack, points.
///
/// # Safety
///
/// `live` is readable, and starts on a word boundary.
pub(crate) unsafe fn fake_frames(live: Range<usize>) -> Vec<Range<usize>> {
    let fake = __asan_get_current_fake_stack();
    let mut frames = Vec::new();
    for place in live.step_by(size_of::<usize>()).take_while(|_| fake != 0) {
        if __asan_address_is_poisoned(place) != 0 {
            continue;
        }
        // SAFETY: the caller's promise. The word is only compared with addresses.
        let word = unsafe { ptr::with_exposed_provenance::<usize>(place).read_volatile() };
        let (mut start, mut end) = (0, 0);
        let real = __asan_addr_is_in_fake_stack(fake, word, &mut start, &mut end);
        if real != 0 {
            frames.push(start..end);
        }
    }
    frames.sort_unstable_by_key(|frame| frame.start);
    frames.dedup();
    frames
}

/// Lets `range` be accessed. It looks first, since writing a clean stack's shadow would take memory.
pub(crate) fn unpoison(range: Range<usize>) {
    // In a region that has any poison the sanitizer looks at every byte, from the lowest up. A
    // stack's poison is near its top, so asking about all of it at once would take milliseconds.
    const PIECE: usize = 4 << 10;
    if !is_present() {
        return;
    }
    let first_in_piece = |start| __asan_region_is_poisoned(start, PIECE.min(range.end - start));
    let mut firsts = range.clone().step_by(PIECE).map(first_in_piece);
    if let Some(first) = firsts.find(|&first| first != 0) {
        __asan_unpoison_memory_region(first, range.end - first);
    }
}

/// Has the leak detector look for pointers in `range`, which is not empty.
pub(crate) fn add_root(range: Range<usize>) {
    __lsan_register_root_region(range.start, range.len());
}

/// Undoes [`add_root`] for the same range.
pub(crate) fn remove_root(range: Range<usize>) {
    __lsan_unregister_root_region(range.start, range.len());
}

/// Memory that is a root while this lives.
pub(crate) struct Root(Range<usize>);

impl Root {
    pub(crate) fn new(range: Range<usize>) -> Root {
        add_root(range.clone());
        Root(range)
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        remove_root(self.0.clone());
    }
}
