//! The lock of standard output or error.
//!
//! It is std's lock. But tasks that wait for that one block their workers, and tasks that share a thread
//! all own it at once. So whoever may park while it has the stream also leaves a *claim*, on which other
//! tasks park. A claim is made and looked at only under std's lock, so the two cannot deadlock.
//! A task that may not block keeps only its claim, and takes std's lock for each write.

use std::cell::RefCell;
use std::convert::Infallible;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::panic::AssertUnwindSafe;
use std::rc::{Rc, Weak};
use std::time::Duration;

use rustix::event::PollFlags;
use sapwood_runtime::internal::{may_block, shares_thread_locals, simulation};
use sapwood_runtime::sync::RawMutex;
use sapwood_runtime::{Deadline, cancel, task_local};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stream {
    Output,
    Error,
}

/// One of std's two guards.
type StdGuard = Box<dyn Write>;

struct Claim(&'static RawMutex);

impl Drop for Claim {
    fn drop(&mut self) {
        // It was locked when the claim was made.
        let _ = self.0.unlock();
    }
}

task_local! {
    static CLAIMED: RefCell<[Weak<Claim>; 2]> = RefCell::default();
}

/// Keeps other tasks from the stream. Its holder may take it again.
pub(super) struct Locked {
    _guards: AssertUnwindSafe<(Option<Rc<Claim>>, Option<StdGuard>)>,
}

/// False in a panic hook where tasks share a thread: std aborts if another panics there meanwhile.
#[inline(never)]
pub(super) fn may_park() -> bool {
    !shares_thread_locals() || !std::thread::panicking()
}

impl Stream {
    pub(super) fn fd(self) -> BorrowedFd<'static> {
        match self {
            Stream::Output => rustix::stdio::stdout(),
            Stream::Error => rustix::stdio::stderr(),
        }
    }

    /// A simulation blocks its thread instead of waiting, so that where its output goes changes nothing.
    pub(super) fn has_room(self) -> bool {
        simulation::is_active() || crate::sys::is_ready(self.fd(), PollFlags::OUT)
    }

    /// Never inlined, because std's lock reads a thread-local.
    #[inline(never)]
    fn lock_std(self) -> StdGuard {
        match self {
            Stream::Output => Box::new(io::stdout().lock()),
            Stream::Error => Box::new(io::stderr().lock()),
        }
    }

    fn claims(self) -> &'static RawMutex {
        static CLAIMS: [RawMutex; 2] = [const { RawMutex::new() }; 2];
        &simulation::own_static().unwrap_or(&CLAIMS)[self as usize]
    }

    fn own_claim(self) -> Option<Rc<Claim>> {
        CLAIMED
            .try_with(|own| own.borrow()[self as usize].upgrade())
            .ok()?
    }

    /// Takes std's lock at a moment when no other task has a claim. `wait` locks the claims' mutex.
    fn lock_unclaimed<E>(self, wait: impl Fn(&RawMutex) -> Result<(), E>) -> Result<StdGuard, E> {
        let is_free = || !self.claims().is_locked() || self.own_claim().is_some() || !may_park();
        loop {
            if let Some(std) = is_free().then(|| self.lock_std()).filter(|_| is_free()) {
                return Ok(std);
            }
            wait(self.claims())?;
            drop(Claim(self.claims()));
        }
    }

    /// The caller must not park while it has the result. This gives up only while the reader has
    /// stopped, so that a cancelled task can still report.
    pub(super) fn lock_for_one_call(self) -> io::Result<StdGuard> {
        self.lock_unclaimed(|claims| self.wait_within_limits(claims))
    }

    fn wait_within_limits(self, claims: &RawMutex) -> io::Result<()> {
        let mut attempt = claims.lock_within(Deadline::NEVER);
        while attempt.is_err() && self.has_room() {
            attempt = cancel::shield(|| claims.lock_within(Duration::from_millis(10)));
        }
        Ok(attempt.map_err(|error| cancel::check().err().unwrap_or(error))?)
    }

    fn claim<E>(self, wait: impl Fn(&RawMutex) -> Result<(), E>) -> Result<Locked, E> {
        // While its locals are being destroyed, a task could not tell its own claim from another's.
        let can_claim = CLAIMED.try_with(|_| ()).is_ok();
        loop {
            let std = self.lock_unclaimed(&wait)?;
            let claim = self.own_claim().or_else(|| {
                let claim =
                    Rc::new((can_claim && self.claims().try_lock()).then(|| Claim(self.claims()))?);
                CLAIMED.with_borrow_mut(|own| own[self as usize] = Rc::downgrade(&claim));
                Some(claim)
            });
            if claim.is_some() || !can_claim || !may_park() {
                let _guards = AssertUnwindSafe((claim, may_keep_std().then_some(std)));
                return Ok(Locked { _guards });
            }
        }
    }

    pub(super) fn lock(self) -> Locked {
        let Ok(locked) = self.claim(|claims| {
            claims.lock();
            Ok::<_, Infallible>(())
        });
        locked
    }

    /// Gives up as [`lock_for_one_call`](Self::lock_for_one_call) does.
    pub(super) fn lock_within_limits(self) -> io::Result<Locked> {
        self.claim(|claims| self.wait_within_limits(claims))
    }
}

/// Whether the caller may keep std's lock while it parks.
fn may_keep_std() -> bool {
    may_block() && !shares_thread_locals()
}
