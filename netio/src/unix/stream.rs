//! A connection over a Unix socket.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::{self, SocketAddr};
use std::path::Path;

use socket2::{Domain, Type};

use crate::descriptor::Descriptor;
use crate::raw_socket::Socket;
use crate::socket::{stream_io, stream_polls, transfer_limits};
use crate::sys;

/// A local connection, like [`std::os::unix::net::UnixStream`], whose calls park the task.
///
/// Timeouts and deadlines work as for a [`TcpStream`](crate::TcpStream).
pub struct UnixStream {
    pub(crate) inner: Descriptor<Socket>,
}

impl UnixStream {
    /// Connects to the listener at `path`. On Linux it waits for room in a full backlog.
    pub fn connect<P: AsRef<Path>>(path: P) -> io::Result<UnixStream> {
        UnixStream::connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Like [`connect`](Self::connect), for an address that need not be a path.
    pub fn connect_addr(address: &SocketAddr) -> io::Result<UnixStream> {
        let address = sys::unix_address(address)?;
        let inner = Descriptor::socket(Domain::UNIX, Type::STREAM)?;
        inner.write_on_a_timer(|socket| socket.connect(&address))?;
        Ok(UnixStream { inner })
    }

    /// Two unnamed sockets that are connected to each other.
    #[inline(never)]
    pub fn pair() -> io::Result<(UnixStream, UnixStream)> {
        let pair = Socket::pair()?.map(Descriptor::as_it_is);
        Ok(pair.map(|inner| UnixStream { inner }).into())
    }

    /// A short read may have stopped at ancillary data.
    fn short_means_drained(&self) -> bool {
        false
    }

    /// The address of the other end.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        if !self.inner.get_ref().is_kernels() {
            return sys::std_unix_address(&self.inner.open()?.peer_addr()?);
        }
        self.inner.with_std(net::UnixStream::peer_addr)
    }

    /// Ends one direction of the connection, or both.
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.inner.with(|socket| socket.shutdown(how))
    }

    /// Ends the connection for every clone, as [`TcpStream::close`](crate::TcpStream::close) does.
    pub fn close(&self) -> io::Result<()> {
        self.inner.close_stream()
    }

    /// Another handle to the same descriptor, timeouts, deadlines and mode.
    pub fn try_clone(&self) -> io::Result<UnixStream> {
        Ok(UnixStream {
            inner: self.inner.clone(),
        })
    }

    transfer_limits!();
    stream_polls!();
}

stream_io!(UnixStream, &UnixStream);
super::unix_socket!(UnixStream, net::UnixStream, Ignored);

impl From<OwnedFd> for UnixStream {
    fn from(fd: OwnedFd) -> UnixStream {
        UnixStream {
            inner: Descriptor::adopt(fd),
        }
    }
}
