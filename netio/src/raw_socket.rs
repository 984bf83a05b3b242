//! A socket's calls, none of which waits. They go to the kernel or, for a stream socket that was
//! made in a simulation, to its network.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use sapwood_runtime::internal::fault::{self, Site};
use sapwood_runtime::internal::simulation::{self, Simulation};
use socket2::{Domain, SockAddr, Type};

use crate::{simulated, sys};

/// An owned socket.
#[derive(Debug)]
pub(crate) struct Socket(
    /// Taken only to give the descriptor away.
    Option<socket2::Socket>,
);

impl Socket {
    /// A new socket, non-blocking and closed on `exec`.
    pub(crate) fn new(domain: Domain, kind: Type) -> io::Result<Socket> {
        // A simulation has IPv6 whether or not the machine does.
        let is_ipv6 = simulation::is_active() && domain == Domain::IPV6;
        let socket = Socket::from(sys::socket(
            if is_ipv6 { Domain::IPV4 } else { domain },
            kind,
        )?);
        simulation::with(|own| simulated::open(own, socket.as_raw_fd()));
        Ok(socket)
    }

    /// In a simulation, two Unix stream sockets that are connected to each other.
    pub(crate) fn simulated_pair() -> Option<io::Result<[Socket; 2]>> {
        simulation::with(|own| {
            let new = || sys::socket(Domain::UNIX, Type::STREAM).map(Socket::from);
            let pair = [new()?, new()?];
            simulated::connect_pair(own, pair.each_ref().map(Socket::as_raw_fd)).map(|()| pair)
        })
    }

    /// The kernel's socket. For a simulated one, only its options mean anything.
    pub(crate) fn kernel(&self) -> &socket2::Socket {
        self.0
            .as_ref()
            .expect("it is there until the socket is given away")
    }

    #[inline(always)]
    fn simulated<R>(
        &self,
        call: impl FnOnce(&Rc<simulated::Socket>, &Simulation) -> R,
    ) -> Option<R> {
        simulated::with(self.as_raw_fd(), call)
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.simulated(|_, _| ()).is_some()
    }

    pub(crate) fn bind(&self, address: &SockAddr) -> io::Result<()> {
        self.simulated(|socket, own| {
            socket.bind(own, address, self.kernel().reuse_port().unwrap_or(false))
        })
        .unwrap_or_else(|| self.kernel().bind(address))
    }

    pub(crate) fn listen(&self, backlog: i32) -> io::Result<()> {
        self.simulated(|socket, _| socket.listen(backlog))
            .unwrap_or_else(|| self.kernel().listen(backlog))
    }

    /// The next connection, non-blocking and closed on `exec`.
    pub(crate) fn accept(&self) -> io::Result<(Socket, SockAddr)> {
        simulation::check_descriptor(self.as_raw_fd())?;
        let accepted = self.simulated(|listener, own| {
            let domain = if listener.local_addr()?.is_unix() {
                Domain::UNIX
            } else {
                Domain::IPV4
            };
            let socket = sys::socket(domain, Type::STREAM)?;
            listener
                .accept(own, socket.as_raw_fd())
                .map(|peer| (socket, peer))
        });
        let (socket, peer) = accepted.unwrap_or_else(|| sys::accept(self.kernel()))?;
        Ok((socket.into(), peer))
    }

    /// Whether a connection is waiting. With no descriptor free, `accept` fails either way.
    pub(crate) fn has_backlog(&self) -> bool {
        self.simulated(|socket, _| socket.is_ready(sapwood_runtime::reactor::Interest::Read))
            .unwrap_or_else(|| {
                !sys::poll(self.as_fd(), libc::POLLIN, 0)
                    .is_ok_and(|ready| ready & libc::POLLIN == 0)
            })
    }

    pub(crate) fn connect(&self, address: &SockAddr) -> io::Result<()> {
        self.simulated(|socket, own| socket.connect(own, address))
            .unwrap_or_else(|| self.kernel().connect(address))
    }

    /// How a TCP connect that was in progress has ended, or `WouldBlock`.
    pub(crate) fn finish_connect(&self) -> io::Result<()> {
        if let Some(outcome) = self.simulated(|socket, _| socket.finish_connect()) {
            return outcome;
        }
        let events = sys::poll(self.as_fd(), libc::POLLOUT, 0)?;
        if events == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        // A peer may accept, send and reset before this runs. The connect has succeeded then:
        // reads get the bytes, and after them the reset.
        if events & (libc::POLLERR | libc::POLLHUP) == 0 || sys::was_connected(self.kernel()) {
            return Ok(());
        }
        Err(self.take_error()?.unwrap_or(ErrorKind::NotConnected.into()))
    }

    pub(crate) fn local_addr(&self) -> io::Result<SockAddr> {
        self.simulated(|socket, _| socket.local_addr())
            .unwrap_or_else(|| self.kernel().local_addr())
    }

    pub(crate) fn peer_addr(&self) -> io::Result<SockAddr> {
        self.simulated(|socket, _| socket.peer_addr())
            .unwrap_or_else(|| self.kernel().peer_addr())
    }

    pub(crate) fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.simulated(|socket, _| Ok(socket.take_error()))
            .unwrap_or_else(|| self.kernel().take_error())
    }

    pub(crate) fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.simulated(|socket, _| socket.shutdown(how))
            .unwrap_or_else(|| self.kernel().shutdown(how))
    }

    #[inline(always)]
    fn simulated_read(
        &self,
        room: usize,
        peeks: bool,
        copy: impl FnOnce(&[u8]) -> io::Result<usize>,
    ) -> Option<io::Result<usize>> {
        self.simulated(|socket, own| copy(&socket.read(own, room, peeks)?))
    }

    #[inline]
    pub(crate) fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.simulated_read(buf.len(), false, |mut bytes| {
            io::Read::read(&mut bytes, buf)
        })
        .unwrap_or_else(|| sys::recv(self.kernel(), buf, 0))
    }

    pub(crate) fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.simulated_read(buf.len(), true, |mut bytes| io::Read::read(&mut bytes, buf))
            .unwrap_or_else(|| sys::recv(self.kernel(), buf, libc::MSG_PEEK))
    }

    pub(crate) fn recv_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let room = bufs.iter().map(|buf| buf.len()).sum();
        self.simulated_read(room, false, |mut bytes| {
            io::Read::read_vectored(&mut bytes, bufs)
        })
        .unwrap_or_else(|| sys::recv_vectored(self.kernel(), bufs))
    }

    #[inline]
    pub(crate) fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.simulated(|socket, own| socket.write(own, &[IoSlice::new(buf)]))
            .unwrap_or_else(|| self.kernel().send_with_flags(buf, sys::SEND_FLAGS))
    }

    pub(crate) fn send_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        self.simulated(|socket, own| socket.write(own, bufs))
            .unwrap_or_else(|| {
                self.kernel()
                    .send_vectored_with_flags(bufs, sys::SEND_FLAGS)
            })
    }

    /// Closes the socket and makes its number refer to `with`, in one step.
    pub(crate) fn replace(&self, with: &socket2::Socket) -> io::Result<()> {
        self.leave_simulation();
        sys::replace(self.kernel(), with)
    }

    pub(crate) fn duplicate(&self) -> io::Result<OwnedFd> {
        self.fail_if_simulated();
        self.as_fd().try_clone_to_owned()
    }

    /// The descriptor is about to be given away, and that of a simulated socket leads nowhere.
    fn fail_if_simulated(&self) {
        self.simulated(|_, own| {
            own.fail("a simulated socket has been turned into a bare descriptor")
        });
    }

    fn leave_simulation(&self) {
        self.simulated(|socket, own| {
            socket.close(
                own,
                self.kernel()
                    .linger()
                    .is_ok_and(|time| time == Some(Duration::ZERO)),
            );
        });
    }

    /// The bytes written to a TCP socket that its peer has not acknowledged. Some systems that
    /// imitate Linux do not say.
    pub(crate) fn unacknowledged(&self) -> Option<u64> {
        fault::inject(Site::SendQueue).ok()?;
        self.simulated(|socket, _| socket.unacknowledged())
            .or_else(|| sys::send_queue_len(self.as_fd()).ok())
    }

    /// Whether bytes are waiting. The kernel knows before the reactor does.
    pub(crate) fn has_input(&self) -> bool {
        matches!(self.peek(&mut [0]), Ok(1..))
    }

    /// How the peer has hung up, if it has. This reads nothing and clears no error.
    pub(crate) fn hangup(&self) -> Option<Hangup> {
        if let Some(hangup) = self.simulated(|socket, _| socket.hangup()) {
            return hangup;
        }
        let events = sys::poll(self.as_fd(), libc::POLLIN | sys::INPUT_ENDED, 0).ok()?;
        // Where the end of input has no event of its own, it is known once nothing lies before it.
        let is_at_end = || events == libc::POLLIN && matches!(self.peek(&mut [0]), Ok(0));
        if events & (libc::POLLERR | libc::POLLHUP & !sys::INPUT_ENDED) != 0 {
            Some(Hangup::Gone)
        } else {
            (events & sys::INPUT_ENDED != 0 || is_at_end()).then_some(Hangup::InputEnded)
        }
    }
}

/// How much a socket's peer has closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hangup {
    /// It sends no more. It may have gone, or it may be waiting for its answer.
    InputEnded,
    /// Nothing more can reach it.
    Gone,
}

impl Drop for Socket {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            self.leave_simulation();
        }
    }
}

impl From<socket2::Socket> for Socket {
    fn from(socket: socket2::Socket) -> Socket {
        Socket(Some(socket))
    }
}

impl From<Socket> for OwnedFd {
    fn from(mut socket: Socket) -> OwnedFd {
        socket.simulated(|_, own| {
            own.fail("a simulated socket has been turned into a bare descriptor")
        });
        socket.leave_simulation();
        socket.0.take().expect("it is given away once").into()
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
    fn as_raw_fd(&self) -> std::os::fd::RawFd {
        self.kernel().as_raw_fd()
    }
}
