//! An owned descriptor that stays registered with the reactor: the base of every socket type.

use super::readiness::{Interest, Readiness, Word};
use super::table;
use super::watch::{Waiters, Watch};
use crate::Deadline;
use crate::support::fault::{self, Site};
use crate::support::prim::Mutex;
use crate::task::WaitReason;
use crate::wait::{self, Wait};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::{fmt, io};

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
    /// saves the read that would block, where the poller is sure that nothing is left behind.
    #[inline]
    pub fn clear_if_drained(&self, seen: Readiness) {
        // A simulation cuts reads short.
        if !crate::simulation::is_active() {
            self.watch().word.clear_if_drained(seen);
        }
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
        let Some(ticket) = watch.enqueue(seen, push)? else {
            return Ok(());
        };
        // Whoever pops the entry wakes us, so the first look at the queue can be saved.
        let mut just_queued = true;
        let outcome = wait.until(|| {
            watch.word.changed_since(seen)
                || !(std::mem::take(&mut just_queued) || watch.is_queued(interest, &ticket))
        });
        watch.leave(interest, ticket);
        Ok(outcome?)
    }

    /// [`wait`](Source::wait) for futures. Only the latest waker in each direction is kept.
    pub fn poll_changed(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        seen: Readiness,
    ) -> Poll<io::Result<()>> {
        self.poll_in(cx, seen, |waiters| &mut waiters.pollers[interest as usize])
    }

    /// [`poll_changed`](Source::poll_changed) for one who neither reads nor writes. It is woken by an
    /// end of stream or an error, and by data too where the poller cannot tell them apart.
    pub fn poll_more_than_data(
        &self,
        cx: &mut Context<'_>,
        seen: Readiness,
    ) -> Poll<io::Result<()>> {
        self.poll_in(cx, seen, |waiters| &mut waiters.onlooker)
    }

    fn poll_in(
        &self,
        cx: &mut Context<'_>,
        seen: Readiness,
        place: impl FnOnce(&mut Waiters) -> &mut Option<Waker>,
    ) -> Poll<io::Result<()>> {
        let waker = cx.waker().clone();
        match self
            .watch()
            .enqueue(seen, |waiters| place(waiters).replace(waker))?
        {
            Some(_replaced) => Poll::Pending,
            None => Poll::Ready(Ok(())),
        }
    }

    /// Makes every waiter try again, as after changing a deadline that they read.
    pub fn wake_all(&self) {
        self.watch().wake_all(true);
    }

    /// Stops watching the descriptor and makes every wait, now and later, fail with
    /// [`closed_error`](super::closed_error). The descriptor itself stays open. False if it was closed already.
    pub fn close(&self) -> bool {
        self.watch().close()
    }
}

impl Interest {
    pub(super) fn waits_on(self) -> WaitReason {
        [&"a descriptor to read", &"a descriptor to write"][self as usize]
    }
}

impl<T: std::panic::RefUnwindSafe> std::panic::RefUnwindSafe for Source<T> {}
impl<T: std::panic::UnwindSafe> std::panic::UnwindSafe for Source<T> {}

impl<T: fmt::Debug> fmt::Debug for Source<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Source").field(&self.io).finish()
    }
}
