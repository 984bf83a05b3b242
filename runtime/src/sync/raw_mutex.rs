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
//! queue. If it has waited for `PATIENCE` it marks itself starving, and the next unlock reserves
//! the lock: the word stays `CONTENDED`, and only a woken waiter may take it.
//!
//! A woken waiter that cannot run would leave the lock unused. The queue's watchdog then wakes
//! others, and the first of them to run takes the lock.

use std::error::Error;
use std::fmt;
use std::ops::ControlFlow::{Break, Continue};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::backoff;
use crate::reactor::wake_after;
use crate::support::fault;
use crate::support::prim::Ordering::{Acquire, Relaxed, Release};
use crate::support::prim::{AtomicU32, Mutex};
use crate::wait::{self, Holder, LockWait, Wait};
use crate::wait_queue::{RelayQueue, WATCHDOG_DELAY};
use crate::{Deadline, WaitError};

const UNLOCKED: u32 = 0;
const LOCKED: u32 = 1;
/// Locked, and the unlock must look at the queue. The word leaves this value only under the
/// queue's lock.
const CONTENDED: u32 = 2;

const PATIENCE: Duration = Duration::from_millis(1);

struct Waiter {
    /// The unlock that pops this waiter reserves the lock.
    starving: bool,
}

/// What the last unlock left for the woken waiters.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Handoff {
    /// Nothing: the lock has a holder that owes the queue a wake, or nobody is waiting.
    #[default]
    None,
    Freed,
    Reserved,
}

#[derive(Default)]
struct Queue {
    waiters: RelayQueue<Waiter>,
    handoff: Handoff,
    /// Whether a task that may be held up has ever waited.
    needs_watchdog: bool,
}

impl Queue {
    fn take_reserved(&mut self) -> bool {
        let reserved = self.handoff == Handoff::Reserved;
        if reserved {
            self.handoff = Handoff::None;
        }
        reserved
    }

    fn claim_watchdog(&mut self) -> bool {
        self.needs_watchdog && self.handoff != Handoff::None && self.waiters.claim_watchdog()
    }
}

/// The queue is on the heap, so that its watchdog can outlive the lock. Waking it is the watchdog.
struct SharedQueue(Mutex<Queue>);

impl SharedQueue {
    fn set_watchdog(self: &Arc<Self>) {
        wake_after(WATCHDOG_DELAY, Waker::from(self.clone()));
    }
}

impl Wake for SharedQueue {
    fn wake(self: Arc<Self>) {
        let mut queue = self.0.lock();
        let pending = queue.handoff != Handoff::None;
        let (wakers, again) = queue.waiters.watchdog_fired(pending);
        drop(queue);
        wakers.wake();
        if again {
            self.set_watchdog();
        }
    }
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
    holder: Holder,
    /// Made when the lock is first contended.
    queue: OnceLock<Arc<SharedQueue>>,
}

impl RawMutex {
    /// Makes an unlocked lock.
    pub const fn new() -> Self {
        Self {
            state: AtomicU32::new(UNLOCKED),
            holder: Holder::new(),
            queue: OnceLock::new(),
        }
    }

    /// Takes the lock, waiting for as long as that needs.
    #[inline]
    pub fn lock(&self) {
        self.lock_after(|_| ());
    }

    /// [`lock`](RawMutex::lock), which calls `before_waiting` if the lock is taken.
    #[inline]
    pub(super) fn lock_after(&self, before_waiting: impl FnOnce(&Holder)) {
        // Not `lock_as`, which would write out the terms of a wait that seldom happens.
        let caller = wait::spend_budget();
        if !self.take() {
            before_waiting(&self.holder);
            self.lock_contended(self.address(), Wait::plain(&"mutex", Deadline::NEVER))
                .expect("a plain wait with no deadline failed");
        }
        self.holder.set(caller);
    }

    /// Takes the lock unless `limit` or the enclosing deadline passes, or the task is cancelled.
    pub fn lock_within(&self, limit: impl Into<Deadline>) -> Result<(), WaitError> {
        self.lock_as(self.address(), Wait::fallible(&"mutex", limit.into()))
    }

    #[inline]
    fn address(&self) -> u64 {
        std::ptr::from_ref(self).addr() as u64
    }

    /// Takes the lock, which a dump calls `name` meanwhile.
    #[inline(always)]
    pub(crate) fn lock_as(&self, name: u64, wait: Wait) -> Result<(), WaitError> {
        let caller = wait.begin_as()?;
        if !self.take() {
            self.lock_contended(name, wait)?;
        }
        self.holder.set(caller);
        Ok(())
    }

    /// Takes the lock if it is free, and says whether it was.
    #[inline]
    #[must_use]
    pub fn try_lock(&self) -> bool {
        let taken = self.take();
        if taken {
            self.holder.set(wait::caller());
        } else {
            wait::count_poll();
        }
        taken
    }

    /// Releases the lock. If it was not locked, reports that and changes nothing.
    #[inline]
    pub fn unlock(&self) -> Result<(), NotLocked> {
        self.holder.clear();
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
    fn take_or_mark(&self, queue: &mut Queue) -> bool {
        if queue.handoff == Handoff::Freed {
            queue.handoff = Handoff::None;
        }
        self.state.swap(CONTENDED, Acquire) == UNLOCKED
    }

    fn queue(&self) -> &Arc<SharedQueue> {
        self.queue
            .get_or_init(|| Arc::new(SharedQueue(Mutex::new(Queue::default()))))
    }

    #[cold]
    fn lock_contended(&self, name: u64, wait: Wait) -> Result<(), WaitError> {
        if self.state.load(Relaxed) != CONTENDED && self.spin_to_take_as(LOCKED) {
            return Ok(());
        }
        fault::edge();
        let (shared, patience) = (self.queue(), Deadline::after(PATIENCE));
        let (mut starving, holder) = (false, &self.holder);
        let mut queue = shared.0.lock();
        if self.take_or_mark(&mut queue) {
            return Ok(());
        }
        queue.needs_watchdog |= wait::may_be_held_up();
        let ticket = queue
            .waiters
            .push(wait::waker_in_turn(), Waiter { starving });
        loop {
            let sets_watchdog = queue.claim_watchdog();
            drop(queue);
            if sets_watchdog {
                shared.set_watchdog();
            }
            let waited = wait.on_lock(&LockWait { name, holder }, || {
                !shared.0.lock().waiters.is_queued(&ticket)
            });
            fault::edge();
            let won = waited.is_ok()
                && !starving
                && (self.take_as(CONTENDED) || self.spin_to_take_as(CONTENDED));

            queue = shared.0.lock();
            let holds = if won {
                queue.handoff = Handoff::None;
                true
            } else if queue.waiters.is_queued(&ticket) {
                // The wait has failed, but the lock may be free while a woken waiter is held up.
                self.take()
            } else {
                queue.take_reserved() || self.take_or_mark(&mut queue)
            };
            if holds || waited.is_err() {
                queue.waiters.remove(ticket);
                return if holds { Ok(()) } else { waited };
            }
            starving = patience.has_passed();
            queue
                .waiters
                .requeue_front(&ticket, wait::waker_in_turn(), Waiter { starving });
        }
    }

    #[cold]
    fn unlock_contended(&self) -> Result<(), NotLocked> {
        fault::edge();
        let shared = self.queue();
        let mut queue = shared.0.lock();
        if self.state.load(Relaxed) != CONTENDED {
            // Two callers are unlocking at once, and the other came first.
            drop(queue);
            return self.unlock();
        }
        if queue.handoff == Handoff::Reserved {
            return Err(NotLocked);
        }
        let next = queue.waiters.pop();
        let next = next.map(|(waker, waiter)| (waker, waiter.starving));
        queue.handoff = match next {
            Some((_, true)) => Handoff::Reserved,
            Some((_, false)) => Handoff::Freed,
            None => Handoff::None,
        };
        if queue.handoff != Handoff::Reserved {
            self.state.store(UNLOCKED, Release);
        }
        let sets_watchdog = queue.claim_watchdog();
        drop(queue);
        fault::edge();
        if let Some((waker, _)) = next {
            waker.wake();
        }
        if sets_watchdog {
            shared.set_watchdog();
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
