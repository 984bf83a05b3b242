//! The program's allocator may use thread-locals, and may be inlined anywhere in the runtime.

use crate::{by_default, run};
use sapwood::thread;
use sapwood_runtime::internal::out_of_line;
use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// Counts the calls that have found another thread's thread-local in place of the caller's.
struct Checking(AtomicUsize);

#[global_allocator]
static ALLOCATOR: Checking = Checking(AtomicUsize::new(0));

thread_local! {
    static CACHE: u8 = const { 0 };
    /// Other tests have tasks that migrate without their thread-locals.
    static IS_CHECKED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

impl Checking {
    #[inline(always)]
    fn check(&self) {
        let inlined = CACHE.with(ptr::from_ref);
        if out_of_line(|| IS_CHECKED.get() && !CACHE.with(|own| ptr::eq(own, inlined))) {
            self.0.fetch_add(1, SeqCst);
        }
    }
}

// SAFETY: every request goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Checking {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.check();
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.check();
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn between_two_tasks_it_finds_the_thread_locals_that_are_in_force() {
    // So many that queues grow, and that the caches of tasks and stacks overflow.
    fn burst() {
        let task = || (IS_CHECKED.set(true), thread::yield_now());
        (0..2000).for_each(|_| drop(thread::spawn(task)));
        sapwood_tests::until(|| sapwood::Handle::current().stats().live_tasks == 1);
    }
    run(by_default().workers(1), burst);
    assert_eq!(ALLOCATOR.0.load(SeqCst), 0);
}
