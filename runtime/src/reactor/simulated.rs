//! Readiness in a simulation, which has no poller.
//!
//! Its sockets live in memory, in a layer above, which [reports](notify) their events. Its pipes are
//! the kernel's, with both ends inside, and are looked at after each step. Any other descriptor
//! changes when it pleases, and is refused.

use super::watch::Watch;
use super::{Interest, Source, table};
use crate::simulation::{self, Simulation};
use crate::sys;
use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::RawFd;

/// Whether a call on a simulated socket would not block. `None` for any other descriptor.
pub type Sockets = fn(RawFd, Interest) -> Option<bool>;

/// The descriptors that are inside a simulation.
#[derive(Default)]
pub(crate) struct Descriptors {
    sockets: Cell<Option<Sockets>>,
    /// The keys of the kernel's, oldest first. The order of their numbers depends on other threads.
    admitted: RefCell<Vec<usize>>,
}

impl Descriptors {
    /// Wakes the waiters of the kernel's descriptors that are ready.
    #[inline]
    pub(crate) fn poll(&self) {
        if !self.admitted.borrow().is_empty() {
            self.poll_admitted();
        }
    }

    fn poll_admitted(&self) {
        let mut open = Vec::new();
        let is_open = |key: &usize| table::find(*key).map(|watch| open.push(watch)).is_some();
        self.admitted.borrow_mut().retain(is_open);
        for watch in open {
            let [readable, writable] = [Interest::Read, Interest::Write].map(|interest| {
                watch.has_waiters(interest) && is_kernel_ready(watch.fd(), interest).unwrap_or(true)
            });
            if readable || writable {
                watch.event(readable, writable, false);
            }
        }
    }

    fn is_socket_ready(&self, fd: RawFd, interest: Interest) -> Option<bool> {
        self.sockets.get()?(fd, interest)
    }

    fn check(&self, fd: RawFd) -> io::Result<()> {
        let is_admitted = |watch: &Watch| self.admitted.borrow().contains(&watch.key);
        if self.is_socket_ready(fd, Interest::Read).is_some()
            || table::get(fd).is_some_and(|watch| is_admitted(&watch))
        {
            return Ok(());
        }
        simulation::refuse(format_args!(
            "use descriptor {fd}, which comes from outside it"
        ))
    }
}

fn is_kernel_ready(fd: RawFd, interest: Interest) -> io::Result<bool> {
    sys::is_ready(fd, interest == Interest::Read)
}

/// Whether a call on `fd` would not block now, in a simulation or outside one.
#[inline]
pub(super) fn is_ready(fd: RawFd, interest: Interest) -> io::Result<bool> {
    check_descriptor(fd)?;
    simulation::with(|own| own.local::<Descriptors>().is_socket_ready(fd, interest))
        .flatten()
        .map_or_else(|| is_kernel_ready(fd, interest), Ok)
}

/// Fails if the caller is in a simulation and `fd` is not.
#[inline(always)]
pub fn check_descriptor(fd: RawFd) -> io::Result<()> {
    simulation::with(|own| own.local::<Descriptors>().check(fd)).unwrap_or(Ok(()))
}

/// Tells `simulation` whom to ask about its sockets.
pub fn set_sockets(simulation: &Simulation, sockets: Sockets) {
    simulation.local::<Descriptors>().sockets.set(Some(sockets));
}

/// Lets the caller's simulation use `source`, whose other end it holds too.
#[inline(always)]
pub fn admit<T>(source: &Source<T>) {
    simulation::with(|own| {
        own.local::<Descriptors>()
            .admitted
            .borrow_mut()
            .push(source.watch().key)
    });
}

/// Reports an event on a simulated socket.
pub fn notify(fd: RawFd, readable: bool, writable: bool) {
    if let Some(watch) = table::get(fd) {
        watch.event(readable, writable, false);
    }
}
