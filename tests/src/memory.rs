//! What the process holds: heap, through a counting allocator, and stacks.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);

/// What to call, and at which of the thread's allocations.
type Interruption = (usize, &'static dyn Fn());

thread_local! {
    static OWN_ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static OWN_BYTES: Cell<isize> = const { Cell::new(0) };
    static INTERRUPTION: Cell<Option<Interruption>> = const { Cell::new(None) };
}

/// The system's allocator, counted. Its figures need it as the `#[global_allocator]`.
#[derive(Debug)]
pub struct Heap;

impl Heap {
    /// The bytes that the process has allocated and not freed.
    pub fn live_bytes() -> isize {
        LIVE_BYTES.load(Relaxed)
    }

    /// The bytes that this OS thread has allocated, less those that it has freed.
    pub fn own_bytes() -> isize {
        OWN_BYTES.get()
    }

    /// How often this OS thread has allocated.
    pub fn own_allocations() -> usize {
        OWN_ALLOCATIONS.get()
    }

    /// Calls `f` once, after `skipped` more allocations of this OS thread. That holds the thread
    /// up in the middle of code that has no hook. `f` must not panic.
    pub fn interrupt(skipped: usize, f: impl Fn() + 'static) {
        let f = leak(f);
        INTERRUPTION.set(Some((OWN_ALLOCATIONS.get() + skipped, f)));
    }
}

fn count(bytes: isize) {
    LIVE_BYTES.fetch_add(bytes, Relaxed);
    OWN_BYTES.set(OWN_BYTES.get() + bytes);
}

// SAFETY: every request goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Heap {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let number = OWN_ALLOCATIONS.replace(OWN_ALLOCATIONS.get() + 1);
        if let Some((due, f)) = INTERRUPTION.get()
            && due == number
        {
            f();
        }
        count(layout.size().cast_signed());
        // SAFETY: the caller keeps `alloc`'s contract.
        unsafe { System.alloc(layout) }
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        // SAFETY: `block` came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Never drops `value`, and keeps it reachable so that a leak detector reports only accidents.
pub fn leak<'a, T>(value: T) -> &'a T {
    static KEPT: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    let value = Box::leak(Box::new(value));
    KEPT.lock().unwrap().push(ptr::from_ref(value).addr());
    value
}

/// The KiB mapped for tasks' stacks: no other mapping goes without both swap and huge pages.
pub fn mapped_stack_kib() -> usize {
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let values = |key| maps.lines().filter_map(move |line| line.strip_prefix(key));
    values("Size:")
        .zip(values("VmFlags:"))
        .filter(|(_, flags)| flags.contains(" nr") && flags.contains(" nh"))
        .map(|(size, _)| kib(size))
        .sum()
}

/// The KiB that count against `ulimit -v`.
pub fn address_space_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    kib(status.split_once("VmSize:").unwrap().1)
}

fn kib(text: &str) -> usize {
    text.split_whitespace().next().unwrap().parse().unwrap()
}
