//! Virtual time.
//!
//! It stands still while tasks run, so that a sleep ends exactly on time. A program that spins until
//! a timer fires or the clock moves would then never end. So once the time has stood still for long,
//! each further step or look at the clock takes a microsecond.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

/// The steps between two jumps, and the looks at the clock in one step, that take no time.
const FREE: u32 = 10_000;
const TICK: Duration = Duration::from_micros(1);

/// Small, so that the kernel takes a deadline that std has worked out from it as passed, and not as
/// years away. Not zero, which is the deadline that has always passed.
const START: Duration = Duration::from_millis(1);

pub(crate) struct Clock {
    nanos: Cell<u64>,
    steps: Cell<u32>,
    looks: Cell<u32>,
    origin: OnceCell<Instant>,
}

impl Clock {
    pub(super) fn new() -> Clock {
        Clock {
            nanos: Cell::new(START.as_nanos() as u64),
            steps: Cell::new(0),
            looks: Cell::new(0),
            origin: OnceCell::new(),
        }
    }

    /// The monotonic time in nanoseconds.
    #[inline]
    pub(crate) fn nanos(&self) -> u64 {
        self.nanos.get()
    }

    /// Likewise, for the program, which may be spinning on it.
    #[inline]
    pub(crate) fn look(&self) -> u64 {
        self.count(&self.looks);
        self.nanos()
    }

    /// The time since the run began.
    pub(crate) fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.nanos()) - START
    }

    /// The instant at which the monotonic time was zero.
    pub(crate) fn origin(&self) -> Instant {
        *self
            .origin
            .get_or_init(|| Instant::now() - Duration::from_nanos(self.nanos()))
    }

    /// A task is about to have a turn.
    #[inline]
    pub(crate) fn step(&self) {
        self.looks.set(0);
        self.count(&self.steps);
    }

    /// Every task waits until `nanos`.
    pub(crate) fn jump_to(&self, nanos: u64) {
        self.steps.set(0);
        self.nanos.set(nanos.max(self.nanos()));
    }

    /// Stops just short of the deadline that never comes.
    pub(crate) fn advance(&self, time: Duration) {
        let nanos = time.as_nanos().try_into().unwrap_or(u64::MAX);
        self.nanos
            .set(self.nanos().saturating_add(nanos).min(u64::MAX - 1));
    }

    #[inline]
    fn count(&self, used: &Cell<u32>) {
        if used.get() < FREE {
            used.set(used.get() + 1);
        } else {
            self.advance(TICK);
        }
    }
}
