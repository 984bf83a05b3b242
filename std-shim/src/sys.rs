//! What differs between platforms.

use std::os::fd::OwnedFd;

use rustix::process::Pid;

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
