//! The system calls that differ between platforms or that have no safe wrapper.
//!
//! Whatever reads `errno` here is never inlined into a caller that may park.

#![allow(unsafe_code)]

use std::io::{self, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::c_int;
use socket2::{Domain, SockAddr, Socket, Type};

pub(crate) use platform::{SEND_FLAGS, accept, forbid_sigpipe, replace, socket};

/// The most buffers that one vectored call takes.
pub(crate) const MAX_BUFFERS: usize = 1024;

fn check(result: c_int) -> io::Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

/// Sets or clears `O_NONBLOCK`.
#[inline(never)]
pub(crate) fn set_nonblocking(fd: BorrowedFd<'_>, nonblocking: bool) -> io::Result<()> {
    let mut value = c_int::from(nonblocking);
    // SAFETY: the descriptor is open, and `FIONBIO` reads one `int`.
    check(unsafe { libc::ioctl(fd.as_raw_fd(), libc::FIONBIO, &raw mut value) })
}

/// `recv(2)` into initialised memory.
pub(crate) fn recv(socket: &Socket, buf: &mut [u8], flags: c_int) -> io::Result<usize> {
    // SAFETY: the layouts match, and `recv` writes only initialised bytes.
    let buf = unsafe { &mut *(std::ptr::from_mut(buf) as *mut [MaybeUninit<u8>]) };
    socket.recv_with_flags(buf, flags)
}

/// Receives into as many of `bufs` as the kernel takes.
pub(crate) fn recv_vectored(mut socket: &Socket, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    let count = bufs.len().min(MAX_BUFFERS);
    socket.read_vectored(&mut bufs[..count])
}

/// Implements `FromRawFd` for a type that is `From<OwnedFd>`.
macro_rules! from_raw_fd {
    ($type:ty) => {
        #[allow(unsafe_code)]
        impl std::os::fd::FromRawFd for $type {
            unsafe fn from_raw_fd(fd: std::os::fd::RawFd) -> Self {
                // SAFETY: the caller hands over an open descriptor that nothing else owns.
                Self::from(unsafe {
                    <std::os::fd::OwnedFd as std::os::fd::FromRawFd>::from_raw_fd(fd)
                })
            }
        }
    };
}
pub(crate) use from_raw_fd;

#[cfg(target_os = "linux")]
mod platform {
    use super::*;

    /// The flags of every send. A C host does not ignore `SIGPIPE`.
    pub(crate) const SEND_FLAGS: c_int = libc::MSG_NOSIGNAL;

    /// A new socket, non-blocking and closed on `exec`.
    #[inline(never)]
    pub(crate) fn socket(domain: Domain, kind: Type) -> io::Result<Socket> {
        Socket::new(domain, kind.nonblocking(), None)
    }

    /// The next connection, non-blocking and closed on `exec`.
    pub(crate) fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
        listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)
    }

    /// Does for a socket made elsewhere what [`SEND_FLAGS`] cannot: here, nothing.
    pub(crate) fn forbid_sigpipe(_: &Socket) -> io::Result<()> {
        Ok(())
    }

    /// Closes what `target` refers to and makes its number refer to `with`, in one step.
    #[inline(never)]
    pub(crate) fn replace(target: &Socket, with: &Socket) -> io::Result<()> {
        // SAFETY: both are open, and `target` stays an open socket with the same owner.
        check(unsafe { libc::dup3(with.as_raw_fd(), target.as_raw_fd(), libc::O_CLOEXEC) })
    }
}

#[cfg(target_os = "macos")]
mod platform {
    use super::*;

    /// The flags of every send. `SO_NOSIGPIPE`, which socket2 sets, keeps `SIGPIPE` away.
    pub(crate) const SEND_FLAGS: c_int = 0;

    #[inline(never)]
    pub(crate) fn socket(domain: Domain, kind: Type) -> io::Result<Socket> {
        let socket = Socket::new(domain, kind, None)?;
        socket.set_nonblocking(true).map(|()| socket)
    }

    pub(crate) fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
        let (socket, peer) = listener.accept()?;
        socket.set_nonblocking(true).map(|()| (socket, peer))
    }

    #[inline(never)]
    pub(crate) fn forbid_sigpipe(socket: &Socket) -> io::Result<()> {
        socket.set_nosigpipe(true)
    }

    #[inline(never)]
    pub(crate) fn replace(target: &Socket, with: &Socket) -> io::Result<()> {
        // SAFETY: both are open, and `target` stays an open socket with the same owner.
        check(unsafe { libc::dup2(with.as_raw_fd(), target.as_raw_fd()) })?;
        target.set_cloexec(true)
    }
}
