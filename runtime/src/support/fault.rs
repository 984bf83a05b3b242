//! Injected failures and delays, for Sapwood's own tests.
//!
//! Without the `fault-injection` feature every function here is empty and is compiled away.

use std::io;

/// A place where a fault can be injected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Site {
    /// Any attempt to read, write or connect, before the system call.
    Transfer,
    /// A stream's read or write, which is cut short.
    ShortTransfer,
    /// An attempt to accept a connection.
    Accept,
    /// Asking how much of a socket's output its peer has yet to acknowledge.
    SendQueue,
    /// A wait for readiness, which returns although nothing is ready.
    SpuriousReadiness,
    /// A poller's wait for events.
    Poll,
    /// Adding a descriptor to a poller.
    Register,
    /// Mapping memory for stacks.
    MapStack,
    /// The probe for guard markers.
    GuardMarkers,
    /// Starting an OS thread.
    ThreadSpawn,
    /// The check that tasks can have thread-locals of their own.
    SelfCheck,
    /// The racy edge of a wake protocol, where the OS thread gives up its time slice.
    Edge,
}

/// Fails if a fault is due at `site`.
#[inline(always)]
pub fn inject(site: Site) -> io::Result<()> {
    plan::due(site).map_or(Ok(()), |errno| Err(io::Error::from_raw_os_error(errno)))
}

/// How much of a `len`-byte buffer a stream should transfer.
#[inline(always)]
pub fn shorten(len: usize) -> usize {
    plan::due(Site::ShortTransfer).map_or(len, |_| len.div_ceil(3))
}

/// Marks a point between two steps of a protocol where another thread may get in.
#[inline(always)]
pub fn edge() {
    if plan::due(Site::Edge).is_some() {
        std::thread::yield_now();
    }
}

#[cfg(feature = "fault-injection")]
pub use plan::{Armed, arm};

#[cfg(not(feature = "fault-injection"))]
mod plan {
    #[inline(always)]
    pub(super) fn due(_: super::Site) -> Option<i32> {
        None
    }
}

#[cfg(feature = "fault-injection")]
mod plan {
    use super::Site;
    use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

    struct Plan {
        /// Zero while disarmed.
        one_in: AtomicU64,
        errno: AtomicI32,
        seed: AtomicU64,
        hits: AtomicU64,
    }

    static PLANS: [Plan; Site::Edge as usize + 1] = [const {
        Plan {
            one_in: AtomicU64::new(0),
            errno: AtomicI32::new(0),
            seed: AtomicU64::new(0),
            hits: AtomicU64::new(0),
        }
    }; _];

    pub(super) fn due(site: Site) -> Option<i32> {
        let plan = &PLANS[site as usize];
        let one_in = plan.one_in.load(Relaxed);
        if one_in == 0 {
            return None;
        }
        let mut dice = fastrand::Rng::with_seed(plan.seed.fetch_add(1, Relaxed));
        (dice.u64(..one_in) == 0).then(|| {
            plan.hits.fetch_add(1, Relaxed);
            plan.errno.load(Relaxed)
        })
    }

    /// Makes one call in `one_in` at `site` fail with `errno`, in the whole process.
    pub fn arm(site: Site, errno: i32, one_in: u64, seed: u64) -> Armed {
        let plan = &PLANS[site as usize];
        plan.errno.store(errno, Relaxed);
        plan.seed.store(seed, Relaxed);
        plan.hits.store(0, Relaxed);
        plan.one_in.store(one_in, Relaxed);
        Armed(site)
    }

    /// A fault that is injected until this is dropped.
    #[derive(Debug)]
    #[must_use]
    pub struct Armed(Site);

    impl Armed {
        /// How many times it has struck.
        pub fn hits(&self) -> u64 {
            PLANS[self.0 as usize].hits.load(Relaxed)
        }
    }

    impl Drop for Armed {
        fn drop(&mut self) {
            PLANS[self.0 as usize].one_in.store(0, Relaxed);
        }
    }
}
