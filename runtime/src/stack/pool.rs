//! Where stacks wait between tasks.
//!
//! A worker's [`Cache`] serves nearly every task, and overflows into the runtime's [`Pool`]. The
//! [`Trimmer`] gives what is not needed back to the system.

use super::trimmer::Trimmer;
use super::{Shape, Stack, descriptors};
use crate::support::short_lock::ShortLock;
use crate::sys::{Glibc, page_size};
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, LazyLock};

/// Stacks that a worker keeps to itself. Half move to or from the pool at a time.
const CACHED: usize = 32;

/// The most address space in one chunk of several stacks.
const CHUNK_BYTES: usize = 80 << 20;

/// The most descriptors that are made, or retired, at once. Each has a thread for that moment, and
/// the waits for those overlap. More would save little time, and show as a crowd of threads.
pub(crate) const THREADS_AT_ONCE: usize = 4;

/// The unused stacks of one shape.
#[derive(Default)]
struct Class {
    /// Those that may have resident pages, most recently used last. Each has its descriptor, if
    /// the shape has room for one.
    warm: Vec<Stack>,
    cold: Vec<Stack>,
    /// The fewest that `warm` has held in this period: that many were not needed.
    surplus: usize,
    /// Cold stacks taken since the last trim. Chunks and batches grow with demand.
    demand: usize,
}

impl Class {
    /// Takes up to `count` warm stacks.
    fn take_warm(&mut self, count: usize) -> std::vec::Drain<'_, Stack> {
        let kept = self.warm.len().saturating_sub(count);
        self.surplus = self.surplus.min(kept);
        self.warm.drain(kept..)
    }
}

pub(crate) struct Pool {
    guard: usize,
    /// Present if the stacks of green tasks get descriptors.
    glibc: Option<&'static Glibc>,
    classes: Mutex<BTreeMap<Shape, Class>>,
    /// Each worker's cached stacks. They are here so that a busy or sleeping worker's can be freed.
    /// Stacks move between the two under both locks, `classes` first, so that an exit misses none.
    caches: Box<[CachePadded<ShortLock<Vec<Stack>>>]>,
    /// Locked before the others. Its first period begins at its first use.
    pub(super) trimmer: LazyLock<Mutex<Trimmer>>,
}

impl Pool {
    pub(crate) fn new(guard: usize, glibc: Option<&'static Glibc>, workers: usize) -> Pool {
        Pool {
            guard,
            glibc,
            classes: Mutex::new(BTreeMap::new()),
            caches: (0..workers).map(|_| Default::default()).collect(),
            trimmer: LazyLock::new(|| Mutex::new(Trimmer::new())),
        }
    }

    fn class<R>(&self, shape: Shape, f: impl FnOnce(&mut Class) -> R) -> R {
        f(self.classes.lock().entry(shape).or_default())
    }

    fn shape(&self, size: usize, glibc: Option<&Glibc>) -> Shape {
        // Slots of an even number of pages would have their tops in only half the sets of the TLB.
        let below = self.guard + size;
        let make_odd = |room| ((below + room) | page_size()) - below;
        Shape {
            guard: self.guard,
            size,
            room_above: glibc.map_or(0, |glibc| make_odd(glibc.room_above(size))),
        }
    }

    /// A stack of `size` bytes, which is a multiple of the page size. It has no descriptor.
    pub(crate) fn take(&self, size: usize) -> io::Result<Stack> {
        self.take_with(size, None)
    }

    /// Likewise, with a descriptor if the runtime's green tasks have their own thread-locals. If no
    /// thread can be started to make one, the error is `WouldBlock`.
    pub(crate) fn take_for_task(&self, size: usize) -> io::Result<Stack> {
        self.take_with(size, self.glibc)
    }

    /// Fails if there is no memory for such a stack.
    pub(crate) fn check_for_task(&self, size: usize) -> io::Result<()> {
        let shape = self.shape(size, self.glibc);
        if self.class(shape, |class| class.warm.is_empty()) {
            let stacks = self.take_cold(shape, 1)?;
            stacks.into_iter().for_each(|stack| self.give_cold(stack));
        }
        Ok(())
    }

    fn take_with(&self, size: usize, glibc: Option<&Glibc>) -> io::Result<Stack> {
        let shape = self.shape(size, glibc);
        if let Some(stack) = self.class(shape, |class| class.take_warm(1).next()) {
            return Ok(stack);
        }
        let Some(glibc) = glibc else {
            return Ok(self.take_cold(shape, 1)?.remove(0));
        };
        let mut batch = self.take_cold(shape, THREADS_AT_ONCE)?;
        let made = descriptors::make(glibc, &mut batch);
        self.class(shape, |class| {
            class
                .cold
                .extend(batch.drain(*made.as_ref().unwrap_or(&0)..));
            let stack = made.map(|_| batch.swap_remove(0));
            class.warm.append(&mut batch);
            stack
        })
    }

    /// At least one cold stack, and up to `most` if the demand is high.
    fn take_cold(&self, shape: Shape, most: usize) -> io::Result<Vec<Stack>> {
        let mut mapped = Vec::new();
        loop {
            let (taken, ahead) = self.class(shape, |class| {
                class.cold.append(&mut mapped);
                let ahead = (class.demand / 2).max(1);
                let taken = class
                    .cold
                    .split_off(class.cold.len().saturating_sub(ahead.min(most)));
                class.demand += taken.len();
                (taken, ahead)
            });
            if !taken.is_empty() {
                return Ok(taken);
            }
            let count = ahead.min(CHUNK_BYTES / shape.stride()).max(1);
            // Near a limit there may be room for one stack but not for a chunk.
            mapped = Stack::map(count, shape).or_else(|_| Stack::map(1, shape))?;
        }
    }

    pub(crate) fn give(&self, stack: Stack) {
        self.class(stack.0.chunk.shape, |class| class.warm.push(stack));
    }

    /// Takes back a stack that has no descriptor, and whose pages are not to be freed.
    pub(crate) fn give_cold(&self, stack: Stack) {
        self.class(stack.0.chunk.shape, |class| class.cold.push(stack));
    }

    /// Whether `stack`, which has no descriptor, could have come from this pool.
    pub(crate) fn fits(&self, stack: &Stack) -> bool {
        stack.0.chunk.shape.guard == self.guard
    }

    fn cached(&self) -> usize {
        self.caches.iter().map(|cache| cache.lock().len()).sum()
    }

    fn empty_caches(&self) -> impl Iterator<Item = Stack> {
        let take = |cache: &CachePadded<ShortLock<_>>| std::mem::take::<Vec<_>>(&mut cache.lock());
        self.caches.iter().flat_map(take)
    }

    pub(crate) fn len(&self) -> usize {
        let count = |class: &Class| class.warm.len() + class.cold.len();
        self.cached() + self.classes.lock().values().map(count).sum::<usize>()
    }

    /// Takes every stack out, those that have been used first.
    pub(super) fn drain(&self) -> impl Iterator<Item = Stack> {
        let mut classes = self.classes.lock();
        let cached = Vec::from_iter(self.empty_caches());
        let classes = std::mem::take(&mut *classes).into_values();
        let pooled = classes.flat_map(|class| class.warm.into_iter().chain(class.cold));
        cached.into_iter().chain(pooled)
    }

    pub(super) fn has_warm(&self) -> bool {
        self.cached() > 0
            || self
                .classes
                .lock()
                .values()
                .any(|class| !class.warm.is_empty())
    }

    /// Ends a period. Returns the cached stacks and those that were not needed in it, and then the
    /// cold ones, as they may share a chunk that can now be unmapped.
    pub(super) fn take_surplus(&self) -> (Vec<Stack>, Vec<Stack>) {
        let (mut warm, mut cold) = (Vec::from_iter(self.empty_caches()), Vec::new());
        for class in self.classes.lock().values_mut() {
            if class.surplus > 0 {
                warm.extend(class.warm.drain(..class.surplus));
                cold.extend(std::mem::take(&mut class.cold));
                class.warm.shrink_to_fit();
                class.demand = 0;
            }
            class.surplus = class.warm.len();
        }
        (warm, cold)
    }
}

/// One worker's stacks for tasks of the runtime's default size.
pub(crate) struct Cache {
    pool: Arc<Pool>,
    worker: usize,
    pub(crate) size: usize,
}

impl Cache {
    /// Workers that the pool has no cache for share its last.
    pub(crate) fn new(pool: &Arc<Pool>, worker: usize, size: usize) -> Cache {
        Cache {
            pool: pool.clone(),
            worker: worker.min(pool.caches.len() - 1),
            size,
        }
    }

    #[inline]
    fn pop(&self) -> Option<Stack> {
        self.pool.caches[self.worker].lock().pop()
    }

    /// Sees that `slot` has a stack, if one of the default size is at hand. This never allocates.
    #[inline]
    pub(crate) fn fill(&self, slot: &mut Option<Stack>) -> bool {
        if slot.is_none() {
            *slot = self.pop();
        }
        slot.is_some()
    }

    #[inline]
    pub(crate) fn take(&self, size: usize) -> io::Result<Stack> {
        let pool = &*self.pool;
        if size != self.size {
            return pool.take_for_task(size);
        }
        if let Some(stack) = self.pop() {
            return Ok(stack);
        }
        let shape = pool.shape(size, pool.glibc);
        let cache = &pool.caches[self.worker];
        pool.class(shape, |class| {
            cache.lock().extend(class.take_warm(CACHED / 2))
        });
        self.pop().map_or_else(|| pool.take_for_task(size), Ok)
    }

    #[inline]
    pub(crate) fn give(&self, stack: Stack) {
        let pool = &*self.pool;
        if stack.size() != self.size {
            return pool.give(stack);
        }
        let (shape, cache) = (stack.0.chunk.shape, &pool.caches[self.worker]);
        let mut stacks = cache.lock();
        stacks.push(stack);
        if stacks.len() > CACHED {
            drop(stacks);
            pool.class(shape, |class| {
                let mut stacks = cache.lock();
                let surplus = stacks.len().saturating_sub(CACHED / 2);
                class.warm.extend(stacks.drain(..surplus));
            });
        }
    }
}
