//! What sockets of every family share: connecting, transfers, closing and conversions.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use sapwood_runtime::WaitError;
use sapwood_runtime::internal::fault;
use sapwood_runtime::reactor::Interest;
use socket2::{Domain, SockAddr, Type};

use crate::descriptor::Descriptor;
use crate::mode::Control;
use crate::placeholder::Placeholder;
use crate::raw_socket::Socket;
use crate::{ToSocketAddrs, sys};

pub(crate) use crate::socket_macros::{
    bound_socket, socket_conversions, stream_io, stream_polls, transfer_limits,
};

/// The listen backlog. The kernel lowers it to its own limit.
pub(crate) const BACKLOG: i32 = 65_535;

impl Descriptor<Socket> {
    /// A new socket, neither bound nor connected.
    pub(crate) fn socket(domain: Domain, kind: Type) -> io::Result<Self> {
        Socket::new(domain, kind).map(Self::as_it_is)
    }

    /// Takes over a socket that has just been made for us.
    pub(crate) fn of_new(fd: impl Into<OwnedFd>) -> Self {
        Self::private(socket2::Socket::from(fd.into()).into())
    }

    /// Takes over a socket that was made elsewhere, with its mode and its timeouts.
    pub(crate) fn adopt(fd: OwnedFd) -> Self {
        let this = Self::shared(socket2::Socket::from(fd).into());
        if !sys::HAS_DONTWAIT {
            this.hand_over(Control::Forced);
        }
        this
    }

    /// [`expose`](Self::expose), where sockets can be shared.
    pub(crate) fn expose_socket(&self) -> BorrowedFd<'_> {
        self.note_exposure();
        match sys::HAS_DONTWAIT {
            true => self.expose(),
            false => self.get_ref().as_fd(),
        }
    }

    /// Releases the descriptor, or a duplicate of it if clones remain.
    #[inline(never)]
    pub(crate) fn export(self) -> OwnedFd {
        self.expose_socket();
        self.try_unwrap().map_or_else(
            |shared| {
                let duplicate = shared.get_ref().duplicate();
                duplicate.expect("cannot duplicate a socket that its clones still use")
            },
            OwnedFd::from,
        )
    }

    /// Removes and returns the socket's pending error.
    pub(crate) fn take_error(&self) -> io::Result<Option<io::Error>> {
        let pending = self.with(|socket| socket.take_error())?;
        Ok(self.take_unreported().err().or(pending))
    }

    /// Connects over TCP. A wake may be spurious, so each one asks the kernel whether the handshake
    /// has ended.
    pub(crate) fn connect(&self, address: &SockAddr) -> io::Result<()> {
        let mut started = false;
        self.io(Interest::Write, |socket| {
            if !started {
                match socket.connect(address) {
                    Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => started = true,
                    outcome => return outcome,
                }
            }
            socket.finish_connect()
        })
    }

    /// Parks until there is a connection to take.
    pub(crate) fn accept_socket(&self) -> io::Result<(Self, SockAddr)> {
        self.accept(|socket| socket.accept())
            .map(|(socket, peer)| (Self::as_it_is(socket), peer))
    }

    /// Reads from a stream. `short_means_drained` says that a read which does not fill `buf` has
    /// emptied the socket, which is true only of TCP.
    pub(crate) fn recv(&self, buf: &mut [u8], short_means_drained: bool) -> io::Result<usize> {
        if buf.is_empty() {
            return self.open().map(|_| 0);
        }
        let len = fault::shorten(buf.len());
        let drained_below = if short_means_drained { len } else { 0 };
        self.read(drained_below, |socket| socket.recv(&mut buf[..len]))
    }

    pub(crate) fn recv_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let Some(first) = bufs.iter().position(|buf| !buf.is_empty()) else {
            return self.open().map(|_| 0);
        };
        self.read(0, |socket| socket.recv_vectored(&mut bufs[first..]))
    }

    pub(crate) fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.read(0, |socket| socket.peek(buf))
    }

    /// Writes to a stream.
    pub(crate) fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.write(&[IoSlice::new(buf)], |socket, rest| send(socket, &rest[0]))
    }

    pub(crate) fn send_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write(bufs, send_vectored)
    }

    /// Once reading is shut down too, Linux answers input with a reset, which destroys unsent output.
    /// So a server's connection only acts as if it were.
    pub(crate) fn shutdown_tcp(&self, how: Shutdown) -> io::Result<()> {
        if how == Shutdown::Write || !self.has_closer() {
            return self.with(|socket| socket.shutdown(how));
        }
        self.with(|socket| match how {
            Shutdown::Both => socket.shutdown(Shutdown::Write),
            _ => socket.peer_addr().map(drop),
        })?;
        self.stop_reading();
        Ok(())
    }

    /// Fails every call on a stream and ends its connection.
    #[inline(never)]
    pub(crate) fn close_stream(&self) -> io::Result<()> {
        if !self.close() {
            return Ok(());
        }
        let how = if self.has_closer() {
            Shutdown::Write
        } else {
            Shutdown::Both
        };
        match self.get_ref().shutdown(how) {
            Err(error) if error.kind() == ErrorKind::NotConnected => Ok(()),
            outcome => outcome,
        }
    }

    /// Fails every call on a bound socket and frees its address.
    ///
    /// `shutdown(2)` would also stop a listener for other processes that have inherited it.
    pub(crate) fn close_bound(&self, placeholder: &Placeholder) -> io::Result<()> {
        let unused = placeholder.get()?;
        if self.close() {
            self.get_ref().replace(&unused)
        } else {
            Ok(())
        }
    }

    /// [`with`](Self::with), for a call that reads or sets an option.
    pub(crate) fn with_options<R>(
        &self,
        call: impl FnOnce(&socket2::Socket) -> io::Result<R>,
    ) -> io::Result<R> {
        self.with(|socket| call(socket.kernel()))
    }

    /// [`with`](Self::with), where the call takes one of std's socket types.
    pub(crate) fn with_std<S: sys::StdHandle, R>(
        &self,
        call: impl FnOnce(&S) -> io::Result<R>,
    ) -> io::Result<R> {
        self.with(|socket| sys::as_std(socket, call))
    }
}

/// One attempt to write to a stream.
pub(crate) fn send(socket: &Socket, buf: &[u8]) -> io::Result<usize> {
    let len = fault::shorten(buf.len()).min(i32::MAX as usize);
    socket.send(&buf[..len])
}

/// One attempt to write several buffers to a stream.
pub(crate) fn send_vectored(socket: &Socket, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
    let Some(first) = bufs.iter().position(|buf| !buf.is_empty()) else {
        return Ok(0);
    };
    let count = fault::shorten(bufs.len() - first).min(sys::MAX_BUFFERS);
    socket.send_vectored(&bufs[first..][..count])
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
