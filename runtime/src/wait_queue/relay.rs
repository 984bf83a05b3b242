//! A wait queue whose waiters are woken one at a time, each passing the wake on to the next.
//!
//! Waking only the first waiter of a mutex or a socket avoids a thundering herd. But that waiter may
//! be unable to run, as behind a busy worker, and the rest must not wait for it. So while a woken
//! waiter has others behind it, the queue's owner sets a *watchdog* timer. Each time that fires, it
//! wakes as many more as have been woken and have not run, which soon reaches one that can.

use super::{Ticket, WaitQueue, Wakers};
use std::task::Waker;
use std::time::Duration;

/// How long a woken waiter may hold up those behind it.
pub(crate) const WATCHDOG_DELAY: Duration = Duration::from_millis(5);

pub(crate) struct RelayQueue<T = ()> {
    queue: WaitQueue<T>,
    /// Waiters that have been popped and have not run since.
    woken: u32,
    has_watchdog: bool,
}

impl<T> RelayQueue<T> {
    pub(crate) fn push(&mut self, waker: Waker, value: T) -> Ticket {
        self.queue.push(waker, value)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(crate) fn is_queued(&self, ticket: &Ticket) -> bool {
        self.queue.is_queued(ticket)
    }

    /// [`pop`](RelayQueue::pop), if the waiter at the front passes `test`.
    pub(crate) fn pop_if(&mut self, test: impl FnOnce(&T) -> bool) -> Option<(Waker, &mut T)> {
        self.queue.first().filter(|first| test(first))?;
        self.queue.pop_first().inspect(|_| self.woken += 1)
    }

    pub(crate) fn get_mut(&mut self, ticket: &Ticket) -> &mut T {
        self.queue.get_mut(ticket)
    }

    /// Pops the waiter at the front, which the caller must wake.
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<(Waker, &mut T)> {
        self.queue.pop().inspect(|_| self.woken += 1)
    }

    /// Pops up to `count` waiters into `wakers`.
    pub(crate) fn pop_into(&mut self, count: u32, wakers: &mut Wakers) {
        (0..count)
            .map_while(|_| Some(self.pop()?.0))
            .for_each(|waker| wakers.push(waker));
    }

    /// Puts a popped waiter back at the front.
    pub(crate) fn requeue_front(&mut self, ticket: &Ticket, waker: Waker, value: T) {
        self.woken -= 1;
        *self.queue.get_mut(ticket) = value;
        self.queue.requeue_front(ticket, waker);
    }

    /// Ends an entry, and says whether it had been popped.
    pub(crate) fn remove(&mut self, ticket: Ticket) -> bool {
        let popped = !self.queue.is_queued(&ticket);
        self.woken -= u32::from(popped);
        self.queue.remove(ticket);
        popped
    }

    /// Whether the caller must now set the watchdog.
    pub(crate) fn claim_watchdog(&mut self) -> bool {
        self.woken > 0 && !self.queue.is_empty() && !std::mem::replace(&mut self.has_watchdog, true)
    }

    /// The watchdog has fired. `event_pending` says whether the woken waiters still have something
    /// to take. Returns whom to wake, and whether to set the watchdog again.
    pub(crate) fn watchdog_fired(&mut self, event_pending: bool) -> (Wakers, bool) {
        self.has_watchdog = false;
        let mut wakers = Wakers::default();
        if event_pending {
            self.pop_into(self.woken, &mut wakers);
        }
        (wakers, event_pending && self.claim_watchdog())
    }
}

impl<T> Default for RelayQueue<T> {
    fn default() -> Self {
        RelayQueue {
            queue: WaitQueue::new(),
            woken: 0,
            has_watchdog: false,
        }
    }
}
