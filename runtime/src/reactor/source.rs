//! A descriptor that the reactor watches, and the tasks that wait for it.

use super::readiness::{Interest, Readiness, Word};
use super::{Driver, table};
use crate::Deadline;
use crate::fault::{self, Site};
use crate::prim::Mutex;
use crate::wait::{self, Wait};
use crate::wait_queue::{WaitQueue, Wakers};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::{fmt, io};

/// A descriptor moves to another poller after this many waits in a row from elsewhere. One would
/// make it bounce between a reader and a writer.
const STRAYS_TO_MOVE: u8 = 4;

/// The error of any call on a descriptor that has been closed through its `close` method.
pub fn closed_error() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "the socket has been closed")
}

#[derive(Default)]
pub(super) struct Waiters {
    /// The poller that watches the descriptor. None before the first wait.
    home: Option<Arc<Driver>>,
    strays: u8,
    pub(super) queues: [WaitQueue; 2],
    /// The latest caller of `poll_changed` in each direction.
    pollers: [Option<Waker>; 2],
}

pub(super) struct Watch {
    pub(super) key: usize,
    pub(super) word: Word,
    /// The tick advances only under this lock, so a waiter that is popped always sees a change.
    pub(super) waiters: Mutex<Waiters>,
}

impl Watch {
    pub(super) fn fd(&self) -> RawFd {
        self.key as RawFd
    }

    /// Runs `enlist` under the lock, with the descriptor watched, unless it changed since `seen`.
    #[inline(never)]
    pub(super) fn enlist<R>(
        self: &Arc<Self>,
        seen: Readiness,
        enlist: impl FnOnce(&mut Waiters) -> R,
    ) -> io::Result<Option<R>> {
        if seen.is_closed() {
            return Err(closed_error());
        }
        fault::edge();
        let mut waiters = self.waiters.lock();
        if self.word.changed_since(seen) {
            return Ok(None);
        }
        Driver::with_nearest(|nearest| self.settle(&mut waiters, nearest))??;
        Ok(Some(enlist(&mut waiters)))
    }

    fn settle(self: &Arc<Self>, waiters: &mut Waiters, nearest: &Arc<Driver>) -> io::Result<()> {
        let home = waiters.home.as_ref().filter(|home| !home.is_retired());
        let stray = home.is_none_or(|home| !Arc::ptr_eq(home, nearest));
        waiters.strays = if stray { waiters.strays + 1 } else { 0 };
        let homeless = home.is_none();
        // One that came through `fork` is not in this process's table yet.
        if homeless && !table::claim(self) {
            return Err(closed_error());
        }
        if homeless || waiters.strays == STRAYS_TO_MOVE {
            waiters.strays = 0;
            match nearest.watch(self.fd(), self.key) {
                Ok(()) => waiters
                    .home
                    .replace(nearest.clone())
                    .into_iter()
                    .for_each(|old| old.unwatch(self.fd())),
                Err(error) if homeless => return Err(error),
                // The old poller still serves.
                Err(_) => {}
            }
        }
        Ok(())
    }

    pub(super) fn event(&self, readable: bool, writable: bool, only_data: bool) {
        let mut waiters = self.waiters.lock();
        self.word.event(readable, writable, only_data);
        let wakers = waiters.pop([readable, writable]);
        drop(waiters);
        wakers.for_each(super::wake_contained);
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
            self.event(true, true, false);
        }
    }

    fn close(&self) -> bool {
        let mut waiters = self.waiters.lock();
        let first = self.word.close();
        if let Some(home) = waiters.home.take() {
            home.unwatch(self.fd());
        }
        let wakers = waiters.pop([true, true]);
        drop(waiters);
        wakers.for_each(super::wake_contained);
        first
    }
}

impl Waiters {
    fn pop(&mut self, directions: [bool; 2]) -> Wakers {
        let mut wakers = Wakers::default();
        for direction in (0..2).filter(|&direction| directions[direction]) {
            while let Some((waker, ())) = self.queues[direction].pop() {
                wakers.push(waker);
            }
            self.pollers[direction]
                .take()
                .into_iter()
                .for_each(|waker| wakers.push(waker));
        }
        wakers
    }
}

/// Keeps a descriptor in the table. Must be dropped before the descriptor is closed.
struct Registration(Arc<Watch>);

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.close();
        table::slot(self.0.fd())
            .lock()
            .take_if(|listed| Arc::ptr_eq(listed, &self.0));
    }
}

/// An owned, non-blocking descriptor that stays registered between waits: the base for new kinds of
/// socket. For an occasional wait, [`wait_ready`](super::wait_ready) is simpler.
///
/// A call goes: [`observe`](Source::observe), try the system call if it is worth trying,
/// [`clear`](Source::clear) if that would block, [`wait`](Source::wait), and again.
pub struct Source<T> {
    registration: Registration,
    io: T,
}

impl<T: AsFd> Source<T> {
    /// Wraps `io`, which must own its descriptor. No system call is made before the first wait.
    ///
    /// A descriptor has one source: an earlier one for the same number is [closed](Source::close).
    pub fn new(io: T) -> Source<T> {
        static GENERATION: AtomicU32 = AtomicU32::new(0);
        let fd = io.as_fd().as_raw_fd();
        let key = table::key(fd, GENERATION.fetch_add(1, Relaxed));
        let watch = Arc::new(Watch {
            key,
            word: Word::new(),
            waiters: Mutex::default(),
        });
        let displaced = table::slot(fd).lock().replace(watch.clone());
        // No event would find it again, so its waiters would hang.
        if let Some(displaced) = displaced {
            displaced.close();
        }
        Source {
            registration: Registration(watch),
            io,
        }
    }
}

impl<T> Source<T> {
    pub(super) fn watch(&self) -> &Arc<Watch> {
        &self.registration.0
    }

    /// The wrapped value.
    pub fn get_ref(&self) -> &T {
        &self.io
    }

    /// Stops watching the descriptor and gives it back.
    pub fn into_inner(self) -> T {
        self.io
    }

    /// What is known now. Makes no system call.
    #[inline]
    pub fn observe(&self) -> Readiness {
        self.watch().word.observe()
    }

    /// Records that a call made after observing `seen` would have blocked.
    #[inline]
    pub fn clear(&self, seen: Readiness, interest: Interest) {
        self.watch().word.clear(seen, interest);
    }

    /// Records that a read from a TCP socket, made after observing `seen`, came back short. That
    /// saves the read that would block, where the poller vouches that nothing is left behind.
    #[inline]
    pub fn clear_if_drained(&self, seen: Readiness) {
        self.watch().word.clear_if_drained(seen);
    }

    /// Parks until something has happened since `seen`, or until `deadline`, the enclosing deadline
    /// or a cancellation.
    pub fn wait(&self, interest: Interest, seen: Readiness, deadline: Deadline) -> io::Result<()> {
        let watch = self.watch();
        if fault::inject(Site::SpuriousReadiness).is_err() {
            self.wake_all();
        }
        let waker = wait::waker();
        let push = |waiters: &mut Waiters| waiters.queues[interest as usize].push(waker, ());
        let wait = Wait::fallible(interest.waits_on(), deadline);
        let Some(ticket) = watch.enlist(seen, push)? else {
            return Ok(());
        };
        let outcome = wait.until(|| watch.word.changed_since(seen));
        watch.waiters.lock().queues[interest as usize].remove(ticket);
        Ok(outcome?)
    }

    /// [`wait`](Source::wait) for futures. Only the latest waker in each direction is kept.
    pub fn poll_changed(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        seen: Readiness,
    ) -> Poll<io::Result<()>> {
        let waker = cx.waker().clone();
        match self.watch().enlist(seen, |waiters| {
            waiters.pollers[interest as usize].replace(waker)
        })? {
            Some(_replaced) => Poll::Pending,
            None => Poll::Ready(Ok(())),
        }
    }

    /// Makes every waiter try again, as after changing a deadline that they read.
    pub fn wake_all(&self) {
        self.watch().event(true, true, true);
    }

    /// Stops watching the descriptor and makes every wait, now and later, fail with
    /// [`closed_error`]. The descriptor itself stays open. False if it was closed already.
    pub fn close(&self) -> bool {
        self.watch().close()
    }
}

impl Interest {
    pub(super) fn waits_on(self) -> &'static str {
        ["a descriptor to read", "a descriptor to write"][self as usize]
    }
}

impl<T: std::panic::RefUnwindSafe> std::panic::RefUnwindSafe for Source<T> {}
impl<T: std::panic::UnwindSafe> std::panic::UnwindSafe for Source<T> {}

impl<T: fmt::Debug> fmt::Debug for Source<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.io).finish()
    }
}
