//! What differs between platforms.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "other.rs")]
pub(crate) mod files;

use std::os::fd::{AsFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;

/// Also true if the descriptor has failed, which the next call then reports.
pub(crate) fn is_ready(fd: impl AsFd, events: PollFlags) -> bool {
    let fds = &mut [PollFd::new(&fd, events)];
    rustix::io::retry_on_intr(|| poll(fds, Some(&Timespec::default()))) != Ok(0)
}

/// A descriptor that becomes readable when a child exits, if the system has one to give.
#[cfg(target_os = "linux")]
#[inline(never)]
pub(crate) fn exit_descriptor(child: Pid) -> Option<OwnedFd> {
    rustix::process::pidfd_open(child, rustix::process::PidfdFlags::empty()).ok()
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn exit_descriptor(_child: Pid) -> Option<OwnedFd> {
    None
}

/// The extensions of `std::os` that only one platform has.
pub(crate) mod os {
    #[cfg(target_os = "linux")]
    pub use std::os::linux;
    #[cfg(target_os = "macos")]
    pub use std::os::{darwin, macos};
}
