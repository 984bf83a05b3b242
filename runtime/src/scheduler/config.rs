//! A scheduler's settings.

use super::Observer;
use crate::sys::Glibc;
use parking_lot::Mutex;
use std::fmt;
use std::time::Duration;

/// What runs a runtime's tasks. Programs give the same results on both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Coroutines on a few worker threads.
    Green,
    /// One OS thread a task.
    Threads,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Backend::Green => "green",
            Backend::Threads => "threads",
        })
    }
}

pub(crate) struct Config {
    pub(crate) backend: Backend,
    /// Present if green tasks have their own thread-locals.
    pub(crate) glibc: Option<&'static Glibc>,
    /// Why they cannot, if they should have had them.
    pub(crate) fallback_reason: Option<&'static str>,
    pub(crate) workers: usize,
    pub(crate) max_spares: usize,
    pub(crate) stack_size: usize,
    pub(crate) guard_size: usize,
    /// Whether tasks migrate unless they opt out.
    pub(crate) migrates: bool,
    /// Whether any task may migrate.
    pub(crate) may_migrate: bool,
    pub(crate) prints_stats: bool,
    pub(crate) is_simulated: bool,
    pub(crate) reports_deadlock: bool,
    pub(crate) time_slice: Duration,
    /// Until the monitor takes it.
    pub(crate) observer: Mutex<Option<Observer>>,
}

impl Config {
    /// The number of workers that really run tasks.
    pub(crate) fn threads(&self) -> usize {
        match self.backend {
            Backend::Green => self.workers,
            Backend::Threads => 0,
        }
    }
}
