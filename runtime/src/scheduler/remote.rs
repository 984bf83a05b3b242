//! The side of a worker that other threads see. For a spare it outlives the threads that serve it.

use super::phase::Life;
use super::queues::Queues;
use super::sleep::SleepFlag;
use crate::reactor::Driver;
use crate::support::fault;
use crate::sys::ThreadProbe;
use crate::task::Counters;
use crate::task::green::Runnable;
use crate::world::Member;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// The fields that the worker writes at every switch come first, and the padded ones on other lines.
#[repr(C)]
pub(super) struct Remote {
    /// Tasks resumed so far.
    pub(super) switches: AtomicU64,
    pub(super) member: Arc<Member>,
    pub(super) counters: Counters,
    pub(super) queues: Queues,
    pub(super) life: CachePadded<Life>,
    pub(super) asleep: CachePadded<SleepFlag>,
    /// Set by the monitor while the worker is blocked, or its task is past its time slice.
    pub(super) is_held: AtomicBool,
    pub(super) driver: Arc<Driver>,
    /// The thread that serves it, or that last did.
    pub(super) thread: Mutex<Option<ThreadProbe>>,
}

impl Remote {
    pub(super) fn new(driver: Arc<Driver>) -> Arc<Remote> {
        Arc::new(Remote {
            switches: AtomicU64::new(0),
            member: Arc::default(),
            counters: Counters::default(),
            queues: Queues::default(),
            life: Default::default(),
            asleep: Default::default(),
            is_held: AtomicBool::new(false),
            driver,
            thread: Mutex::new(None),
        })
    }

    /// Queues a task for this worker alone, from any thread.
    pub(super) fn send(&self, task: Runnable) {
        self.queues.ready.own.push(task);
        fault::edge();
        self.wake();
    }

    /// Wakes the worker if it sleeps.
    pub(super) fn wake(&self) {
        if self.asleep.work_queued() {
            self.driver.notify();
        }
    }
}
