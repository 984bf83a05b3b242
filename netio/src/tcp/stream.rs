//! A TCP connection.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use sapwood_runtime::WaitError;
use sapwood_runtime::reactor::Interest;
use socket2::{Domain, Type};

use crate::ToSocketAddrs;
use crate::descriptor::Descriptor;
use crate::raw_socket::Socket;
use crate::socket::{
    each_address, ip_address, socket_conversions, stream_io, stream_polls, transfer_limits,
};

/// A TCP connection, like [`std::net::TcpStream`], whose calls park the task and not its thread.
///
/// A call waits until the earliest of the socket's timeout, which gives `WouldBlock`, and the
/// socket's or the task's deadline, which give `TimedOut`. The connection is usable afterwards.
pub struct TcpStream {
    pub(crate) inner: Descriptor<Socket>,
    /// False for an adopted descriptor, which may be any kind of stream.
    plain_tcp: bool,
}

impl TcpStream {
    /// Connects to the first of the addresses that accepts.
    pub fn connect<A: ToSocketAddrs>(addr: A) -> io::Result<TcpStream> {
        each_address(addr, |address| TcpStream::connect_one(address, None))
    }

    /// Connects, or fails with `TimedOut` after `timeout`. Zero is refused.
    pub fn connect_timeout(addr: &SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        TcpStream::connect_one(*addr, Some(timeout))
    }

    fn connect_one(address: SocketAddr, timeout: Option<Duration>) -> io::Result<TcpStream> {
        let inner = Descriptor::socket(Domain::for_address(address), Type::STREAM)?;
        // Unlike a deadline, a timeout ends with one more try. So a handshake that was in time
        // succeeds even if this task runs late.
        inner.set_timeout(Interest::Write, timeout)?;
        match inner.connect(&address.into()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(WaitError::TimedOut.into());
            }
            outcome => outcome?,
        }
        inner.set_timeout(Interest::Write, None)?;
        Ok(TcpStream::plain(inner))
    }

    pub(crate) fn plain(inner: Descriptor<Socket>) -> TcpStream {
        TcpStream {
            inner,
            plain_tcp: true,
        }
    }

    fn short_means_drained(&self) -> bool {
        self.plain_tcp
    }

    /// The address of the other end.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.inner
            .with(|socket| socket.peer_addr())
            .and_then(ip_address)
    }

    /// The address of this end.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.inner
            .with(|socket| socket.local_addr())
            .and_then(ip_address)
    }

    /// Ends one direction of the connection, or both. A parked read then sees the end of the stream.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.inner.shutdown_tcp(how)
    }

    /// Ends the connection for every clone. Parked and later calls fail with `NotConnected`.
    ///
    /// The descriptor's number stays reserved until the last clone is dropped, so no call can
    /// reach another socket by mistake. Closing again does nothing.
    pub fn close(&self) -> io::Result<()> {
        self.inner.close_stream()
    }

    /// Another handle to the same descriptor, timeouts, deadlines and mode.
    pub fn try_clone(&self) -> io::Result<TcpStream> {
        Ok(TcpStream {
            inner: self.inner.clone(),
            plain_tcp: self.plain_tcp,
        })
    }

    /// Reads, but leaves the bytes for the next read.
    pub fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.inner.peek(buf)
    }

    transfer_limits!();

    /// Chooses whether small writes go out without waiting to be merged (`TCP_NODELAY`).
    pub fn set_nodelay(&self, nodelay: bool) -> io::Result<()> {
        self.inner
            .with_options(|socket| socket.set_tcp_nodelay(nodelay))
    }

    /// Whether `TCP_NODELAY` is set.
    pub fn nodelay(&self) -> io::Result<bool> {
        self.inner.with_options(socket2::Socket::tcp_nodelay)
    }

    /// Sets how many hops a packet may make (`IP_TTL`).
    pub fn set_ttl(&self, ttl: u32) -> io::Result<()> {
        self.inner.with_options(|socket| socket.set_ttl_v4(ttl))
    }

    /// The value of `IP_TTL`.
    pub fn ttl(&self) -> io::Result<u32> {
        self.inner.with_options(socket2::Socket::ttl_v4)
    }

    stream_polls!();
}

stream_io!(TcpStream, &TcpStream);
socket_conversions!(TcpStream, std::net::TcpStream, Ignored);

impl From<OwnedFd> for TcpStream {
    fn from(fd: OwnedFd) -> TcpStream {
        TcpStream {
            inner: Descriptor::adopt(fd),
            plain_tcp: false,
        }
    }
}
