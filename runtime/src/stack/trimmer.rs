//! Giving a pool's surplus back to the system.
//!
//! Once a period, the monitor takes the cached stacks and whatever lay in the pool all along. It
//! retires their descriptors, and then frees their pages, a step at a time so that it stays on time.

use super::descriptors::Retirement;
use super::pool::THREADS_AT_ONCE;
use super::{Pool, Stack};
use crate::Deadline;
use crate::sys::{self, Descriptor};
use parking_lot::MutexGuard;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A stack that stays unused is freed after one to two of these.
const PERIOD: Duration = Duration::from_secs(2);

/// The stacks that one step frees, and the time for which it retires descriptors.
const STEP: usize = 1024;
const STEP_TIME: Duration = Duration::from_millis(1);

/// A destructor that takes longer than this no longer holds up the other stacks.
const PATIENCE: Duration = Duration::from_secs(1);

/// After freeing this many stacks it is worth asking for their tasks' heap pages too.
const HEAP_TRIM_AFTER: usize = 1000;

pub(super) struct Trimmer {
    to_retire: Vec<Stack>,
    /// Oldest first, with when each began.
    retiring: VecDeque<(Retirement, Instant)>,
    /// Each with whether it is warm.
    to_free: Vec<(Stack, bool)>,
    freed: usize,
    period_ends: Deadline,
}

/// The trimmer is the pool's, so that an exit finds the stacks that it has taken.
impl Pool {
    /// Does some of the trimming that is due at `now`.
    pub(crate) fn trim(&self, now: Deadline) {
        self.trimmer.lock().step(self, now);
    }

    /// When [`trim`](Pool::trim) next has something to do.
    pub(crate) fn trim_due(&self) -> Deadline {
        self.trimmer.lock().due(self)
    }

    /// Ends the period at the next trim.
    pub(crate) fn hurry(&self) {
        self.trimmer.lock().period_ends = Deadline::PAST;
    }

    /// Takes every stack out, and waits until their descriptors have been retired.
    pub(crate) fn empty(&self) -> Vec<Stack> {
        let mut trimmer = self.trimmer.lock();
        trimmer.to_retire.extend(self.drain());
        while !trimmer.to_retire.is_empty() || !trimmer.retiring.is_empty() {
            trimmer.retire_some(drop);
            if trimmer.at_work() == 0 && !trimmer.retiring.is_empty() {
                MutexGuard::unlocked(&mut trimmer, || sys::nap(STEP_TIME));
            }
        }
        trimmer.to_free.drain(..).map(|(stack, _)| stack).collect()
    }

    /// Runs the destructors of the thread-locals that ended tasks have left, for a process that is
    /// exiting. It gives up on one that takes long.
    pub(crate) fn run_destructors(&self) {
        // Not under the lock, which the monitor needs: a destructor may wait for a task that needs a spare.
        let mut trimmer = std::mem::replace(&mut *self.trimmer.lock(), Trimmer::new());
        let taken = std::mem::take(&mut trimmer.to_retire);
        for mut stack in taken.into_iter().chain(self.drain()) {
            let descriptor = stack.0.descriptor.as_mut();
            if descriptor.is_some_and(Descriptor::has_destructors) {
                trimmer.to_retire.push(stack);
            } else {
                std::mem::forget(stack);
            }
        }
        while !trimmer.to_retire.is_empty() || trimmer.at_work() > 0 {
            trimmer.retire_some(drop);
        }
    }
}

impl Trimmer {
    pub(super) fn new() -> Trimmer {
        Trimmer {
            to_retire: Vec::new(),
            retiring: VecDeque::new(),
            to_free: Vec::new(),
            freed: 0,
            period_ends: Deadline::after(PERIOD),
        }
    }

    fn step(&mut self, pool: &Pool, now: Deadline) {
        if !self.is_busy() && now >= self.period_ends {
            self.period_ends = now.plus(PERIOD);
            let (warm, cold) = pool.take_surplus();
            self.to_free
                .extend(cold.into_iter().map(|stack| (stack, false)));
            self.to_retire = warm;
        }
        self.retire_some(|stack| pool.give(stack));
        if !self.to_retire.is_empty() || self.at_work() > 0 || self.to_free.is_empty() {
            return;
        }
        // So that each chunk's stacks lie together. It is quick if they do already.
        self.to_free.sort_unstable_by_key(|(stack, _)| stack.0.top);
        let target = self.to_free.len().saturating_sub(STEP);
        while self.to_free.len() > target {
            self.free_last_chunk(pool);
        }
        if self.to_free.is_empty() {
            (self.to_retire, self.to_free) = (Vec::new(), Vec::new());
            if std::mem::take(&mut self.freed) >= HEAP_TRIM_AFTER {
                sys::release_free_heap();
            }
        }
    }

    fn is_busy(&self) -> bool {
        !self.to_retire.is_empty() || !self.to_free.is_empty()
    }

    /// The retirements that are expected to end soon.
    fn at_work(&self) -> usize {
        let newest_first = self.retiring.iter().rev();
        newest_first
            .take_while(|(_, began)| began.elapsed() < PATIENCE)
            .count()
    }

    /// Moves stacks on from `to_retire` to `to_free`. One whose descriptor gets no thread is `refused`.
    fn retire_some(&mut self, mut refused: impl FnMut(Stack)) {
        let start = Instant::now();
        loop {
            let mut room = THREADS_AT_ONCE - self.at_work();
            while room > 0
                && let Some(stack) = self.to_retire.pop()
            {
                match Retirement::begin(stack) {
                    Ok(retirement) => {
                        self.retiring.push_back((retirement, Instant::now()));
                        room -= 1;
                    }
                    Err(stack) if stack.0.descriptor.is_none() => self.to_free.push((stack, true)),
                    Err(stack) if room == THREADS_AT_ONCE => refused(stack),
                    // Those that are at work will leave room for it.
                    Err(stack) => {
                        self.to_retire.push(stack);
                        room = 0;
                    }
                }
            }
            for (retirement, began) in std::mem::take(&mut self.retiring) {
                let time = if began.elapsed() < PATIENCE {
                    STEP_TIME
                } else {
                    Duration::ZERO
                };
                match retirement.finish(time.saturating_sub(start.elapsed())) {
                    Ok(stack) => self.to_free.push((stack, true)),
                    Err(retirement) => self.retiring.push_back((retirement, began)),
                }
            }
            if start.elapsed() >= STEP_TIME || self.to_retire.is_empty() {
                return;
            }
        }
    }

    /// Unmaps the chunk if all of it is surplus, which frees its page tables too.
    fn free_last_chunk(&mut self, pool: &Pool) {
        let Some((last, _)) = self.to_free.last() else {
            return;
        };
        let same_chunk = |(stack, _): &&(Stack, bool)| Arc::ptr_eq(&stack.0.chunk, &last.0.chunk);
        let count = self.to_free.iter().rev().take_while(same_chunk).count();
        let whole = count == last.0.chunk.stacks;
        self.freed += count;
        let stacks = self.to_free.drain(self.to_free.len() - count..);
        for (mut stack, warm) in stacks.filter(|_| !whole) {
            if warm {
                stack.discard_pages();
            }
            pool.give_cold(stack);
        }
    }

    fn due(&self, pool: &Pool) -> Deadline {
        if self.is_busy() || self.at_work() > 0 {
            Deadline::PAST
        } else if pool.has_warm() || !self.retiring.is_empty() {
            self.period_ends
        } else {
            Deadline::NEVER
        }
    }
}
