//! A bound listener, with the settings that it will be served under.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io};

use socket2::{Domain, SockRef, Socket, Type};

use super::accept::AcceptLoop;
use super::listener::Listener;
use super::shutdown::Registration;
use super::{Cap, Counters, Shutdown};
use crate::{TcpListener, ToSocketAddrs};

const DEFAULT_CAP: usize = 512;
const DEFAULT_BACKLOG: u16 = 4096;
const HTTP_REFUSAL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\n\
    Retry-After: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

type ErrorHook = Arc<dyn Fn(&io::Error) + Send + Sync>;

/// Settings for a [`Server`].
#[derive(Clone)]
#[must_use = "a builder does nothing until it binds or adopts a listener"]
pub struct Builder {
    pub(super) shutdown: Shutdown,
    pub(super) cap: Cap,
    pub(super) refusal: Cow<'static, [u8]>,
    pub(super) backlog: u16,
    pub(super) on_error: Option<ErrorHook>,
    totals: Option<Counters>,
    reuse_port: bool,
}

impl Builder {
    /// Obeys `shutdown` instead of [`Shutdown::global`].
    pub fn shutdown(mut self, shutdown: &Shutdown) -> Self {
        self.shutdown = shutdown.clone();
        self
    }

    /// Sets the cap. There is always one: the default is `Cap::wait(512)`.
    pub fn cap(mut self, cap: &Cap) -> Self {
        self.cap = cap.clone();
        self
    }

    /// Sets what [`Cap::refuse`] sends. The default is an HTTP `503` with `Retry-After: 1`.
    ///
    /// It is written once, without waiting, so keep it to a few kilobytes. It may be empty.
    pub fn refusal(mut self, answer: impl Into<Cow<'static, [u8]>>) -> Self {
        self.refusal = answer.into();
        self
    }

    /// Sets the length of the listen backlog. The default is 4096; the system may allow less.
    pub fn backlog(mut self, length: u16) -> Self {
        self.backlog = length;
        self
    }

    /// Makes [`bind`](Self::bind) set `SO_REUSEPORT`, so that several listeners share the port.
    pub fn reuse_port(mut self, reuse: bool) -> Self {
        self.reuse_port = reuse;
        self
    }

    /// Calls `report`, on the loop, for each of [`Counters::errors`].
    pub fn on_error(mut self, report: impl Fn(&io::Error) + Send + Sync + 'static) -> Self {
        self.on_error = Some(Arc::new(report));
        self
    }

    /// Adds this server's counts to `totals`, as well as to its own [`Server::counters`].
    pub fn totals(mut self, totals: &Counters) -> Self {
        self.totals = Some(totals.clone());
        self
    }

    /// Listens on the first of the addresses that can be bound. An error names the last one tried.
    pub fn bind(self, addr: impl ToSocketAddrs) -> io::Result<Server> {
        let mut failure = io::Error::new(io::ErrorKind::InvalidInput, "no address to listen on");
        for addr in addr.to_socket_addrs()? {
            match self.listen_on(addr) {
                Ok(listener) => return self.adopt(listener),
                Err(error) => {
                    failure =
                        io::Error::new(error.kind(), format!("cannot listen on {addr}: {error}"));
                }
            }
        }
        Err(failure)
    }

    fn listen_on(&self, addr: SocketAddr) -> io::Result<TcpListener> {
        let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(self.reuse_port)?;
        socket.bind(&addr.into())?;
        socket.listen(self.backlog.into())?;
        Ok(std::os::fd::OwnedFd::from(socket).into())
    }

    /// Takes over a TCP or Unix listener, bound here or inherited, and sets its backlog.
    pub fn adopt<L: Listener>(self, listener: L) -> io::Result<Server<L>> {
        SockRef::from(&listener).listen(self.backlog.into())?;
        let port = Port {
            listener,
            _registration: self.shutdown.register_listener(),
        };
        Ok(Server {
            port,
            counters: Counters::feeding(self.totals.clone()),
            settings: self,
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("cap", &self.cap.limit())
            .field("policy", &self.cap.policy)
            .field("backlog", &self.backlog)
            .finish_non_exhaustive()
    }
}

/// An open listener, counted in [`Shutdown::listeners`] until just after it closes.
#[derive(Debug)]
pub(super) struct Port<L> {
    pub(super) listener: L,
    _registration: Registration,
}

/// A listener that is bound and ready to [`serve`](Self::serve). Dropping it frees the port.
#[derive(Debug)]
pub struct Server<L = TcpListener> {
    port: Port<L>,
    settings: Builder,
    counters: Counters,
}

impl Server {
    /// Starts from the default settings.
    pub fn builder() -> Builder {
        Builder {
            shutdown: Shutdown::global().clone(),
            cap: Cap::wait(DEFAULT_CAP),
            refusal: Cow::Borrowed(HTTP_REFUSAL),
            backlog: DEFAULT_BACKLOG,
            on_error: None,
            totals: None,
            reuse_port: false,
        }
    }

    /// The address that the server listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.port.listener.local_addr()
    }
}

impl<L: Listener> Server<L> {
    /// The listener, for handing a copy of it to a successor process.
    pub fn listener(&self) -> &L {
        &self.port.listener
    }

    /// The shutdown that this server obeys.
    pub fn shutdown(&self) -> &Shutdown {
        &self.settings.shutdown
    }

    /// This server's counts.
    pub fn counters(&self) -> Counters {
        self.counters.clone()
    }

    /// Runs `handler` in a new task for each connection, until shutdown is requested.
    ///
    /// Then it takes what is in the backlog, frees the port and drains. It returns what
    /// [`Shutdown::drain_default`] does: 0 if everything finished, in which case `handler` has been
    /// dropped. Otherwise the connections that are left have been cancelled.
    ///
    /// A connection holds its slot until `handler` returns or panics. Give the stream a timeout, or
    /// a silent peer will keep it for ever.
    ///
    /// # Errors
    ///
    /// If `accept` fails 32 times in a row for a reason other than a lack of resources or a lost
    /// connection, the loop frees the port, gives its own connections the grace period to finish,
    /// and returns the last error. If the calling task is cancelled, or its enclosing deadline
    /// passes, the loop frees the port, cancels its connections and returns that error.
    pub fn serve(self, handler: impl Fn(L::Stream) + Send + Sync + 'static) -> io::Result<usize> {
        AcceptLoop::new(self.settings, self.counters, handler).run(self.port)
    }
}
