//! A poller and its timers. Each worker has one; a thread runs one more for everybody else.
//!
//! A poller takes descriptors, so a process's workers get only as many pollers as fit in a quarter
//! of its limit. A worker without one sleeps on a parker, and uses another worker's for sockets.

use super::table;
use crate::Deadline;
use crate::os_thread::dormant::Dormant;
use crate::os_thread::start_service;
use crate::support::fault::{self, Site};
use crate::support::per_thread::{PerThread, Word};
use crate::support::process_local::{ForkCount, ProcessLocal};
use crate::sys::{self, Events, Limit, Poller};
use crate::task::current;
use crate::timer::Timers;
use crossbeam_utils::sync::{Parker, Unparker};
use parking_lot::{Mutex, MutexGuard};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

static OPEN_POLLERS: AtomicUsize = AtomicUsize::new(0);
static SHARED: ProcessLocal<Arc<Driver>> = ProcessLocal::new();

/// Keeps a driver's poller open. The thread that serves the driver holds it, so the descriptors
/// close when that thread ends, although tasks and sockets may still refer to the driver.
pub(crate) struct OpenPoller(Arc<Poller>, ForkCount);

impl OpenPoller {
    fn new() -> io::Result<OpenPoller> {
        let poller = Poller::new()?;
        OPEN_POLLERS.fetch_add(1, Relaxed);
        Ok(OpenPoller(Arc::new(poller), ForkCount::now()))
    }

    fn fits_budget() -> bool {
        (OPEN_POLLERS.load(Relaxed) + 1) * Poller::DESCRIPTORS <= sys::descriptor_limit() / 4
    }
}

/// It is readable while the poller has events, or has been notified.
impl AsFd for OpenPoller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for OpenPoller {
    fn drop(&mut self) {
        if self.1.is_inherited() {
            // A forked child does not inherit a kqueue, so there the number may be somebody else's.
            std::mem::forget(self.0.clone());
        } else {
            OPEN_POLLERS.fetch_sub(1, Relaxed);
        }
    }
}

/// What the thread that serves a driver needs in order to sleep.
enum Sleeper {
    Poller(Events),
    Parker(Parker),
}

pub(crate) struct Driver {
    poller: Weak<Poller>,
    /// For a driver without a poller: how to wake it, and which driver watches its descriptors.
    unparker: Option<Unparker>,
    watcher: Option<Arc<Driver>>,
    /// For a later worker's: that of the runtime's first worker.
    first: Option<Arc<Driver>>,
    /// Also the right to poll. A worker holds it from before it says that it sleeps, so that the
    /// monitor cannot swallow its notification.
    sleeper: Mutex<Sleeper>,
    timers: Arc<Timers>,
    watched: AtomicUsize,
    forks: ForkCount,
    /// It is a local runtime's, and is polled only when the host pleases. So nothing that another
    /// thread waits for may depend on it.
    pub(super) may_pause: bool,
}

/// A worker's driver is its thread's.
impl PerThread for Driver {
    const WORD: Word = Word::Driver;
}

/// The right to poll a driver.
pub(crate) struct PollGuard<'a>(&'a Driver, MutexGuard<'a, Sleeper>);

impl Driver {
    fn new(poller: Weak<Poller>, sleeper: Sleeper) -> Driver {
        Driver {
            poller,
            unparker: None,
            watcher: None,
            first: None,
            sleeper: Mutex::new(sleeper),
            timers: Arc::new(Timers::new(None)),
            watched: AtomicUsize::new(0),
            forks: ForkCount::now(),
            may_pause: false,
        }
    }

    fn on(poller: &OpenPoller) -> Driver {
        Driver::new(Arc::downgrade(&poller.0), Sleeper::Poller(Events::new()))
    }

    /// The driver of a local runtime.
    pub(crate) fn for_local() -> io::Result<(Arc<Driver>, OpenPoller)> {
        let poller = OpenPoller::new()?;
        let driver = Driver {
            may_pause: true,
            ..Driver::on(&poller)
        };
        Ok((Arc::new(driver), poller))
    }

    /// A driver that only sleeps and is woken.
    pub(crate) fn without_poller() -> Driver {
        let parker = Parker::new();
        Driver {
            unparker: Some(parker.unparker().clone()),
            ..Driver::new(Weak::new(), Sleeper::Parker(parker))
        }
    }

    /// A driver without a poller, whose descriptors this one watches.
    pub(crate) fn dependant(self: &Arc<Self>) -> Driver {
        Driver {
            watcher: Some(self.clone()),
            ..Driver::without_poller()
        }
    }

    /// The drivers of one runtime's workers. The first always has a poller.
    pub(crate) fn for_workers(count: usize) -> io::Result<Vec<(Arc<Driver>, Option<OpenPoller>)>> {
        let mut drivers: Vec<(Arc<Driver>, _)> = Vec::with_capacity(count);
        while drivers.len() < count && (drivers.is_empty() || OpenPoller::fits_budget()) {
            let poller = OpenPoller::new()?;
            let driver = Driver {
                first: drivers.first().map(|(first, _)| first.clone()),
                ..Driver::on(&poller)
            };
            drivers.push((Arc::new(driver), Some(poller)));
        }
        let with_pollers = drivers.len();
        for index in with_pollers..count {
            let driver = drivers[index % with_pollers].0.dependant();
            drivers.push((Arc::new(driver), None));
        }
        Ok(drivers)
    }

    /// The driver that should watch a descriptor for the caller, which is on this one's thread.
    ///
    /// While the first worker sleeps, a task that can move chooses the first's. So
    /// a light load gathers there, and tasks that talk through sockets wake no other core.
    #[inline]
    pub(super) fn for_descriptors(self: &Arc<Self>) -> &Arc<Driver> {
        let can_move = || current::peek_task(|task| !task.affinity.is_bound()) == Some(true);
        let gathers = |first: &&Arc<Driver>| first.sleeper.is_locked() && can_move();
        let first = self.first.as_ref().filter(gathers);
        first.or(self.watcher.as_ref()).unwrap_or(self)
    }

    /// Calls `f` with the driver of the caller's worker, or else the shared one. `f` must not park.
    pub(super) fn with_nearest<R>(f: impl FnOnce(&Arc<Driver>) -> R) -> io::Result<R> {
        Driver::with_current(|own| match own {
            Some(own) => Ok(f(own)),
            None => Driver::shared().map(f),
        })
    }

    /// Started at the first wait that needs it, and kept for the life of the process.
    pub(crate) fn shared() -> io::Result<&'static Arc<Driver>> {
        SHARED.get_or_try_init(|| {
            let poller = OpenPoller::new()?;
            let sleeper = poller.0.clone();
            let driver = Arc::new(Driver {
                timers: Arc::new(Timers::new(Some(Box::new(move || sleeper.notify())))),
                ..Driver::on(&poller)
            });
            let served = driver.clone();
            let serve = move || {
                let _open = poller;
                loop {
                    served.lock().sleep(Deadline::NEVER);
                    served.timers.fire(Deadline::now());
                }
            };
            start_service("sapwood-reactor", serve)?;
            Ok(driver)
        })
    }

    pub(crate) fn shared_if_started<'a>() -> Option<&'a Driver> {
        SHARED.get_or_try_init(|| Err(())).ok().map(Arc::as_ref)
    }

    pub(super) fn watch(&self, fd: RawFd, key: usize) -> io::Result<()> {
        let ended = || io::Error::other("the runtime that would watch the descriptor has ended");
        let poller = self.poller.upgrade().ok_or_else(ended)?;
        fault::inject(Site::Register)
            .and_then(|()| poller.add(fd, key))
            .map_err(sys::explain_watch_error)?;
        self.watched.fetch_add(1, Relaxed);
        Ok(())
    }

    pub(super) fn unwatch(&self, fd: RawFd) {
        self.watched.fetch_sub(1, Relaxed);
        // A forked child shares its parent's poller, and must not edit it.
        if !self.forks.is_inherited()
            && let Some(poller) = self.poller.upgrade()
        {
            // It fails only if the descriptor is not there, which is what we want.
            let _ = poller.delete(fd);
        }
    }

    /// Whether nobody will poll it again.
    #[inline]
    pub(super) fn is_retired(&self) -> bool {
        self.timers.is_retired()
    }

    /// Sockets and sleeps outlive the runtime that served them: their waiters move elsewhere.
    pub(crate) fn retire(&self) {
        self.timers.retire();
        if self.watches_any() {
            table::all().for_each(|watch| watch.evict_from(self));
        }
    }

    #[inline]
    pub(crate) fn watches_any(&self) -> bool {
        self.watched() != 0
    }

    /// The number of descriptors that it watches.
    #[inline]
    pub(crate) fn watched(&self) -> usize {
        self.watched.load(Relaxed)
    }

    /// Ends the current [`PollGuard::sleep`], or else the next.
    pub(crate) fn notify(&self) {
        if let Some(unparker) = &self.unparker {
            unparker.unpark();
        } else if let Some(poller) = self.poller.upgrade() {
            poller.notify();
        }
    }

    #[inline]
    pub(crate) fn timers(&self) -> &Arc<Timers> {
        &self.timers
    }

    pub(crate) fn lock(&self) -> PollGuard<'_> {
        PollGuard(self, self.sleeper.lock())
    }

    /// Delivers the events that are there, unless somebody else is doing so.
    pub(crate) fn poll(&self) {
        if let Some(sleeper) = self.sleeper.try_lock() {
            PollGuard(self, sleeper).wait(Deadline::PAST, None);
        }
    }
}

impl PollGuard<'_> {
    /// Sleeps until an event, a notification, the earliest timer or `limit`, or for no reason.
    pub(crate) fn sleep(self, limit: Deadline) {
        let until = self.0.timers.earliest().min(limit);
        self.wait(until, (limit == Deadline::NEVER).then(Dormant::begin));
    }

    /// The thread stays `dormant` until the first event. The deadlock check reads the timers itself.
    fn wait(mut self, until: Deadline, mut dormant: Option<Dormant>) {
        let (left, moment) = (until.remaining(), until.as_nanos());
        let events = match &mut *self.1 {
            Sleeper::Poller(events) => events,
            Sleeper::Parker(parker) => return parker.park_timeout(left),
        };
        let Some(poller) = self.0.poller.upgrade() else {
            return;
        };
        let waited = fault::inject(Site::Poll).and_then(|()| {
            poller.wait(events, Limit { left, moment }, |event| {
                dormant = None;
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
            sys::abort(format_args!("the poller failed: {error}"));
        }
    }
}

/// Calls `add` with the timers that serve the calling thread. `add` must not park.
pub(crate) fn with_timers(add: impl FnOnce(&Arc<Timers>)) -> io::Result<()> {
    Driver::with_nearest(|driver| add(&driver.timers))
}

/// Wakes `waker` after `delay`, or at once if no timer can be set.
#[cold]
pub(crate) fn wake_after(delay: Duration, waker: Waker) {
    let deadline = Deadline::after(delay);
    let set = |nearest: &Arc<Driver>| {
        let driver = if nearest.may_pause {
            Driver::shared()?
        } else {
            nearest
        };
        driver.timers.wake_at(deadline, waker.clone());
        Ok(())
    };
    if Driver::with_nearest(set).flatten().is_err() {
        waker.wake();
    }
}
