//! What sockets of every family share: connecting, transfers, closing and conversions.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use sapwood_runtime::fault;
use sapwood_runtime::reactor::Interest;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::descriptor::Descriptor;
use crate::{ToSocketAddrs, sys};
use sapwood_runtime::WaitError;

/// The listen backlog. The kernel lowers it to its own limit.
pub(crate) const BACKLOG: i32 = 65_535;

impl Descriptor<Socket> {
    /// A new socket, neither bound nor connected.
    pub(crate) fn socket(domain: Domain, kind: Type) -> io::Result<Self> {
        sys::socket(domain, kind).map(Self::as_it_is)
    }

    /// Takes over a socket made elsewhere, with its timeouts.
    #[inline(never)]
    pub(crate) fn adopt(fd: OwnedFd) -> Self {
        let this = Self::as_it_is(Socket::from(fd));
        let socket = this.get_ref();
        // These fail only on what is not a live socket, and then so does the first transfer.
        let _ = sys::set_nonblocking(socket.as_fd(), true);
        let _ = sys::forbid_sigpipe(socket);
        let _ = this.set_timeout(Interest::Read, socket.read_timeout().unwrap_or(None));
        let _ = this.set_timeout(Interest::Write, socket.write_timeout().unwrap_or(None));
        this
    }

    /// Gives the socket up with its mode and timeouts in the kernel's hands. If clones remain,
    /// the result is a duplicate, and stays non-blocking for their sake.
    #[inline(never)]
    pub(crate) fn export(self) -> OwnedFd {
        let nonblocking = self.is_nonblocking();
        let [read, write] = [Interest::Read, Interest::Write].map(|interest| {
            // The kernel counts in microseconds and takes zero for no timeout.
            self.timeout(interest)
                .map(|timeout| timeout.max(std::time::Duration::from_micros(1)))
        });
        match self.try_unwrap() {
            Ok(socket) => {
                // As in `adopt`.
                let _ = socket.set_nonblocking(nonblocking);
                let _ = socket.set_read_timeout(read);
                let _ = socket.set_write_timeout(write);
                socket.into()
            }
            Err(shared) => {
                let duplicate = shared.get_ref().try_clone();
                duplicate
                    .expect("cannot duplicate a socket that its clones still use")
                    .into()
            }
        }
    }

    /// Connects, and parks until the kernel confirms the outcome: readiness alone proves nothing.
    pub(crate) fn connect(&self, address: &SockAddr) -> io::Result<()> {
        let mut started = false;
        self.io(Interest::Write, |socket| {
            if !started {
                match socket.connect(address) {
                    Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => started = true,
                    outcome => return outcome,
                }
            }
            // In this order, a failure between the two calls is still found.
            if socket.peer_addr().is_ok() {
                return Ok(());
            }
            Err(socket.take_error()?.unwrap_or(ErrorKind::WouldBlock.into()))
        })
    }

    /// Parks until there is a connection to take.
    pub(crate) fn accept_socket(&self) -> io::Result<(Self, SockAddr)> {
        self.accept(sys::accept)
            .map(|(socket, peer)| (Self::as_it_is(socket), peer))
    }

    /// Reads from a stream. `short_means_drained` holds only for plain TCP.
    pub(crate) fn recv(&self, buf: &mut [u8], short_means_drained: bool) -> io::Result<usize> {
        if buf.is_empty() {
            return self.open().map(|_| 0);
        }
        let len = fault::shorten(buf.len());
        let drained_below = if short_means_drained { len } else { 0 };
        self.read(drained_below, |socket| {
            sys::recv(socket, &mut buf[..len], 0)
        })
    }

    pub(crate) fn recv_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let Some(first) = bufs.iter().position(|buf| !buf.is_empty()) else {
            return self.open().map(|_| 0);
        };
        self.read(0, |socket| sys::recv_vectored(socket, &mut bufs[first..]))
    }

    pub(crate) fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.read(0, |socket| sys::recv(socket, buf, libc::MSG_PEEK))
    }

    /// Writes to a stream.
    pub(crate) fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.io(Interest::Write, |socket| send(socket, buf))
    }

    pub(crate) fn send_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        self.io(Interest::Write, |socket| send_vectored(socket, bufs))
    }

    /// Fails every call on a stream and ends its connection.
    #[inline(never)]
    pub(crate) fn close_stream(&self) -> io::Result<()> {
        if !self.close() {
            return Ok(());
        }
        match self.get_ref().shutdown(Shutdown::Both) {
            Err(error) if error.kind() == ErrorKind::NotConnected => Ok(()),
            outcome => outcome,
        }
    }

    /// Fails every call on a bound socket and frees its address.
    ///
    /// `shutdown(2)` would also stop a listener for other processes that have inherited it.
    pub(crate) fn close_bound(&self, stand_in: &StandIn) -> io::Result<()> {
        let inert = match &stand_in.0 {
            Some(inert) => Arc::clone(inert),
            None => StandIn::inert()?,
        };
        if self.close() {
            sys::replace(self.get_ref(), &inert)
        } else {
            Ok(())
        }
    }

    /// Runs a call that never waits, such as one that sets an option.
    #[inline(never)]
    pub(crate) fn with<R>(&self, call: impl FnOnce(&Socket) -> io::Result<R>) -> io::Result<R> {
        call(self.open()?)
    }
}

/// An inert socket that keeps a closed socket's number reserved. It is opened in advance, so that
/// closing works when descriptors have run out.
#[derive(Clone)]
pub(crate) struct StandIn(Option<Arc<Socket>>);

impl StandIn {
    pub(crate) fn new() -> StandIn {
        StandIn(StandIn::inert().ok())
    }

    fn inert() -> io::Result<Arc<Socket>> {
        sys::socket(Domain::UNIX, Type::STREAM).map(Arc::new)
    }
}

/// One attempt to write to a stream.
pub(crate) fn send(socket: &Socket, buf: &[u8]) -> io::Result<usize> {
    let len = fault::shorten(buf.len()).min(i32::MAX as usize);
    socket.send_with_flags(&buf[..len], sys::SEND_FLAGS)
}

/// One attempt to write several buffers to a stream.
pub(crate) fn send_vectored(socket: &Socket, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
    let Some(first) = bufs.iter().position(|buf| !buf.is_empty()) else {
        return Ok(0);
    };
    let count = fault::shorten(bufs.len() - first).min(sys::MAX_BUFFERS);
    socket.send_vectored_with_flags(&bufs[first..][..count], sys::SEND_FLAGS)
}

/// Tries each address until one works or the caller has to stop. Reports the last failure.
pub(crate) fn each_address<R>(
    addresses: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<R>,
) -> io::Result<R> {
    let mut failure = None;
    for address in addresses.to_socket_addrs()? {
        match attempt(address) {
            Err(error) if WaitError::of(&error).is_none() => failure = Some(error),
            outcome => return outcome,
        }
    }
    Err(failure.unwrap_or_else(|| io::Error::new(ErrorKind::InvalidInput, "no address to try")))
}

/// The IP address and port in `address`.
pub(crate) fn ip_address(address: SockAddr) -> io::Result<SocketAddr> {
    address
        .as_socket()
        .ok_or_else(|| io::Error::new(ErrorKind::InvalidInput, "not an IP socket"))
}

/// Implements the descriptor traits, and conversions from and to `$std`, for a type that has a
/// field `inner: Descriptor<Socket>` and is `From<OwnedFd>`.
macro_rules! socket_conversions {
    ($type:ty, $std:ty) => {
        impl std::os::fd::AsFd for $type {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                std::os::fd::AsFd::as_fd(self.inner.get_ref())
            }
        }

        impl std::os::fd::AsRawFd for $type {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                std::os::fd::AsRawFd::as_raw_fd(self.inner.get_ref())
            }
        }

        /// Hands the mode and the timeouts back to the kernel. While clones of the socket remain,
        /// the result is instead a non-blocking duplicate, and running out of descriptors panics.
        impl From<$type> for std::os::fd::OwnedFd {
            fn from(socket: $type) -> Self {
                socket.inner.export()
            }
        }

        impl std::os::fd::IntoRawFd for $type {
            fn into_raw_fd(self) -> std::os::fd::RawFd {
                std::os::fd::IntoRawFd::into_raw_fd(self.inner.export())
            }
        }

        /// Keeps the socket's timeouts and starts in blocking mode. It sets `O_NONBLOCK`, which
        /// duplicates of the descriptor share.
        impl From<$std> for $type {
            fn from(socket: $std) -> Self {
                std::os::fd::OwnedFd::from(socket).into()
            }
        }

        /// Converts by way of [`OwnedFd`](std::os::fd::OwnedFd).
        impl From<$type> for $std {
            fn from(socket: $type) -> Self {
                socket.inner.export().into()
            }
        }

        $crate::sys::from_raw_fd!($type);
    };
}
pub(crate) use socket_conversions;

/// Writes the methods for timeouts, deadlines and the mode of a socket that carries data, inside
/// the `impl` of a type that has a field `inner: Descriptor<Socket>`.
macro_rules! transfer_limits {
    () => {
        /// Limits how long each read may wait before it fails with `WouldBlock`. Zero is refused.
        pub fn set_read_timeout(
            &self,
            timeout: Option<std::time::Duration>,
        ) -> std::io::Result<()> {
            self.inner
                .set_timeout(sapwood_runtime::reactor::Interest::Read, timeout)
        }

        /// Limits how long each write may wait before it fails with `WouldBlock`. Zero is refused.
        pub fn set_write_timeout(
            &self,
            timeout: Option<std::time::Duration>,
        ) -> std::io::Result<()> {
            self.inner
                .set_timeout(sapwood_runtime::reactor::Interest::Write, timeout)
        }

        /// How long each read may wait.
        pub fn read_timeout(&self) -> std::io::Result<Option<std::time::Duration>> {
            Ok(self.inner.timeout(sapwood_runtime::reactor::Interest::Read))
        }

        /// How long each write may wait.
        pub fn write_timeout(&self) -> std::io::Result<Option<std::time::Duration>> {
            Ok(self
                .inner
                .timeout(sapwood_runtime::reactor::Interest::Write))
        }

        /// Sets the moment from which reads fail with `TimedOut`, even if there is data.
        ///
        /// It applies to reads that are already parked. `Deadline::NEVER` clears it.
        pub fn set_read_deadline(&self, deadline: impl Into<sapwood_runtime::Deadline>) {
            self.inner
                .set_deadline(sapwood_runtime::reactor::Interest::Read, deadline.into());
        }

        /// Sets the moment from which writes fail with `TimedOut`, even if there is room.
        ///
        /// It applies to writes that are already parked. `Deadline::NEVER` clears it.
        pub fn set_write_deadline(&self, deadline: impl Into<sapwood_runtime::Deadline>) {
            self.inner
                .set_deadline(sapwood_runtime::reactor::Interest::Write, deadline.into());
        }

        /// Chooses whether a call that would park fails with `WouldBlock` instead.
        pub fn set_nonblocking(&self, nonblocking: bool) -> std::io::Result<()> {
            self.inner.set_nonblocking(nonblocking);
            Ok(())
        }

        /// Removes and returns the socket's pending error (`SO_ERROR`).
        pub fn take_error(&self) -> std::io::Result<Option<std::io::Error>> {
            self.inner.with(socket2::Socket::take_error)
        }
    };
}
pub(crate) use transfer_limits;

/// Implements `Read` and `Write` for each of the types, which have a field
/// `inner: Descriptor<Socket>` and a method `short_means_drained`.
macro_rules! stream_io {
    ($($type:ty),*) => {$(
        impl std::io::Read for $type {
            fn read(&mut self, buf: &mut [u8]) -> std::io::Result<usize> {
                self.inner.recv(buf, self.short_means_drained())
            }

            fn read_vectored(&mut self, bufs: &mut [std::io::IoSliceMut<'_>]) -> std::io::Result<usize> {
                self.inner.recv_vectored(bufs)
            }
        }

        impl std::io::Write for $type {
            fn write(&mut self, buf: &[u8]) -> std::io::Result<usize> {
                self.inner.send(buf)
            }

            fn write_vectored(&mut self, bufs: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                self.inner.send_vectored(bufs)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
    )*};
}
pub(crate) use stream_io;
