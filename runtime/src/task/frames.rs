//! Where a task's frames are, for overflow reports, recursion checks and collectors.
//!
//! A task that stops running publishes a snapshot, [`SavedFrames`], which lives in its own innermost frame. A
//! task that moves onto a larger stack leaves one behind, so its stacks form a chain:
//!
//! ```text
//!   Frames::stopped_at --> SavedFrames { registers, base, outer } --> SavedFrames { .., outer: null }
//!                          on the larger stack                        on the task's first stack
//! ```
#![allow(unsafe_code)]

use crate::stack::{Stack, sanitizer};
use crate::sys::{self, Registers};
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

/// One stack's live part, and the registers at the moment when the task left it.
pub(super) struct SavedFrames {
    pub(super) registers: Registers,
    pub(super) base: usize,
    pub(super) outer: *const SavedFrames,
}

/// Written only by the task itself. The world's gate orders those writes before a collector's reads.
#[derive(Default)]
pub(crate) struct Frames {
    /// Null while the task runs, before it starts and after it ends.
    pub(super) stopped_at: AtomicPtr<SavedFrames>,
    pub(super) outer: AtomicPtr<SavedFrames>,
    /// The current stack. All zero for a plain thread until somebody asks.
    pub(super) base: AtomicUsize,
    pub(super) low: AtomicUsize,
    guard: AtomicUsize,
}

impl Frames {
    pub(crate) fn set_stack(&self, stack: &Stack) {
        self.set_bounds(stack.usable(), stack.guard_size());
    }

    pub(super) fn set_bounds(&self, usable: Range<usize>, guard: usize) {
        self.base.store(usable.end, Relaxed);
        self.low.store(usable.start, Relaxed);
        self.guard.store(guard, Relaxed);
    }

    pub(crate) fn guard_and_usable(&self) -> (Range<usize>, Range<usize>) {
        let low = self.low.load(Relaxed);
        (
            low.saturating_sub(self.guard.load(Relaxed))..low,
            low..self.base.load(Relaxed),
        )
    }

    /// Starts loading the innermost frames of a suspended task into the cache.
    #[inline]
    pub(super) fn prefetch(&self) {
        let innermost = self.stopped_at.load(Relaxed).addr();
        (-1..4).for_each(|line| sys::prefetch(innermost.wrapping_add_signed(line * 64)));
    }

    pub(crate) fn has_started(&self) -> bool {
        self.base.load(Relaxed) != 0
    }

    /// The stack that the caller, whose frames these are, is running on.
    pub(crate) fn bounds(&self) -> Range<usize> {
        if !self.has_started() {
            let own = sys::thread_stack();
            self.set_bounds(
                own.unwrap_or_else(|error| panic!("cannot find this thread's stack: {error}")),
                0,
            );
        }
        self.guard_and_usable().1
    }

    /// The bytes between the caller, whose frames these are, and its guard.
    #[inline]
    pub(crate) fn room_left(&self) -> usize {
        sys::stack_pointer().saturating_sub(self.bounds().start)
    }

    /// The live parts of the stacks that the caller, whose frames these are, has moved on from.
    /// Its first stack comes last.
    pub(crate) fn outer_stacks(&self) -> Vec<Range<usize>> {
        // SAFETY: each snapshot lives in one of the caller's own frames.
        let snapshot = |at: *const SavedFrames| unsafe { at.as_ref() };
        std::iter::successors(snapshot(self.outer.load(Relaxed)), |it| snapshot(it.outer))
            .map(|it| it.registers.stack_pointer..it.base)
            .collect()
    }

    /// Gives back the pages beyond the innermost frame of the caller, whose frames these are.
    #[inline(never)]
    pub(crate) fn discard_unused_pages(&self) {
        /// Room for the red zone, and for the frames of the system call.
        const MARGIN: usize = 512;
        let (usable, page) = (self.guard_and_usable().1, sys::page_size());
        let here = sys::stack_pointer();
        let unused = usable.start.next_multiple_of(page)..(here - MARGIN) / page * page;
        if usable.contains(&here) && !unused.is_empty() {
            // SAFETY: the caller is running on this stack, and the range lies beyond its frames.
            unsafe { sys::discard(unused) };
        }
    }

    /// The caller captures the registers in place, since copying them afterwards stalls. The loads come
    /// first, or the compiler would build the snapshot elsewhere and copy it.
    #[inline(always)]
    fn snapshot(&self) -> SavedFrames {
        let (base, outer) = (self.base.load(Relaxed), self.outer.load(Relaxed));
        SavedFrames {
            registers: Registers::default(),
            base,
            outer,
        }
    }

    /// Runs `f` with the callers' frames and registers on show.
    #[inline(always)]
    pub(crate) fn published<R>(&self, f: impl FnOnce() -> R) -> R {
        let mut snapshot = self.snapshot();
        snapshot.registers.capture();
        let before = self.stopped_at.load(Relaxed);
        self.stopped_at
            .store(ptr::from_ref(&snapshot).cast_mut(), Relaxed);
        let _withdraw = scopeguard::guard((), |()| self.stopped_at.store(before, Relaxed));
        f()
    }

    /// Runs `f` on `stack`. It may park there.
    pub(crate) fn on_stack<R>(&self, stack: &mut Stack, f: impl FnOnce() -> R) -> R {
        let (usable, guard) = (stack.usable(), stack.guard_size());
        self.leaving_stack(|| {
            stack.run(|| {
                self.set_bounds(usable, guard);
                f()
            })
        })
    }

    /// Calls `switch`, which moves to the stack `usable` by its own means and comes back.
    ///
    /// # Safety
    ///
    /// Until `switch` returns, that stack is readable, and the task takes a snapshot only on it.
    pub(crate) unsafe fn on_declared_stack<R>(
        &self,
        usable: Range<usize>,
        guard: usize,
        switch: impl FnOnce() -> R,
    ) -> R {
        self.leaving_stack(|| {
            self.set_bounds(usable, guard);
            switch()
        })
    }

    /// Adds the current stack to the chain while `f` runs, and then makes it the current one again.
    #[inline(always)]
    fn leaving_stack<R>(&self, f: impl FnOnce() -> R) -> R {
        let (usable, guard) = (self.bounds(), self.guard.load(Relaxed));
        let mut snapshot = self.snapshot();
        snapshot.registers.capture();
        let _scanned = sanitizer::keep_scanned(&usable, &snapshot.registers);
        self.outer
            .store(ptr::from_ref(&snapshot).cast_mut(), Relaxed);
        let _restore = scopeguard::guard((), |()| {
            if !ptr::eq(self.outer.load(Relaxed), &snapshot) {
                // The chain would be left pointing into a frame that has gone.
                let why = "a task's `with_stack` and `declare_stack` calls must end in the reverse \
                           of the order in which they began, and two coroutines have mixed them";
                sys::abort(format_args!("{why}"));
            }
            self.outer.store(snapshot.outer.cast_mut(), Relaxed);
            self.set_bounds(usable, guard);
        });
        f()
    }

    /// The memory in which the task's frames may keep values: for each stack, innermost first, the
    /// saved registers and then the live part.
    ///
    /// # Safety
    ///
    /// The task cannot withdraw what it has published: it is held by a stopped world.
    pub(crate) unsafe fn segments(&self) -> Vec<Range<*const usize>> {
        let mut segments = Vec::new();
        let mut next = self.stopped_at.load(Relaxed).cast_const();
        // SAFETY: each snapshot lives in a frame that is below the point where the task stopped.
        while let Some(snapshot) = unsafe { next.as_ref() } {
            let SavedFrames {
                registers,
                base,
                outer,
            } = snapshot;
            segments.push(registers.saved.as_ptr_range());
            segments.push(registers.stack_pointer as *const usize..*base as *const usize);
            next = *outer;
        }
        segments
    }
}
