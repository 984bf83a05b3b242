//! [`Deadline`]: a point on the monotonic clock that fits in one atomic word.

use crate::simulation;
use std::fmt;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The moment at which a wait gives up.
///
/// Every call that takes a limit accepts a `Deadline`, an [`Instant`] or a [`Duration`] from now.
/// Conversions saturate: `Duration::MAX` is [`Deadline::NEVER`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Deadline(u64);

impl Deadline {
    /// The deadline that never comes.
    pub const NEVER: Deadline = Deadline(u64::MAX);

    /// A deadline that has always passed.
    pub(crate) const PAST: Deadline = Deadline(0);

    /// The present moment. A wait with this deadline looks once and does not park.
    pub fn now() -> Deadline {
        simulation::with(|simulation| Deadline(simulation.clock.look()))
            .unwrap_or_else(|| Deadline::PAST.plus(ORIGIN.elapsed()))
    }

    /// The moment `duration` from now.
    #[inline]
    pub fn after(duration: Duration) -> Deadline {
        Deadline::now().plus(duration)
    }

    /// Whether the deadline has come. Does not read the clock for [`Deadline::NEVER`].
    #[inline]
    pub fn has_passed(self) -> bool {
        self != Deadline::NEVER && self <= Deadline::now()
    }

    /// The time that is left: zero once it has passed, `Duration::MAX` for [`Deadline::NEVER`].
    pub fn remaining(self) -> Duration {
        match self {
            Deadline::NEVER => Duration::MAX,
            Deadline::PAST => Duration::ZERO,
            _ => self.since(Deadline::now()),
        }
    }

    /// Nanoseconds since an arbitrary moment.
    pub(crate) fn as_nanos(self) -> u64 {
        self.0
    }

    #[inline]
    pub(crate) fn plus(self, duration: Duration) -> Deadline {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Deadline(self.0.saturating_add(nanos))
    }

    pub(crate) fn since(self, earlier: Deadline) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl From<Duration> for Deadline {
    fn from(duration: Duration) -> Deadline {
        Deadline::after(duration)
    }
}

impl From<Instant> for Deadline {
    fn from(instant: Instant) -> Deadline {
        let origin = simulation::with(|simulation| simulation.clock.origin());
        Deadline::PAST.plus(instant.saturating_duration_since(origin.unwrap_or_else(|| *ORIGIN)))
    }
}

impl fmt::Debug for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Deadline::NEVER => f.write_str("Deadline::NEVER"),
            _ => write!(f, "Deadline(in {:?})", self.remaining()),
        }
    }
}
