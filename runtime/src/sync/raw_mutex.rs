//! The mutex protocol.
//!
//! A free lock goes to whoever asks first, queued or not, so a busy lock costs no task switch for
//! each use. Two rules keep the queue moving.
//!
//! **Somebody always owes the queue a wake.** While the word is `CONTENDED` that is the holder.
//! Its unlock wakes the first waiter and clears the word, and the debt passes to that waiter.
//! Until it runs, others lock and unlock on the fast path. When it runs it writes `CONTENDED`
//! again, whether it wins the lock, goes back to sleep or gives up.
//!
//! **Nobody loses for ever.** A woken waiter that finds the lock taken returns to the front of the
//! queue. If it has waited for `PATIENCE` it marks itself starving, and the next unlock hands it
//! the lock without ever freeing it.

use std::error::Error;
use std::fmt;
use std::ops::ControlFlow::{Break, Continue};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use super::backoff;
use crate::prim::Ordering::{Acquire, Relaxed, Release};
use crate::prim::{AtomicU32, Mutex};
use crate::wait::{self, Wait};
use crate::wait_queue::WaitQueue;
use crate::{Deadline, WaitError, fault};

const UNLOCKED: u32 = 0;
const LOCKED: u32 = 1;
/// Locked, and the unlock must look at the queue. The word leaves this value only under the
/// queue's lock.
const CONTENDED: u32 = 2;

const PATIENCE: Duration = Duration::from_millis(1);

struct Waiter {
    /// Once popped, this waiter holds the lock.
    starving: bool,
}

/// A lock with no data and no guard, for callers whose `lock` and `unlock` are separate calls,
/// such as C code or a VM's library. Rust code is better served by [`Mutex`](super::Mutex).
///
/// It has no owner, so any task may unlock it. It is not reentrant and is never poisoned.
///
/// ```
/// # use sapwood_runtime as sapwood;
/// use sapwood::sync::{NotLocked, RawMutex};
///
/// let lock = RawMutex::new();
/// lock.lock();
/// assert!(!lock.try_lock());
/// assert_eq!(lock.unlock(), Ok(()));
/// assert_eq!(lock.unlock(), Err(NotLocked));
/// ```
pub struct RawMutex {
    state: AtomicU32,
    queue: Mutex<WaitQueue<Waiter>>,
}

impl RawMutex {
    /// Makes an unlocked lock.
    pub const fn new() -> Self {
        Self {
            state: AtomicU32::new(UNLOCKED),
            queue: Mutex::new(WaitQueue::new()),
        }
    }

    /// Takes the lock, waiting for as long as that needs.
    #[inline]
    pub fn lock(&self) {
        wait::spend_budget();
        if !self.take() {
            self.lock_contended(Wait::plain("mutex", Deadline::NEVER))
                .expect("a plain wait with no deadline failed");
        }
    }

    /// Takes the lock unless `limit` or the enclosing deadline passes, or the task is cancelled.
    pub fn lock_within(&self, limit: impl Into<Deadline>) -> Result<(), WaitError> {
        let wait = Wait::fallible("mutex", limit.into());
        wait.begin()?;
        if self.take() {
            return Ok(());
        }
        self.lock_contended(wait)
    }

    /// Takes the lock if it is free, and says whether it was.
    #[inline]
    #[must_use]
    pub fn try_lock(&self) -> bool {
        let taken = self.take();
        if !taken {
            wait::spend_budget();
        }
        taken
    }

    /// Releases the lock. If it was not locked, reports that and changes nothing.
    #[inline]
    pub fn unlock(&self) -> Result<(), NotLocked> {
        match self
            .state
            .compare_exchange(LOCKED, UNLOCKED, Release, Relaxed)
        {
            Ok(_) => Ok(()),
            Err(UNLOCKED) => Err(NotLocked),
            Err(_) => self.unlock_contended(),
        }
    }

    /// Whether the lock is held at this instant.
    pub fn is_locked(&self) -> bool {
        self.state.load(Relaxed) != UNLOCKED
    }

    /// `try_lock` that never yields.
    #[inline]
    pub(super) fn take(&self) -> bool {
        self.take_as(LOCKED)
    }

    #[inline]
    fn take_as(&self, held: u32) -> bool {
        self.state
            .compare_exchange(UNLOCKED, held, Acquire, Relaxed)
            .is_ok()
    }

    fn spin_to_take_as(&self, held: u32) -> bool {
        backoff::spin(|| match self.state.load(Relaxed) {
            UNLOCKED if self.take_as(held) => Break(true),
            // Somebody has already spun on this holder in vain.
            CONTENDED => Break(false),
            _ => Continue(()),
        })
    }

    /// Takes the lock if it is free. Either way, whoever holds it now owes the queue a wake.
    /// The caller holds the queue's lock.
    fn take_or_mark(&self) -> bool {
        self.state.swap(CONTENDED, Acquire) == UNLOCKED
    }

    #[cold]
    fn lock_contended(&self, wait: Wait) -> Result<(), WaitError> {
        if self.spin_to_take_as(LOCKED) {
            return Ok(());
        }
        fault::edge();
        let patience = Deadline::after(PATIENCE);
        let mut starving = false;
        let mut queue = self.queue.lock();
        if self.take_or_mark() {
            return Ok(());
        }
        let ticket = queue.push(wait::waker_in_place(), Waiter { starving });
        loop {
            drop(queue);
            let waited = wait.until(|| !self.queue.lock().is_queued(&ticket));
            fault::edge();
            let won = waited.is_ok() && !starving && self.spin_to_take_as(CONTENDED);

            queue = self.queue.lock();
            let woken = !queue.is_queued(&ticket);
            let holds = won || (woken && (starving || self.take_or_mark()));
            if holds || waited.is_err() {
                queue.remove(ticket);
                return if holds { Ok(()) } else { waited };
            }
            starving = patience.has_passed();
            queue.get_mut(&ticket).starving = starving;
            queue.requeue_front(&ticket, wait::waker_in_place());
        }
    }

    #[cold]
    fn unlock_contended(&self) -> Result<(), NotLocked> {
        fault::edge();
        let mut queue = self.queue.lock();
        if self.state.load(Relaxed) != CONTENDED {
            // Two callers are unlocking at once, and the other came first.
            drop(queue);
            return self.unlock();
        }
        let next = queue.pop().map(|(waker, waiter)| (waker, waiter.starving));
        if !matches!(next, Some((_, true))) {
            self.state.store(UNLOCKED, Release);
        }
        drop(queue);
        fault::edge();
        if let Some((waker, _)) = next {
            waker.wake();
        }
        Ok(())
    }
}

impl Default for RawMutex {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for RawMutex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawMutex")
            .field("locked", &self.is_locked())
            .finish()
    }
}

impl UnwindSafe for RawMutex {}
impl RefUnwindSafe for RawMutex {}

/// [`RawMutex::unlock`] was called on a lock that was not held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NotLocked;

impl fmt::Display for NotLocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the mutex is not locked")
    }
}

impl Error for NotLocked {}
