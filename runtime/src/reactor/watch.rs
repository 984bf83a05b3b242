//! One descriptor's readiness, the poller that watches it, and the tasks that wait for it.
//!
//! An event wakes only the first waiter in each direction. A woken waiter wakes the next as it
//! leaves, unless the descriptor has been found not to be ready by then. So one datagram wakes a
//! few of a crowd, and an end of stream reaches all of it.

use super::readiness::{Interest, Readiness, Word};
use super::simulated::check_descriptor;
use super::{Driver, table};
use crate::simulation;
use crate::support::fault;
use crate::support::panics::contain_panic;
use crate::support::prim::Mutex;
use crate::wait_queue::{RelayQueue, Ticket, WATCHDOG_DELAY, Wakers};
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::{Wake, Waker};

/// A descriptor moves to another poller after this many waits in a row from elsewhere. With fewer it
/// bounces between a reader and a writer, or follows a task that has been stolen for a moment.
const REMOTE_WAITS_TO_MOVE: u8 = 8;

/// The error of any call on a descriptor that has been closed through its `close` method.
pub fn closed_error() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "the socket has been closed")
}

/// Whether anybody in the process waits for a descriptor.
pub(crate) fn has_waiters() -> bool {
    table::all().any(|watch| watch.waiters.lock().any())
}

#[derive(Default)]
pub(super) struct Waiters {
    /// The poller that watches the descriptor. None before the first wait.
    home: Option<Arc<Driver>>,
    /// Waits in a row from threads that the poller does not serve.
    remote_waits: u8,
    pub(super) queues: [RelayQueue; 2],
    /// The latest caller of `poll_changed` in each direction.
    pub(super) pollers: [Option<Waker>; 2],
    /// The latest caller of `poll_more_than_data`.
    pub(super) onlooker: Option<Waker>,
}

pub(super) struct Watch {
    pub(super) key: usize,
    pub(super) word: Word,
    /// The word's tick advances only under this lock, so no event slips past a new waiter.
    pub(super) waiters: Mutex<Waiters>,
}

impl Watch {
    pub(super) fn fd(&self) -> RawFd {
        self.key as RawFd
    }

    /// Runs `enqueue` under the lock, with the descriptor watched, unless it changed since `seen`.
    #[inline(never)]
    pub(super) fn enqueue<R>(
        self: &Arc<Self>,
        seen: Readiness,
        enqueue: impl FnOnce(&mut Waiters) -> R,
    ) -> io::Result<Option<R>> {
        if seen.is_closed() {
            return Err(closed_error());
        }
        fault::edge();
        let mut waiters = self.waiters.lock();
        if self.word.changed_since(seen) {
            return Ok(None);
        }
        if simulation::is_active() {
            check_descriptor(self.fd())?;
        } else {
            Driver::with_nearest(|nearest| {
                self.register(&mut waiters, nearest.for_descriptors())
            })??;
        }
        Ok(Some(enqueue(&mut waiters)))
    }

    #[inline]
    fn register(self: &Arc<Self>, waiters: &mut Waiters, nearest: &Arc<Driver>) -> io::Result<()> {
        let is_nearest = |home| Arc::ptr_eq(home, nearest) && !nearest.is_retired();
        if waiters.home.as_ref().is_some_and(is_nearest) {
            waiters.remote_waits = 0;
            return Ok(());
        }
        self.move_if_due(waiters, nearest)
    }

    /// For a wait by a thread that the descriptor's poller, if it has one, does not serve.
    #[inline(never)]
    fn move_if_due(
        self: &Arc<Self>,
        waiters: &mut Waiters,
        nearest: &Arc<Driver>,
    ) -> io::Result<()> {
        let home = waiters.home.as_ref().filter(|home| !home.is_retired());
        waiters.remote_waits = waiters.remote_waits.saturating_add(1);
        let unwatched = home.is_none();
        // One that came through `fork` is not in this process's table yet.
        if unwatched && !table::claim(self) {
            return Err(closed_error());
        }
        let must_move = unwatched || home.is_some_and(|home| home.may_pause);
        if !must_move && waiters.remote_waits != REMOTE_WAITS_TO_MOVE {
            return Ok(());
        }
        // Those who are waiting already may be on other threads.
        let new_home = if nearest.may_pause && waiters.any() {
            Driver::shared()?
        } else {
            nearest
        };
        let is_there = home.is_some_and(|home| Arc::ptr_eq(home, new_home));
        waiters.remote_waits = 0;
        if is_there {
            return Ok(());
        }
        match new_home.watch(self.fd(), self.key) {
            Ok(()) => {
                if let Some(old) = waiters.home.replace(new_home.clone()) {
                    old.unwatch(self.fd());
                }
                Ok(())
            }
            Err(error) if must_move => Err(error),
            // The old poller still serves.
            Err(_) => Ok(()),
        }
    }

    /// Records what the poller has reported, and wakes the first waiters.
    pub(super) fn event(self: &Arc<Self>, readable: bool, writable: bool, only_data: bool) {
        let mut waiters = self.waiters.lock();
        self.word.event(readable, writable, only_data);
        let (mut wakers, mut watchdogs) = (Wakers::default(), [false; 2]);
        for direction in (0..2).filter(|&direction| [readable, writable][direction]) {
            waiters.pop_into(direction, 1, &mut wakers);
            watchdogs[direction] = waiters.queues[direction].claim_watchdog();
        }
        if let Some(onlooker) = waiters.onlooker.take_if(|_| !only_data) {
            wakers.push(onlooker);
        }
        drop(waiters);
        wakers.wake_contained();
        for (interest, is_due) in [Interest::Read, Interest::Write].into_iter().zip(watchdogs) {
            if is_due {
                self.set_watchdog(interest);
            }
        }
    }

    /// Ends a wait. A waiter that was woken passes the wake on, if the descriptor may be ready.
    #[inline]
    pub(super) fn leave(self: &Arc<Self>, interest: Interest, ticket: Ticket) {
        let mut waiters = self.waiters.lock();
        let queue = &mut waiters.queues[interest as usize];
        if queue.remove(ticket)
            && self.word.observe().is_ready(interest)
            && let Some((next, ())) = queue.pop()
        {
            let sets_watchdog = queue.claim_watchdog();
            drop(waiters);
            contain_panic(|| next.wake());
            if sets_watchdog {
                self.set_watchdog(interest);
            }
        }
    }

    pub(super) fn has_waiters(&self, interest: Interest) -> bool {
        let (waiters, direction) = (self.waiters.lock(), interest as usize);
        waiters.pollers[direction].is_some() || !waiters.queues[direction].is_empty()
    }

    pub(super) fn is_queued(&self, interest: Interest, ticket: &Ticket) -> bool {
        self.waiters.lock().queues[interest as usize].is_queued(ticket)
    }

    #[cold]
    fn set_watchdog(self: &Arc<Self>, interest: Interest) {
        let watchdog = Arc::new(Watchdog(self.clone(), interest));
        super::wake_after(WATCHDOG_DELAY, watchdog.into());
    }

    /// Makes every waiter try again.
    pub(super) fn wake_all(&self, only_data: bool) {
        let mut waiters = self.waiters.lock();
        self.word.event(true, true, only_data);
        let wakers = waiters.pop_all();
        drop(waiters);
        wakers.wake_contained();
    }

    /// Sends the waiters of a retired driver to look for another.
    pub(super) fn evict_from(&self, driver: &Driver) {
        let mut waiters = self.waiters.lock();
        if waiters
            .home
            .take_if(|home| std::ptr::eq(&**home, driver))
            .is_some()
        {
            driver.unwatch(self.fd());
            drop(waiters);
            self.wake_all(false);
        }
    }

    pub(super) fn close(&self) -> bool {
        let mut waiters = self.waiters.lock();
        let first = self.word.close();
        if let Some(home) = waiters.home.take() {
            home.unwatch(self.fd());
        }
        let wakers = waiters.pop_all();
        drop(waiters);
        wakers.wake_contained();
        first
    }
}

impl Waiters {
    fn any(&self) -> bool {
        self.pollers.iter().any(Option::is_some)
            || self.onlooker.is_some()
            || self.queues.iter().any(|queue| !queue.is_empty())
    }

    #[inline(always)]
    fn pop_into(&mut self, direction: usize, count: u32, wakers: &mut Wakers) {
        if !self.queues[direction].is_empty() {
            self.queues[direction].pop_into(count, wakers);
        }
        if let Some(poller) = self.pollers[direction].take() {
            wakers.push(poller);
        }
    }

    fn pop_all(&mut self) -> Wakers {
        let mut wakers = Wakers::default();
        (0..2).for_each(|direction| self.pop_into(direction, u32::MAX, &mut wakers));
        if let Some(onlooker) = self.onlooker.take() {
            wakers.push(onlooker);
        }
        wakers
    }
}

/// The watchdog of one direction's queue.
struct Watchdog(Arc<Watch>, Interest);

impl Wake for Watchdog {
    fn wake(self: Arc<Self>) {
        let Watchdog(watch, interest) = &*self;
        let mut waiters = watch.waiters.lock();
        let is_ready = watch.word.observe().is_ready(*interest);
        let (wakers, again) = waiters.queues[*interest as usize].watchdog_fired(is_ready);
        drop(waiters);
        wakers.wake_contained();
        if again {
            super::wake_after(WATCHDOG_DELAY, self.into());
        }
    }
}
