//! A socket's calls, none of which waits. They go to the kernel or, for a stream socket that was
//! made in a simulation, to its network. No other module knows which.

mod kernel;
#[cfg(feature = "sim")]
mod simulated;

use std::io::{self, IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use socket2::{Domain, SockAddr, Type};

use crate::sys;
use kernel::Kernel;

/// An owned socket, which has the methods of [`Calls`].
#[derive(Debug)]
pub(crate) enum Socket {
    Kernel(Kernel),
    #[cfg(feature = "sim")]
    Simulated(simulated::Simulated),
}

pub(crate) trait Calls {
    /// The kernel's socket. For a simulated one, only its options mean anything.
    fn kernel(&self) -> &socket2::Socket;
    fn bind(&self, address: &SockAddr) -> io::Result<()>;
    fn listen(&self, backlog: i32) -> io::Result<()>;
    /// The next connection, non-blocking and closed on `exec`.
    fn accept(&self) -> io::Result<(Socket, SockAddr)>;
    /// Whether a connection is waiting. With no descriptor free, `accept` fails either way.
    fn has_backlog(&self) -> bool;
    fn connect(&self, address: &SockAddr) -> io::Result<()>;
    /// How a TCP connect that was in progress has ended, or `WouldBlock`.
    fn finish_connect(&self) -> io::Result<()>;
    fn local_addr(&self) -> io::Result<SockAddr>;
    fn peer_addr(&self) -> io::Result<SockAddr>;
    fn take_error(&self) -> io::Result<Option<io::Error>>;
    fn shutdown(&self, how: Shutdown) -> io::Result<()>;
    fn recv(&self, buf: &mut [u8]) -> io::Result<usize>;
    fn peek(&self, buf: &mut [u8]) -> io::Result<usize>;
    fn recv_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize>;
    fn send(&self, buf: &[u8]) -> io::Result<usize>;
    fn send_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize>;
    /// Closes the socket and makes its number refer to `with`, in one step.
    fn replace(&self, with: &socket2::Socket) -> io::Result<()>;
    fn duplicate(&self) -> io::Result<OwnedFd>;
    /// The bytes written to a TCP socket that its peer has not acknowledged. Some systems that
    /// imitate Linux do not say.
    fn unacknowledged(&self) -> Option<u64>;
    /// How the peer has hung up, if it has. This reads nothing and clears no error.
    fn hangup(&self) -> Option<Hangup>;
}

/// How much a socket's peer has closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hangup {
    /// It sends no more. It may have gone, or it may be waiting for its answer.
    InputEnded,
    /// Nothing more can reach it.
    Gone,
}

impl Socket {
    /// A new socket, non-blocking and closed on `exec`.
    pub(crate) fn new(domain: Domain, kind: Type) -> io::Result<Socket> {
        #[cfg(feature = "sim")]
        if let Some(opened) = simulated::open(domain) {
            return opened;
        }
        sys::socket(domain, kind).map(Socket::from)
    }

    /// Two Unix stream sockets that are connected to each other, non-blocking and closed on `exec`.
    pub(crate) fn pair() -> io::Result<[Socket; 2]> {
        #[cfg(feature = "sim")]
        if let Some(pair) = simulated::pair() {
            return pair;
        }
        let pair = <[_; 2]>::from(socket2::Socket::pair(Domain::UNIX, Type::STREAM, None)?);
        pair.iter().try_for_each(|end| end.set_nonblocking(true))?;
        Ok(pair.map(Socket::from))
    }

    /// Whether std's calls work on the descriptor. Only those give every form of a Unix address.
    pub(crate) fn is_kernels(&self) -> bool {
        matches!(self, Socket::Kernel(_))
    }

    /// Whether bytes are waiting. The kernel knows before the reactor does.
    pub(crate) fn has_input(&self) -> bool {
        matches!(self.peek(&mut [0]), Ok(1..))
    }
}

impl Deref for Socket {
    type Target = dyn Calls;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        match self {
            Socket::Kernel(socket) => socket,
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => socket,
        }
    }
}

impl From<socket2::Socket> for Socket {
    fn from(socket: socket2::Socket) -> Socket {
        Socket::Kernel(Kernel(socket))
    }
}

impl From<Socket> for OwnedFd {
    fn from(socket: Socket) -> OwnedFd {
        match socket {
            Socket::Kernel(socket) => socket.0.into(),
            #[cfg(feature = "sim")]
            Socket::Simulated(socket) => socket.into(),
        }
    }
}

impl AsFd for Socket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.kernel().as_fd()
    }
}

impl AsRawFd for Socket {
    #[inline]
    fn as_raw_fd(&self) -> RawFd {
        self.kernel().as_raw_fd()
    }
}
