//! The side of a worker that other threads see. For a spare it outlives the threads that serve it.

use super::phase::Life;
use super::queues::Queues;
use super::sleep::SleepFlag;
use crate::reactor::Driver;
use crate::support::fault;
use crate::sys::ThreadProbe;
use crate::task::Counters;
use crate::task::green::{RunNext, Runnable};
use crate::world::Member;
use crossbeam_deque::{Injector, Stealer};
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// The fields that the worker writes at every switch come first, and the padded ones on other lines.
#[repr(C)]
pub(super) struct Remote {
    /// The task just woken. Others take it only when the worker is seen stuck.
    pub(super) next: RunNext,
    /// Tasks resumed so far.
    pub(super) switches: AtomicU64,
    /// Set by the monitor while tasks here run long between switches.
    pub(super) long_turns: AtomicBool,
    pub(super) member: Arc<Member>,
    pub(super) counters: Counters,
    /// Tasks from elsewhere that are meant for this worker.
    pub(super) inbox: Injector<Runnable>,
    pub(super) life: CachePadded<Life>,
    pub(super) asleep: CachePadded<SleepFlag>,
    /// Set by the monitor while the worker is blocked, or its task is past its time slice.
    pub(super) is_held: AtomicBool,
    pub(super) driver: Arc<Driver>,
    /// For `ready`, `spawned` and `yielded`, in the order in which thieves try them.
    pub(super) stealers: [Stealer<Runnable>; 3],
    /// Here while no thread serves the worker.
    pub(super) queues: Mutex<Option<Queues>>,
    /// The thread that serves it, or that last did.
    pub(super) thread: Mutex<Option<ThreadProbe>>,
}

impl Remote {
    pub(super) fn new(driver: Arc<Driver>) -> Arc<Remote> {
        let queues = Queues::new();
        Arc::new(Remote {
            next: RunNext::default(),
            switches: AtomicU64::new(0),
            long_turns: AtomicBool::new(false),
            member: Arc::default(),
            counters: Counters::default(),
            inbox: Injector::new(),
            life: Default::default(),
            asleep: Default::default(),
            is_held: AtomicBool::new(false),
            driver,
            stealers: queues.stealers(),
            queues: Mutex::new(Some(queues)),
            thread: Mutex::new(None),
        })
    }

    pub(super) fn stealable_tasks(&self) -> usize {
        self.stealers.iter().map(Stealer::len).sum()
    }

    /// Queues a task from any thread.
    pub(super) fn send(&self, task: Runnable) {
        self.inbox.push(task);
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
