//! A poller and its timers. Each worker has one; a thread runs one more for everybody else.

use super::table;
use super::timer::Timers;
use crate::Deadline;
use crate::fault::{self, Site};
use crate::process_local::{Birth, ProcessLocal};
use crate::sys::{Events, Poller};
use crate::task::current;
use parking_lot::{Mutex, MutexGuard};
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::time::Duration;

pub(crate) struct Driver {
    poller: Poller,
    /// Also the right to poll. A worker holds it from before it says that it sleeps, so that the
    /// monitor cannot swallow its notification.
    events: Mutex<Events>,
    pub(super) timers: Timers,
    watched: AtomicUsize,
    retired: AtomicBool,
    birth: Birth,
    pub(super) is_shared: bool,
}

/// The right to poll a driver.
pub(crate) struct Turn<'a>(&'a Driver, MutexGuard<'a, Events>);

impl Driver {
    pub(crate) fn new() -> io::Result<Driver> {
        Ok(Driver {
            poller: Poller::new()?,
            events: Mutex::new(Events::new()),
            timers: Timers::new(),
            watched: AtomicUsize::new(0),
            retired: AtomicBool::new(false),
            birth: Birth::here(),
            is_shared: false,
        })
    }

    /// Calls `f` with the driver of the caller's worker, or else the shared one. `f` must not park.
    pub(crate) fn with_nearest<R>(f: impl FnOnce(&Arc<Driver>) -> R) -> io::Result<R> {
        current::with_worker(|worker| match worker {
            Some(worker) => Ok(f(worker.driver())),
            None => Driver::shared().map(f),
        })
    }

    /// Started at the first wait that needs it, and kept for the life of the process.
    pub(crate) fn shared() -> io::Result<&'static Arc<Driver>> {
        static SHARED: ProcessLocal<Arc<Driver>> = ProcessLocal::new();
        SHARED.get_or_try_init(|| {
            let driver = Arc::new(Driver {
                is_shared: true,
                ..Driver::new()?
            });
            let served = driver.clone();
            let serve = move || {
                loop {
                    served.turn().sleep(Deadline::NEVER);
                    served.fire_timers(Deadline::now());
                }
            };
            crate::runtime::start_thread(
                std::thread::Builder::new().name("sapwood-reactor".into()),
                serve,
            )?;
            Ok(driver)
        })
    }

    pub(super) fn watch(&self, fd: RawFd, key: usize) -> io::Result<()> {
        self.poller.add(fd, key)?;
        self.watched.fetch_add(1, Relaxed);
        Ok(())
    }

    pub(super) fn unwatch(&self, fd: RawFd) {
        self.watched.fetch_sub(1, Relaxed);
        // A forked child shares its parent's poller, and must not edit it.
        if !self.birth.is_inherited() {
            // It fails only if the descriptor is not there, which is what we want.
            let _ = self.poller.delete(fd);
        }
    }

    /// Whether nobody will poll it again.
    pub(super) fn is_retired(&self) -> bool {
        self.retired.load(Acquire) || self.birth.is_inherited()
    }

    /// Sockets and sleeps outlive the runtime that served them: their waiters move elsewhere.
    pub(crate) fn retire(&self) {
        self.retired.store(true, Release);
        if self.watches_any() {
            table::all().for_each(|watch| watch.evict_from(self));
        }
        self.fire_timers(Deadline::NEVER);
    }

    #[inline]
    pub(crate) fn watches_any(&self) -> bool {
        self.watched.load(Relaxed) != 0
    }

    /// Ends the current [`Turn::sleep`], or else the next.
    pub(crate) fn notify(&self) {
        self.poller.notify();
    }

    #[inline]
    pub(crate) fn fire_timers(&self, now: Deadline) {
        self.timers.fire(now);
    }

    pub(crate) fn turn(&self) -> Turn<'_> {
        Turn(self, self.events.lock())
    }

    /// Delivers the events that are there, unless somebody else is doing so.
    pub(crate) fn poll(&self) {
        if let Some(events) = self.events.try_lock() {
            Turn(self, events).wait(Duration::ZERO);
        }
    }
}

impl Turn<'_> {
    /// Sleeps until an event, a notification, the earliest timer or `limit`, or for no reason.
    pub(crate) fn sleep(self, limit: Deadline) {
        let timeout = self.0.timers.earliest().min(limit).remaining();
        self.wait(timeout);
    }

    fn wait(mut self, timeout: Duration) {
        let waited = fault::inject(Site::Poll).and_then(|()| {
            self.0.poller.wait(&mut self.1, timeout, |event| {
                if let Some(watch) = table::find(event.key) {
                    watch.event(event.readable, event.writable, event.only_data);
                }
            })
        });
        if let Err(error) = waited
            && !matches!(
                error.kind(),
                io::ErrorKind::Interrupted | io::ErrorKind::OutOfMemory
            )
        {
            // Somebody closed a descriptor of ours. Every wait here would hang.
            crate::sys::abort(format_args!("the poller failed: {error}"));
        }
    }
}
