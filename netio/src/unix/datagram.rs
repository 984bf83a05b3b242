//! Datagrams over a Unix socket.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use sapwood_runtime::internal::simulation;
use sapwood_runtime::reactor::Interest;

use crate::descriptor::Descriptor;
use crate::placeholder::Placeholder;
use crate::raw_socket::Socket;
use crate::socket::{bound_socket, transfer_limits};
use crate::sys;

/// What a simulation cannot do.
const NAMED: &str = "use Unix datagram sockets, other than a pair";

/// A datagram socket, like [`std::os::unix::net::UnixDatagram`], whose calls park the task.
///
/// Timeouts and deadlines work as for a [`TcpStream`](crate::TcpStream).
pub struct UnixDatagram {
    inner: Descriptor<Socket>,
    placeholder: Placeholder,
}

impl UnixDatagram {
    /// A socket that receives at `path`, which must not exist.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<UnixDatagram> {
        UnixDatagram::bind_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Like [`bind`](Self::bind), for an address that need not be a path.
    #[inline(never)]
    pub fn bind_addr(address: &SocketAddr) -> io::Result<UnixDatagram> {
        simulation::refuse(NAMED)?;
        net::UnixDatagram::bind_addr(address)
            .map(Descriptor::of_new)
            .map(UnixDatagram::around)
    }

    /// A socket with no address.
    #[inline(never)]
    pub fn unbound() -> io::Result<UnixDatagram> {
        simulation::refuse(NAMED)?;
        net::UnixDatagram::unbound()
            .map(Descriptor::of_new)
            .map(UnixDatagram::around)
    }

    /// Two unnamed sockets, each the other's peer.
    #[inline(never)]
    pub fn pair() -> io::Result<(UnixDatagram, UnixDatagram)> {
        let admit = |socket| UnixDatagram::around(Descriptor::of_new(socket).admitted());
        net::UnixDatagram::pair().map(|(near, far)| (admit(near), admit(far)))
    }

    /// Makes the socket at `path` the peer, to which [`send`](Self::send) sends.
    pub fn connect<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        self.connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Like [`connect`](Self::connect), for an address that need not be a path.
    pub fn connect_addr(&self, address: &SocketAddr) -> io::Result<()> {
        simulation::refuse(NAMED)?;
        self.inner
            .with_std(|socket: &net::UnixDatagram| socket.connect_addr(address))
    }

    /// The peer's address.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.inner.with_std(net::UnixDatagram::peer_addr)
    }

    /// Waits for a datagram and returns its length. What does not fit in `buf` is dropped.
    pub fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.recv_from(buf).map(|(length, _)| length)
    }

    /// Like [`recv`](Self::recv), and names the sender.
    pub fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.inner.io(Interest::Read, |socket| {
            let mut receive = || {
                let (length, sender) = sys::recv_from(socket.kernel(), buf, 0)?;
                io::Result::Ok((length, sys::std_unix_address(&sender)?))
            };
            match receive() {
                // Only a blocking call is told that reading has been shut down.
                Err(error)
                    if error.kind() == io::ErrorKind::WouldBlock
                        && sys::reading_is_shut_down(socket.kernel()) =>
                {
                    receive().or_else(|_| Ok((0, SocketAddr::from_pathname("")?)))
                }
                outcome => outcome,
            }
        })
    }

    /// Sends one datagram to the peer.
    pub fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.inner.io(Interest::Write, |socket| socket.send(buf))
    }

    /// Sends one datagram to the socket at `path`. On Linux it waits for room in a full queue.
    pub fn send_to<P: AsRef<Path>>(&self, buf: &[u8], path: P) -> io::Result<usize> {
        self.send_to_addr(buf, &SocketAddr::from_pathname(path)?)
    }

    /// Like [`send_to`](Self::send_to), for an address that need not be a path.
    pub fn send_to_addr(&self, buf: &[u8], address: &SocketAddr) -> io::Result<usize> {
        simulation::refuse(NAMED)?;
        let address = sys::unix_address(address)?;
        self.inner.write_on_a_timer(|socket| {
            socket
                .kernel()
                .send_to_with_flags(buf, &address, sys::SEND_FLAGS)
        })
    }

    /// Stops receiving, sending or both.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.inner.with(|socket| socket.shutdown(how))
    }

    transfer_limits!();
}

bound_socket!(UnixDatagram);
super::unix_socket!(UnixDatagram, net::UnixDatagram, Ignored);
