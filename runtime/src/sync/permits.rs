//! A first-come, first-served counter of permits: the protocol behind `Semaphore` and `RwLock`.
//!
//! One word holds the free permits and the `QUEUED` bit. While the bit is clear, taking and
//! returning are one atomic operation each. While it is set, permits leave the word only under the
//! queue's lock and only for the first waiter, so a popped waiter already has what it asked for.
//!
//! A waiter sets the bit in the same atomic step that finds too few permits. A release therefore
//! either comes first, and is seen, or sees the bit and serves the queue.
//!
//! A waiter that is granted its permits may be unable to run, as behind a stuck worker. If no grant
//! is collected for a while, the queue's watchdog wakes more waiters. The first of them to run takes
//! every grant back, and goes to the front. One that finds its grant gone does the latter too.

use std::ops::ControlFlow::{Break, Continue};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::Duration;

use super::backoff;
use crate::WaitError;
use crate::reactor::wake_after;
use crate::support::fault;
use crate::support::prim::Ordering::{Acquire, Relaxed, Release};
use crate::support::prim::{AtomicUsize, Mutex};
use crate::wait::{self, Wait};
use crate::wait_queue::RelayQueue;

/// Somebody may be waiting. Changes only under the queue's lock.
const QUEUED: usize = 1;
/// One permit, as the word counts it.
const PERMIT: usize = 2;

/// Longer than a mutex's, since the order of waiters is lost when it runs out.
const PATIENCE: Duration = Duration::from_millis(50);

struct Waiter {
    count: usize,
    /// The round in which it was granted its permits.
    granted_in: Option<u64>,
}

#[derive(Default)]
struct Queue {
    waiters: RelayQueue<Waiter>,
    /// Counts the times that the grants have been taken back.
    round: u64,
    /// The permits of this round's grants that have not been collected.
    granted: usize,
    /// Whether a grant has been collected since the watchdog last fired, or else it has seen none.
    has_moved: bool,
    is_overdue: bool,
    needs_watchdog: bool,
}

impl Queue {
    fn claim_watchdog(&mut self) -> bool {
        self.needs_watchdog && self.granted > 0 && self.waiters.claim_watchdog()
    }
}

/// The queue is on the heap, so that its watchdog can outlive the lock. Waking it is the watchdog.
struct SharedQueue(Mutex<Queue>);

impl Wake for SharedQueue {
    fn wake(self: Arc<Self>) {
        let mut queue = self.0.lock();
        let is_overdue = !std::mem::take(&mut queue.has_moved) && queue.granted > 0;
        queue.is_overdue = is_overdue;
        let (wakers, again) = queue.waiters.watchdog_fired(is_overdue);
        let again = again || queue.claim_watchdog();
        drop(queue);
        wakers.wake();
        if again {
            wake_after(PATIENCE, Waker::from(self));
        }
    }
}

pub(super) struct Permits {
    state: AtomicUsize,
    /// Made when somebody first has to wait.
    queue: OnceLock<Arc<SharedQueue>>,
}

/// The word after a newcomer has taken `count` permits from it, if it may.
#[inline]
fn after_taking(state: usize, count: usize) -> Option<usize> {
    state
        .checked_sub(count * PERMIT)
        .filter(|_| state & QUEUED == 0)
}

impl Permits {
    /// Leaves room in the word for permits that are out when more are added.
    pub(super) const MAX: usize = usize::MAX >> 3;

    pub(super) const fn new(count: usize) -> Self {
        Self {
            state: AtomicUsize::new(count * PERMIT),
            queue: OnceLock::new(),
        }
    }

    pub(super) fn available(&self) -> usize {
        self.state.load(Relaxed) / PERMIT
    }

    /// Takes `count` permits if they are free and nobody is waiting. Never yields.
    #[inline]
    pub(super) fn take(&self, count: usize) -> bool {
        self.state
            .fetch_update(Acquire, Relaxed, |state| after_taking(state, count))
            .is_ok()
    }

    /// `take` for a caller who may be polling, and must let the holders run.
    #[inline]
    pub(super) fn try_acquire(&self, count: usize) -> bool {
        let taken = self.take(count);
        if !taken {
            wait::count_poll();
        }
        taken
    }

    #[inline]
    pub(super) fn acquire(&self, count: usize, wait: Wait) -> Result<(), WaitError> {
        wait.begin()?;
        if self.take(count) {
            return Ok(());
        }
        self.acquire_contended(count, wait)
    }

    #[inline]
    pub(super) fn release(&self, count: usize) {
        if self.state.fetch_add(count * PERMIT, Release) & QUEUED != 0 {
            self.serve();
        }
    }

    /// Adds new permits, unless more than `MAX` would be free.
    pub(super) fn add(&self, count: usize) -> bool {
        let added = self.state.fetch_update(Release, Relaxed, |state| {
            ((state / PERMIT).saturating_add(count) <= Self::MAX).then(|| state + count * PERMIT)
        });
        if added.is_ok_and(|state| state & QUEUED != 0) {
            self.serve();
        }
        added.is_ok()
    }

    fn queue(&self) -> &Arc<SharedQueue> {
        self.queue
            .get_or_init(|| Arc::new(SharedQueue(Mutex::new(Queue::default()))))
    }

    #[cold]
    fn acquire_contended(&self, count: usize, wait: Wait) -> Result<(), WaitError> {
        let has_queue = || self.state.load(Relaxed) & QUEUED != 0;
        let attempt = || match has_queue() {
            true => Break(false),
            false if self.take(count) => Break(true),
            false => Continue(()),
        };
        if !has_queue() && backoff::spin(attempt) {
            return Ok(());
        }
        fault::edge();
        let shared = &self.queue().0;
        let mut queue = shared.lock();
        let take_or_mark = |state| after_taking(state, count).or(Some(state | QUEUED));
        let (Ok(before) | Err(before)) = self.state.fetch_update(Acquire, Relaxed, take_or_mark);
        if after_taking(before, count).is_some() {
            return Ok(());
        }
        queue.needs_watchdog |= wait::may_be_held_up();
        let waiter = || Waiter {
            count,
            granted_in: None,
        };
        let ticket = queue.waiters.push(wait::waker_in_turn(), waiter());
        loop {
            // Only the watchdog can leave free permits beside the first waiter.
            let may_be_first = queue.needs_watchdog;
            drop(queue);
            if may_be_first {
                self.serve();
            }
            let waited = wait.until(|| !shared.lock().waiters.is_queued(&ticket));
            fault::edge();
            queue = shared.lock();
            let granted_in = queue.waiters.get_mut(&ticket).granted_in;
            if granted_in == Some(queue.round) {
                queue.waiters.remove(ticket);
                (queue.granted, queue.has_moved) = (queue.granted - count, true);
                queue.is_overdue = false;
                return Ok(());
            }
            self.state.fetch_or(QUEUED, Relaxed);
            if std::mem::take(&mut queue.is_overdue) {
                self.state
                    .fetch_add(std::mem::take(&mut queue.granted) * PERMIT, Release);
                (queue.round, queue.has_moved) = (queue.round + 1, true);
            }
            if waited.is_err() {
                queue.waiters.remove(ticket);
                drop(queue);
                // Those behind may want fewer permits than this waiter did.
                self.serve();
                return waited;
            }
            queue
                .waiters
                .requeue_front(&ticket, wait::waker_in_turn(), waiter());
        }
    }

    /// Grants free permits to waiters, in order, until the first one wants more than there are.
    #[cold]
    fn serve(&self) {
        let shared = self.queue();
        loop {
            fault::edge();
            let mut guard = shared.0.lock();
            let queue = &mut *guard;
            let next = queue
                .waiters
                .pop_if(|first| first.count <= self.available());
            let fits = next.is_some();
            let next = next.map(|(waker, waiter)| {
                self.state.fetch_sub(waiter.count * PERMIT, Acquire);
                waiter.granted_in = Some(queue.round);
                queue.granted += waiter.count;
                waker
            });
            let drained = queue.waiters.is_empty();
            if drained {
                self.state.fetch_and(!QUEUED, Relaxed);
            }
            let sets_watchdog = !fits && queue.claim_watchdog();
            drop(guard);
            if sets_watchdog {
                wake_after(PATIENCE, Waker::from(shared.clone()));
            }
            next.into_iter().for_each(Waker::wake);
            if drained || !fits {
                return;
            }
        }
    }
}

impl UnwindSafe for Permits {}
impl RefUnwindSafe for Permits {}
