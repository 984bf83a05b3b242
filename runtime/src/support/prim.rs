//! The synchronisation primitives that the wake protocols are written in.
//!
//! A protocol file imports these and nothing else that synchronises. The model checker in
//! `tests/loom` compiles the same files against its own `prim`, so it checks the code that ships.

use crate::sys::{nap, on_kernel_thread};
pub(crate) use parking_lot::Mutex;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering, fence};
use std::time::Duration;
use std::{hint, thread};

/// What OS threads sleep on. These are std's because a sleeper in parking_lot's global table
/// would corrupt that table in a forked child.
pub(crate) mod os {
    pub(crate) use std::sync::{Condvar, Mutex};
}

/// How often a protocol looks again before it sleeps.
pub(crate) const SPINS: usize = 200;

/// Pauses between two looks at a word, for longer at each `attempt`. It goes from spinning to
/// yielding to sleeping, so a thread that has lost its processor gets it back at any priority.
pub(crate) fn back_off(attempt: u64) {
    match attempt {
        0..9 => (0..16 << attempt.min(2)).for_each(|_| hint::spin_loop()),
        9..13 => thread::yield_now(),
        // The call sets `errno`, which in a relay belongs to a task that has given way.
        _ => on_kernel_thread(|| nap(Duration::from_micros(1 << (attempt - 9).min(10)))),
    }
}
