//! The system calls that differ between platforms or that have no safe wrapper.
//!
//! Whatever reads `errno` here is never inlined into a caller that may park.

#![allow(unsafe_code)]

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::c_int;
use socket2::{Domain, SockAddr, Socket, Type};

pub(crate) use platform::{
    INPUT_ENDED, accept, errno, replace, send_queue_len, socket, without_sigpipe,
};

/// The flags of every send. A C host does not ignore `SIGPIPE`, and macOS refuses to set
/// `SO_NOSIGPIPE` on just the sockets that would raise it.
pub(crate) const SEND_FLAGS: c_int = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT;

/// Whether a socket's transfers can do without `O_NONBLOCK`. A send on macOS cannot.
pub(crate) const HAS_DONTWAIT: bool = cfg!(target_os = "linux");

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

/// Whether `O_NONBLOCK` is set.
#[inline(never)]
pub(crate) fn is_nonblocking(fd: BorrowedFd<'_>) -> bool {
    // SAFETY: the descriptor is open, and the command takes no argument.
    let flags = unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_GETFL) };
    flags >= 0 && flags & libc::O_NONBLOCK != 0
}

/// Whether this is a terminal whose reads return by themselves when nothing is typed.
pub(crate) fn reads_time_out(fd: BorrowedFd<'_>) -> bool {
    // SAFETY: all zeroes is a valid `termios`, which the call overwrites.
    let mut modes: libc::termios = unsafe { std::mem::zeroed() };
    // SAFETY: as above.
    let is_terminal = unsafe { libc::tcgetattr(fd.as_raw_fd(), &raw mut modes) } == 0;
    is_terminal && modes.c_lflag & libc::ICANON == 0 && modes.c_cc[libc::VMIN] == 0
}

/// # Safety
///
/// Only initialised bytes are written through the result.
unsafe fn as_uninit(buf: &mut [u8]) -> &mut [MaybeUninit<u8>] {
    // SAFETY: the layouts match, and the rest is the caller's promise.
    unsafe { &mut *(std::ptr::from_mut(buf) as *mut [MaybeUninit<u8>]) }
}

/// `recvfrom(2)`, which does not wait.
pub(crate) fn recv_from(
    socket: &Socket,
    buf: &mut [u8],
    flags: c_int,
) -> io::Result<(usize, SockAddr)> {
    // SAFETY: as in `recv`.
    socket.recv_from_with_flags(unsafe { as_uninit(buf) }, flags | libc::MSG_DONTWAIT)
}

/// Likewise, into as many of `bufs` as the kernel takes.
pub(crate) fn recv_vectored(socket: &Socket, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    let count = bufs.len().min(MAX_BUFFERS);
    // SAFETY: both types are an `iovec`, and the kernel writes only initialised bytes.
    let bufs = unsafe { std::slice::from_raw_parts_mut(bufs.as_mut_ptr().cast(), count) };
    let received = socket.recv_vectored_with_flags(bufs, libc::MSG_DONTWAIT);
    received.map(|(length, _)| length)
}

/// Which of `events`, or of the conditions that are always reported, hold within `millis`.
/// Zero only looks, and -1 blocks the thread without limit.
#[inline(never)]
pub(crate) fn poll(
    fd: BorrowedFd<'_>,
    events: libc::c_short,
    millis: c_int,
) -> io::Result<libc::c_short> {
    let mut entry = libc::pollfd {
        fd: fd.as_raw_fd(),
        events,
        revents: 0,
    };
    // SAFETY: the pointer is to one entry.
    check(unsafe { libc::poll(&raw mut entry, 1, millis) })?;
    Ok(entry.revents)
}

/// A type of std's that holds a descriptor and nothing else.
pub(crate) trait StdHandle: std::os::fd::FromRawFd {}
impl StdHandle for io::PipeReader {}
impl StdHandle for io::PipeWriter {}
impl StdHandle for std::net::TcpListener {}
impl StdHandle for std::net::TcpStream {}
impl StdHandle for std::net::UdpSocket {}
impl StdHandle for std::os::unix::net::UnixDatagram {}
impl StdHandle for std::os::unix::net::UnixListener {}
impl StdHandle for std::os::unix::net::UnixStream {}

/// Shows `fd` to `call` as one of std's types.
pub(crate) fn as_std<S: StdHandle, R>(
    fd: &impl std::os::fd::AsFd,
    call: impl FnOnce(&S) -> R,
) -> R {
    // SAFETY: the descriptor stays open during the call, and the view is never dropped.
    let view = std::mem::ManuallyDrop::new(unsafe { S::from_raw_fd(fd.as_fd().as_raw_fd()) });
    call(&view)
}

/// The address of a Unix socket in the kernel's form.
pub(crate) fn unix_address(address: &std::os::unix::net::SocketAddr) -> io::Result<SockAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = std::os::linux::net::SocketAddrExt::as_abstract_name(address) {
        use std::os::unix::ffi::OsStrExt;
        return SockAddr::unix(std::ffi::OsStr::from_bytes(&[&[0], name].concat()));
    }
    SockAddr::unix(address.as_pathname().unwrap_or("".as_ref()))
}

/// The inverse of [`unix_address`].
pub(crate) fn std_unix_address(address: &SockAddr) -> io::Result<std::os::unix::net::SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = address.as_abstract_namespace() {
        use std::os::linux::net::SocketAddrExt;
        return std::os::unix::net::SocketAddr::from_abstract_name(name);
    }
    std::os::unix::net::SocketAddr::from_pathname(address.as_pathname().unwrap_or("".as_ref()))
}

/// Whether a TCP socket that is broken now had completed its handshake. Unlike reading `SO_ERROR`,
/// this leaves the error for the next transfer.
#[cfg(target_os = "linux")]
pub(crate) fn was_connected(socket: &Socket) -> bool {
    /// Where `tcpi_bytes_acked`, which counts the SYN, lies in `struct tcp_info`.
    const BYTES_ACKED: usize = 15;
    let mut info = [0_u64; BYTES_ACKED + 1];
    let mut length = size_of_val(&info) as libc::socklen_t;
    let (fd, out) = (socket.as_raw_fd(), info.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `length` bytes, and none if it fails.
    unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, out, &raw mut length) };
    info[BYTES_ACKED] > 0
}

/// A peek does not clear the error here.
#[cfg(target_os = "macos")]
#[inline(never)]
pub(crate) fn was_connected(socket: &Socket) -> bool {
    let flags = libc::MSG_PEEK | libc::MSG_DONTWAIT;
    (socket.recv_with_flags(&mut [MaybeUninit::uninit()], flags)).map_or_else(
        |error| error.kind() == io::ErrorKind::ConnectionReset,
        |_| true,
    )
}

/// Whether a datagram socket whose receive would block has in fact been shut down for reading.
#[cfg(target_os = "linux")]
pub(crate) fn reading_is_shut_down(socket: &Socket) -> bool {
    poll(std::os::fd::AsFd::as_fd(socket), libc::POLLRDHUP, 0)
        .is_ok_and(|events| events & libc::POLLRDHUP != 0)
}

/// A receive reports a shutdown by itself here.
#[cfg(target_os = "macos")]
pub(crate) fn reading_is_shut_down(_: &Socket) -> bool {
    false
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
    pub(crate) use libc::__errno_location as errno;

    /// A new socket, non-blocking and closed on `exec`.
    #[inline(never)]
    pub(crate) fn socket(domain: Domain, kind: Type) -> io::Result<Socket> {
        Socket::new(domain, kind.nonblocking(), None)
    }

    /// The next connection, non-blocking and closed on `exec`.
    pub(crate) fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
        listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)
    }

    /// The event of `poll` that says that a socket's peer has finished sending.
    pub(crate) const INPUT_ENDED: libc::c_short = libc::POLLRDHUP;

    /// The bytes written to a TCP socket that its peer has not acknowledged.
    pub(crate) fn send_queue_len(socket: BorrowedFd<'_>) -> io::Result<u64> {
        let mut length: c_int = 0;
        // SAFETY: the descriptor is open, and `TIOCOUTQ` writes one `int`.
        check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut length) })?;
        Ok(length.try_into().unwrap_or(0))
    }

    /// Closes what `target` refers to and makes its number refer to `with`, in one step.
    #[inline(never)]
    pub(crate) fn replace(target: &Socket, with: &Socket) -> io::Result<()> {
        // SAFETY: both are open, and `target` stays an open socket with the same owner.
        check(unsafe { libc::dup3(with.as_raw_fd(), target.as_raw_fd(), libc::O_CLOEXEC) })
    }

    /// Runs `write`, which must not park, so that a broken pipe raises no signal.
    #[inline(never)]
    pub(crate) fn without_sigpipe(
        _: BorrowedFd<'_>,
        write: impl FnOnce() -> io::Result<usize>,
    ) -> io::Result<usize> {
        // SAFETY: signal sets and times are plain integers, and each pointer is null or to a local.
        unsafe {
            let [mut sigpipe, mut mask, mut pending]: [libc::sigset_t; 3] = std::mem::zeroed();
            libc::sigaddset(&raw mut sigpipe, libc::SIGPIPE);
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const sigpipe, &raw mut mask);
            let was_blocked = libc::sigismember(&raw const mask, libc::SIGPIPE) == 1;
            // A signal that was already waiting is the host's, and ours merges with it.
            let was_pending = was_blocked
                && libc::sigpending(&raw mut pending) == 0
                && libc::sigismember(&raw const pending, libc::SIGPIPE) == 1;
            let written = write();
            if !was_pending && matches!(&written, Err(e) if e.kind() == io::ErrorKind::BrokenPipe) {
                let at_once: libc::timespec = std::mem::zeroed();
                libc::sigtimedwait(&raw const sigpipe, std::ptr::null_mut(), &raw const at_once);
            }
            if !was_blocked {
                libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const sigpipe, std::ptr::null_mut());
            }
            written
        }
    }
}

#[cfg(target_os = "macos")]
mod platform {
    use super::*;
    pub(crate) use libc::__error as errno;

    #[inline(never)]
    pub(crate) fn socket(domain: Domain, kind: Type) -> io::Result<Socket> {
        let socket = Socket::new(domain, kind, None)?;
        socket.set_nonblocking(true).map(|()| socket)
    }

    /// Sets no socket option: that fails with `EINVAL` once the peer has gone.
    pub(crate) fn accept(listener: &Socket) -> io::Result<(Socket, SockAddr)> {
        let (socket, peer) = listener.accept_raw()?;
        socket.set_cloexec(true)?;
        socket.set_nonblocking(true).map(|()| (socket, peer))
    }

    pub(crate) const INPUT_ENDED: libc::c_short = libc::POLLHUP;

    pub(crate) fn send_queue_len(socket: BorrowedFd<'_>) -> io::Result<u64> {
        let (mut length, mut size): (c_int, _) = (0, size_of::<c_int>() as libc::socklen_t);
        let (fd, value) = (socket.as_raw_fd(), (&raw mut length).cast());
        // SAFETY: the descriptor is open, and `value` has room for `size` bytes.
        check(unsafe {
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_NWRITE, value, &raw mut size)
        })?;
        Ok(length.try_into().unwrap_or(0))
    }

    #[inline(never)]
    pub(crate) fn replace(target: &Socket, with: &Socket) -> io::Result<()> {
        // SAFETY: both are open, and `target` stays an open socket with the same owner.
        check(unsafe { libc::dup2(with.as_raw_fd(), target.as_raw_fd()) })?;
        target.set_cloexec(true)
    }

    /// The signal goes to the process here, so no thread's mask would stop it.
    pub(crate) fn without_sigpipe(
        fd: BorrowedFd<'_>,
        write: impl FnOnce() -> io::Result<usize>,
    ) -> io::Result<usize> {
        const F_SETNOSIGPIPE: c_int = 73;
        // SAFETY: the descriptor is open, and the command takes an `int`.
        unsafe { libc::fcntl(fd.as_raw_fd(), F_SETNOSIGPIPE, 1) };
        write()
    }
}
