//! Guarded stacks, carved from large mappings.
//!
//! ```text
//!  one chunk, low addresses first
//!  +-------+-------------+-------+-------------+-----
//!  | guard | <- stack 0  | guard | <- stack 1  | ...
//!  +-------+-------------+-------+-------------+-----
//!  ^ limit ^ usable      ^ base
//! ```
//!
//! A [`Stack`] is the exclusive right to one slot. It keeps its chunk mapped. Where tasks have
//! thread-locals of their own, a slot also has room for a thread [descriptor](descriptors) at its top.
#![allow(unsafe_code)]

mod descriptors;
mod pool;
pub(crate) mod sanitizer;
mod thread;
mod trimmer;

pub(crate) use pool::{Cache, Pool, THREADS_AT_ONCE};
pub(crate) use thread::EndedThread;

use crate::support::fault::{self, Site};
use crate::sys::{self, Descriptor, Mapping};
use corosensei::stack::StackPointer;
use corosensei::stack::valgrind::ValgrindStackRegistration;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

/// The stack sizes that can be asked for.
pub(crate) const SIZES: RangeInclusive<usize> = 16 << 10..=1 << 30;

/// Wide enough that a large C frame, which gcc does not probe, lands in it.
pub(crate) const DEFAULT_GUARD: usize = 64 << 10;

/// This many stacks are guarded by `mprotect` even where the kernel has guard markers, since gdb's
/// `gcore` leaves out a mapping that has those.
const FEW_STACKS: usize = 1024;

/// The size of stack that serves a request for one task or call: small ones are rounded up, as in
/// std.
pub(crate) fn size_for(requested: usize) -> io::Result<usize> {
    if requested > *SIZES.end() {
        let why = format!("a stack size of {requested} bytes is over the limit of 1 GiB");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
    }
    Ok(requested
        .max(*SIZES.start())
        .next_multiple_of(sys::page_size()))
}

/// The bytes in each part of a slot, from the lowest up. All are multiples of the page size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    guard: usize,
    size: usize,
    /// For a descriptor, or zero.
    room_above: usize,
}

impl Shape {
    fn stride(self) -> usize {
        self.guard + self.size + self.room_above
    }
}

struct Chunk {
    mapping: Mapping,
    stacks: usize,
    shape: Shape,
}

/// One word, since it changes hands several times at the start and at the end of each task.
pub(crate) struct Stack(Box<Place>);

struct Place {
    _valgrind: ValgrindStackRegistration,
    chunk: Arc<Chunk>,
    /// The end of the slot.
    top: usize,
    descriptor: Option<Descriptor>,
}

impl Stack {
    /// Maps a stack that belongs to no pool.
    pub(crate) fn new(size: usize) -> io::Result<Stack> {
        let shape = Shape {
            guard: DEFAULT_GUARD,
            size: size_for(size)?,
            room_above: 0,
        };
        Ok(Stack::map(1, shape)?.remove(0))
    }

    fn map(count: usize, shape: Shape) -> io::Result<Vec<Stack>> {
        let (Shape { guard, size, .. }, stride) = (shape, shape.stride());
        let mapped = fault::inject(Site::MapStack).and_then(|()| {
            let mut mapping = Mapping::new(count * stride)?;
            let use_markers = sys::protected_guards() + count > FEW_STACKS
                && fault::inject(Site::GuardMarkers).is_ok()
                && sys::has_guard_markers();
            for limit in (mapping.start()..).step_by(stride).take(count) {
                mapping.guard(limit..limit + guard, use_markers)?;
            }
            Ok(mapping)
        });
        let mapping = mapped.map_err(|error| {
            let hint = match error.raw_os_error() {
                Some(_) => {
                    "; the limits are `ulimit -v`, `ulimit -d`, vm.max_map_count and vm.overcommit_memory"
                }
                None => "",
            };
            io::Error::new(
                error.kind(),
                format!("cannot map a {} KiB stack: {error}{hint}", size >> 10),
            )
        })?;
        let chunk = Arc::new(Chunk {
            mapping,
            stacks: count,
            shape,
        });
        let tops = (1..=count).map(|slot| chunk.mapping.start() + slot * stride);
        let unguarded = stride - guard;
        let carve = |top| Place {
            _valgrind: ValgrindStackRegistration::new((top - unguarded) as *mut u8, unguarded),
            chunk: chunk.clone(),
            top,
            descriptor: None,
        };
        Ok(tops.map(carve).map(Box::new).map(Stack).collect())
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.0.chunk.shape.size
    }

    /// The bytes of the slot below the stack. Under a descriptor that is more than the guard's pages.
    #[inline]
    pub(crate) fn guard_size(&self) -> usize {
        self.usable().start - (self.0.top - self.0.chunk.shape.stride())
    }

    #[inline]
    pub(crate) fn usable(&self) -> Range<usize> {
        let base = self.descriptor().map_or(self.0.top, Descriptor::stack_base);
        base - self.size()..base
    }

    #[inline]
    pub(crate) fn descriptor(&self) -> Option<&Descriptor> {
        self.0.descriptor.as_ref()
    }

    /// All of the slot but its guard.
    fn memory(&self) -> Range<usize> {
        self.0.top - self.size() - self.0.chunk.shape.room_above..self.0.top
    }

    /// Runs `f` on the stack.
    pub(crate) fn run<R>(&mut self, f: impl FnOnce() -> R) -> R {
        let usable = self.usable();
        let outcome = corosensei::on_stack(&mut *self, || {
            let _visit = sanitizer::visit(usable);
            // A panic stops here, so that the sanitizer hears of no switch in the middle of it.
            catch_unwind(AssertUnwindSafe(f))
        });
        self.unpoison();
        outcome.unwrap_or_else(|payload| resume_unwind(payload))
    }

    /// Clears what AddressSanitizer remembers of frames that never returned.
    #[inline(never)]
    pub(crate) fn unpoison(&self) {
        sys::asan::unpoison(self.usable());
    }

    /// Gives the stack's pages back to the system.
    fn discard_pages(&mut self) {
        assert!(self.0.descriptor.is_none(), "a descriptor is retired first");
        // SAFETY: the range is this stack's, and whatever runs on a stack owns or borrows it.
        unsafe { sys::discard(self.memory()) };
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if self.descriptor.is_some() {
            // libc still lists it, so its memory must stay.
            std::mem::forget(self.chunk.clone());
        }
    }
}

// SAFETY: the range is mapped while `chunk` lives, belongs to this stack alone, is aligned, is
// at least 16 KiB long and starts with a guard.
unsafe impl corosensei::stack::Stack for Stack {
    fn base(&self) -> StackPointer {
        StackPointer::new(self.usable().end).expect("a mapping's end is not zero")
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.0.top - self.0.chunk.shape.stride())
            .expect("mmap does not return null")
    }
}
