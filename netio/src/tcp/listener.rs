//! A socket that takes TCP connections.

use std::io;
use std::iter::FusedIterator;
use std::net::SocketAddr;

use sapwood_runtime::Deadline;
use sapwood_runtime::reactor::Interest;
use socket2::{Domain, Type};

use crate::descriptor::Descriptor;
use crate::placeholder::Placeholder;
use crate::raw_socket::Socket;
use crate::socket::{BACKLOG, bound_socket, each_address, ip_address, socket_conversions};
use crate::{TcpStream, ToSocketAddrs};

/// A listening socket, like [`std::net::TcpListener`], whose `accept` parks the task and not its
/// thread.
pub struct TcpListener {
    pub(crate) inner: Descriptor<Socket>,
    placeholder: Placeholder,
}

impl TcpListener {
    /// Listens on the first of the addresses that is free, with `SO_REUSEADDR` and the longest
    /// backlog that the system allows. Port 0 asks for any port.
    pub fn bind<A: ToSocketAddrs>(addr: A) -> io::Result<TcpListener> {
        each_address(addr, |address| {
            TcpListener::bind_one(address, BACKLOG, false)
        })
    }

    pub(crate) fn bind_one(
        address: SocketAddr,
        backlog: i32,
        reuse_port: bool,
    ) -> io::Result<TcpListener> {
        let inner = Descriptor::socket(Domain::for_address(address), Type::STREAM)?;
        inner.with(|socket| {
            socket.kernel().set_reuse_address(true)?;
            if reuse_port {
                socket.kernel().set_reuse_port(true)?;
            }
            socket.bind(&address.into())?;
            socket.listen(backlog)
        })?;
        Ok(TcpListener::around(inner))
    }

    /// Waits for a connection, and returns it with the address of its other end.
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (socket, peer) = self.inner.accept_socket()?;
        Ok((TcpStream::plain(socket), ip_address(peer)?))
    }

    /// Calls [`accept`](Self::accept) for ever, after errors too.
    pub fn incoming(&self) -> Incoming<'_> {
        Incoming { listener: self }
    }

    /// Sets the moment from which `accept` fails with `TimedOut`, even if a connection is waiting.
    ///
    /// It applies to calls that are already parked. [`Deadline::NEVER`] clears it.
    pub fn set_accept_deadline(&self, deadline: impl Into<Deadline>) {
        self.inner.set_deadline(Interest::Read, deadline.into());
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.inner
            .with(|socket| socket.local_addr())
            .and_then(ip_address)
    }

    /// Chooses whether an `accept` that would park fails with `WouldBlock` instead.
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.inner.set_nonblocking(nonblocking)
    }

    /// Removes and returns the socket's pending error (`SO_ERROR`).
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.inner.with(|socket| socket.take_error())
    }

    /// The value of `IP_TTL`.
    pub fn ttl(&self) -> io::Result<u32> {
        self.inner.with_options(socket2::Socket::ttl_v4)
    }

    /// Sets how many hops a packet may make (`IP_TTL`).
    pub fn set_ttl(&self, ttl: u32) -> io::Result<()> {
        self.inner.with_options(|socket| socket.set_ttl_v4(ttl))
    }
}

bound_socket!(TcpListener);
socket_conversions!(TcpListener, std::net::TcpListener, Forced);

/// The endless iterator of [`TcpListener::incoming`].
#[derive(Debug)]
#[must_use = "it accepts nothing until it is iterated"]
pub struct Incoming<'a> {
    listener: &'a TcpListener,
}

impl Iterator for Incoming<'_> {
    type Item = io::Result<TcpStream>;

    fn next(&mut self) -> Option<io::Result<TcpStream>> {
        Some(self.listener.accept().map(|(stream, _)| stream))
    }
}

impl FusedIterator for Incoming<'_> {}
