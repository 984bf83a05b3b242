//! Waiting for signals.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use parking_lot::Mutex;
use sapwood_netio::signal::Signals;
use sapwood_runtime::reactor::{Interest, Source, wait_ready};
use sapwood_runtime::{WaitError, cancel};

use crate::handle::{self, Handle, Object};
use crate::status::{Result, Status, guard};
use crate::sys;
use crate::time::{Timeout, limit};

/// A subscription to one signal. With several, a batch could hold one that `arrival` did not show.
pub(crate) struct Signal {
    signals: Mutex<Signals>,
    /// Readable from an arrival until it is taken.
    pub(crate) arrival: Source<OwnedFd>,
}

impl Object for Signal {
    fn close(&self) -> Result {
        self.arrival.close();
        Ok(())
    }
}

/// Subscribes to `signal`. Each subscription sees every arrival, and a handler that was installed
/// earlier still runs. The signal's default action stops until its last subscription is closed.
/// `SIGKILL`, `SIGSTOP`, `SIGILL`, `SIGFPE`, `SIGSEGV` and `SIGBUS` are `SAPWOOD_INVALID`.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_signal_new(
    signal: c_int,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    handle::create(out, || {
        let signals = Signals::new([signal])?;
        Ok(Signal {
            arrival: Source::new(sys::duplicate(signals.arrival_fd())?),
            signals: Mutex::new(signals),
        })
    })
}

/// Takes an arrival of a subscription's signal. Those since the last was taken count as one.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_signal_wait(subscription: Handle, timeout: Timeout) -> Status {
    guard(|| {
        let (signal, limit) = (handle::get::<Signal>(subscription)?, limit(timeout));
        if cancel::requested() {
            return Err(WaitError::Cancelled.into());
        }
        while signal.signals.lock().try_recv().is_none() {
            wait_ready(signal.arrival.get_ref(), Interest::Read, limit)?;
        }
        Ok(())
    })
}
