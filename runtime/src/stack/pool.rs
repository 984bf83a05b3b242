//! Where stacks wait between tasks, and how the surplus goes back to the system.
//!
//! A worker's [`Cache`] serves nearly every task without a lock. It overflows into the runtime's
//! [`Pool`]. The monitor's [`Trimmer`] frees whatever lay in the pool for a whole period.

use super::Stack;
use crate::{Deadline, sys};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// Stacks that a worker keeps to itself. Half move to or from the pool at a time.
const CACHED: usize = 32;

/// The most address space in one chunk of several stacks.
const CHUNK_BYTES: usize = 80 << 20;

/// A stack that stays unused is freed after one to two of these.
const PERIOD: Duration = Duration::from_secs(2);

/// Stacks freed in one step, so that the monitor stays on time.
const STEP: usize = 1024;

/// After freeing this many stacks it is worth asking for their tasks' heap pages too.
const HEAP_TRIM_AFTER: usize = 10_000;

/// The unused stacks of one size.
#[derive(Default)]
struct Shelf {
    /// Those that may have resident pages, most recently used last.
    warm: Vec<Stack>,
    cold: Vec<Stack>,
    /// The fewest that `warm` has held in this period: that many were not needed.
    surplus: usize,
    /// Stacks mapped since the last trim. Chunks grow with demand.
    mapped: usize,
}

impl Shelf {
    fn take(&mut self) -> Option<Stack> {
        let stack = self.warm.pop().or_else(|| self.cold.pop());
        self.surplus = self.surplus.min(self.warm.len());
        stack
    }
}

pub(crate) struct Pool {
    guard: usize,
    shelves: Mutex<BTreeMap<usize, Shelf>>,
}

impl Pool {
    pub(crate) const fn new(guard: usize) -> Pool {
        Pool {
            guard,
            shelves: Mutex::new(BTreeMap::new()),
        }
    }

    fn shelf<R>(&self, size: usize, f: impl FnOnce(&mut Shelf) -> R) -> R {
        f(self.shelves.lock().entry(size).or_default())
    }

    /// A stack of `size` bytes, which is a multiple of the page size.
    pub(crate) fn take(&self, size: usize) -> io::Result<Stack> {
        let mapped = match self.shelf(size, |shelf| shelf.take().ok_or(shelf.mapped)) {
            Ok(stack) => return Ok(stack),
            Err(mapped) => mapped,
        };
        let count = (mapped / 2).min(CHUNK_BYTES / (size + self.guard)).max(1);
        // Near a limit there may be room for one stack but not for a chunk.
        let mut stacks =
            Stack::map(count, size, self.guard).or_else(|_| Stack::map(1, size, self.guard))?;
        let stack = stacks.pop().expect("a chunk has a stack");
        self.shelf(size, |shelf| {
            shelf.mapped += stacks.len() + 1;
            shelf.cold.append(&mut stacks);
        });
        Ok(stack)
    }

    pub(crate) fn give(&self, stack: Stack) {
        self.shelf(stack.size(), |shelf| shelf.warm.push(stack));
    }

    pub(crate) fn len(&self) -> usize {
        self.shelves
            .lock()
            .values()
            .map(|shelf| shelf.warm.len() + shelf.cold.len())
            .sum()
    }

    pub(crate) fn clear(&self) {
        let shelves = std::mem::take(&mut *self.shelves.lock());
        drop(shelves);
    }

    pub(crate) fn has_warm(&self) -> bool {
        self.shelves
            .lock()
            .values()
            .any(|shelf| !shelf.warm.is_empty())
    }

    /// Ends a period. Returns the stacks that were not needed in it, each with whether it is warm.
    /// The cold ones come too, as they may share a chunk that can now be unmapped.
    fn take_surplus(&self) -> Vec<(Stack, bool)> {
        let mut surplus = Vec::new();
        for shelf in self.shelves.lock().values_mut() {
            if shelf.surplus > 0 {
                surplus.extend(shelf.warm.drain(..shelf.surplus).map(|stack| (stack, true)));
                surplus.extend(
                    std::mem::take(&mut shelf.cold)
                        .into_iter()
                        .map(|stack| (stack, false)),
                );
                shelf.warm.shrink_to_fit();
                shelf.mapped = 0;
            }
            shelf.surplus = shelf.warm.len();
        }
        surplus
    }
}

/// One worker's stacks of the runtime's default size.
pub(crate) struct Cache {
    size: usize,
    stacks: Vec<Stack>,
}

impl Cache {
    pub(crate) fn new(size: usize) -> Cache {
        Cache {
            size,
            stacks: Vec::with_capacity(CACHED),
        }
    }

    pub(crate) fn take(&mut self, size: usize, pool: &Pool) -> io::Result<Stack> {
        if size != self.size {
            return pool.take(size);
        }
        if self.stacks.is_empty() {
            pool.shelf(size, |shelf| {
                let kept = shelf.warm.len().saturating_sub(CACHED / 2);
                self.stacks.extend(shelf.warm.drain(kept..));
                shelf.surplus = shelf.surplus.min(kept);
            });
        }
        self.stacks.pop().map_or_else(|| pool.take(size), Ok)
    }

    pub(crate) fn give(&mut self, stack: Stack, pool: &Pool) {
        if stack.size() != self.size {
            return pool.give(stack);
        }
        if self.stacks.len() == CACHED {
            pool.shelf(self.size, |shelf| {
                shelf.warm.extend(self.stacks.drain(..CACHED / 2))
            });
        }
        self.stacks.push(stack);
    }

    pub(crate) fn len(&self) -> usize {
        self.stacks.len()
    }
}

/// Returns a pool's surplus to the system, a step at a time.
pub(crate) struct Trimmer {
    /// Sorted by address, so that each chunk's stacks lie together.
    doomed: Vec<(Stack, bool)>,
    freed: usize,
    period_ends: Deadline,
}

impl Trimmer {
    pub(crate) fn new() -> Trimmer {
        Trimmer {
            doomed: Vec::new(),
            freed: 0,
            period_ends: Deadline::PAST,
        }
    }

    pub(crate) fn step(&mut self, pool: &Pool, now: Deadline) {
        if self.doomed.is_empty() && now >= self.period_ends {
            self.period_ends = now.plus(PERIOD);
            self.doomed = pool.take_surplus();
            self.doomed.sort_unstable_by_key(|(stack, _)| stack.base);
            self.freed = self.doomed.len();
        }
        let target = self.doomed.len().saturating_sub(STEP);
        while self.doomed.len() > target {
            self.free_last_chunk(pool);
        }
        if self.doomed.is_empty() && self.freed > 0 {
            self.doomed = Vec::new();
            if std::mem::take(&mut self.freed) >= HEAP_TRIM_AFTER {
                sys::release_free_heap();
            }
        }
    }

    /// Unmaps the chunk if all of it is surplus, which frees its page tables too.
    fn free_last_chunk(&mut self, pool: &Pool) {
        let Some((last, _)) = self.doomed.last() else {
            return;
        };
        let same_chunk = |(stack, _): &&(Stack, bool)| Arc::ptr_eq(&stack.chunk, &last.chunk);
        let count = self.doomed.iter().rev().take_while(same_chunk).count();
        let whole = count == last.chunk.stacks;
        for (mut stack, warm) in self
            .doomed
            .drain(self.doomed.len() - count..)
            .filter(|_| !whole)
        {
            if warm {
                stack.discard_pages();
            }
            pool.shelf(stack.size(), |shelf| shelf.cold.push(stack));
        }
    }

    /// When the next step has something to do.
    pub(crate) fn due(&self, pool: &Pool) -> Deadline {
        if !self.doomed.is_empty() {
            Deadline::PAST
        } else if pool.has_warm() {
            self.period_ends
        } else {
            Deadline::NEVER
        }
    }
}
