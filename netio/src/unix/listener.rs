//! A Unix socket that takes connections.

use std::os::unix::net::{self, SocketAddr};
use std::path::Path;
use std::{fmt, io};

use sapwood_runtime::Deadline;
use sapwood_runtime::reactor::Interest;
use socket2::{Domain, Type};

use crate::UnixStream;
use crate::descriptor::Descriptor;
use crate::placeholder::Placeholder;
use crate::raw_socket::Socket;
use crate::socket::{BACKLOG, bound_socket};
use crate::sys;

/// A listening socket, like [`std::os::unix::net::UnixListener`], whose `accept` parks the task.
pub struct UnixListener {
    pub(crate) inner: Descriptor<Socket>,
    placeholder: Placeholder,
}

impl UnixListener {
    /// Listens at `path`, which must not exist. Neither closing nor dropping removes the file.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<UnixListener> {
        UnixListener::bind_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Like [`bind`](Self::bind), for an address that need not be a path.
    #[inline(never)]
    pub fn bind_addr(address: &SocketAddr) -> io::Result<UnixListener> {
        let inner = Descriptor::socket(Domain::UNIX, Type::STREAM)?;
        inner.get_ref().bind(&sys::unix_address(address)?)?;
        inner.get_ref().listen(BACKLOG)?;
        Ok(UnixListener::around(inner))
    }

    /// Waits for a connection, and returns it with the address of its other end.
    pub fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        if !self.inner.get_ref().is_kernels() {
            let (inner, peer) = self.inner.accept_socket()?;
            return Ok((UnixStream { inner }, sys::std_unix_address(&peer)?));
        }
        let (stream, peer) = self
            .inner
            .accept(|socket| sys::as_std(socket, net::UnixListener::accept))?;
        let inner = Descriptor::of_new(stream);
        Ok((UnixStream { inner }, peer))
    }

    /// Accepts for ever, after errors too.
    pub fn incoming(&self) -> UnixIncoming<'_> {
        UnixIncoming(self)
    }

    /// Sets the moment from which `accept` fails with `TimedOut`, also for calls that are parked.
    pub fn set_accept_deadline(&self, deadline: impl Into<Deadline>) {
        self.inner.set_deadline(Interest::Read, deadline.into());
    }

    /// Makes `accept` fail with `WouldBlock` where it would park, or park again.
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.inner.set_nonblocking(nonblocking)
    }

    /// Takes the error that `SO_ERROR` holds.
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.inner.with(|socket| socket.take_error())
    }
}

bound_socket!(UnixListener);
super::unix_socket!(UnixListener, net::UnixListener, Forced);

impl<'a> IntoIterator for &'a UnixListener {
    type Item = io::Result<UnixStream>;
    type IntoIter = UnixIncoming<'a>;

    fn into_iter(self) -> UnixIncoming<'a> {
        self.incoming()
    }
}

/// The endless iterator of [`UnixListener::incoming`].
#[must_use = "it accepts nothing until it is iterated"]
pub struct UnixIncoming<'a>(&'a UnixListener);

impl Iterator for UnixIncoming<'_> {
    type Item = io::Result<UnixStream>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.accept().map(|(stream, _)| stream))
    }
}

impl fmt::Debug for UnixIncoming<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming")
            .field("listener", self.0)
            .finish()
    }
}
