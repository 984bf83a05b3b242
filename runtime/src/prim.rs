//! The synchronisation primitives that the wake protocols are written in.
//!
//! A protocol file imports these and nothing else that synchronises. The model checker in
//! `tests/loom` compiles the same files against its own `prim`, so it checks the code that ships.

pub(crate) use crate::short_lock::ShortLock as Mutex;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering, fence};

/// What OS threads sleep on. These are std's because a sleeper in parking_lot's global table
/// would corrupt that table in a forked child.
pub(crate) mod os {
    pub(crate) use std::sync::{Condvar, Mutex};
}

/// How often a protocol looks again before it sleeps.
pub(crate) const SPINS: usize = 200;
