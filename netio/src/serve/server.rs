//! A bound listener, with the settings that it will be served under.

use std::borrow::Cow;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use sapwood_runtime::thread;

use super::accept::{AcceptLoop, OpenListener, Settings};
use super::cap::Policy;
use super::listener::{Listener, Stream};
use super::{Cap, Counters, Peer, Shutdown};
use crate::mode::Control;
use crate::{TcpListener, ToSocketAddrs};

const DEFAULT_CAP: usize = 512;
const DEFAULT_BACKLOG: u16 = 4096;
const HTTP_REFUSAL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\n\
    Retry-After: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

/// Settings for a [`Server`].
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it binds or adopts a listener"]
pub struct Builder {
    settings: Settings,
    totals: Option<Counters>,
    reuse_port: bool,
}

impl Builder {
    /// Obeys `shutdown` instead of [`Shutdown::global`].
    pub fn shutdown(mut self, shutdown: &Shutdown) -> Self {
        self.settings.shutdown = shutdown.clone();
        self
    }

    /// Sets the cap. There is always one: the default is `Cap::wait(512)`.
    pub fn cap(mut self, cap: &Cap) -> Self {
        self.settings.cap = cap.clone();
        self
    }

    /// Sets what [`Cap::refuse`] sends. The default is an HTTP `503` with `Retry-After: 1`.
    ///
    /// It is written once, without waiting, so keep it to a few kilobytes. It may be empty.
    pub fn refusal(mut self, answer: impl Into<Cow<'static, [u8]>>) -> Self {
        self.settings.refusal = answer.into();
        self
    }

    /// Sets the length of the listen backlog. The default is 4096; the system may allow less.
    pub fn backlog(mut self, length: u16) -> Self {
        self.settings.backlog = length;
        self
    }

    /// Makes [`bind`](Self::bind) set `SO_REUSEPORT`, so that several listeners share the port.
    pub fn reuse_port(mut self, reuse: bool) -> Self {
        self.reuse_port = reuse;
        self
    }

    /// Calls `report`, on the loop, for each of [`Counters::errors`].
    pub fn on_error(mut self, report: impl Fn(&io::Error) + Send + Sync + 'static) -> Self {
        self.settings.on_error = Some(Arc::new(report));
        self
    }

    /// Calls `make`, on the loop, for the options of each connection's task, such as its name or
    /// the size of its stack. A task that cannot be spawned counts among [`Counters::errors`].
    pub fn task_builder(
        mut self,
        make: impl Fn() -> thread::Builder + Send + Sync + 'static,
    ) -> Self {
        self.settings.task_builder = Arc::new(make);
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
            match TcpListener::bind_one(addr, self.settings.backlog.into(), self.reuse_port) {
                Ok(listener) => return self.adopt(listener),
                Err(error) => {
                    failure =
                        io::Error::new(error.kind(), format!("cannot listen on {addr}: {error}"));
                }
            }
        }
        Err(failure)
    }

    /// Takes over a TCP or Unix listener, bound here or inherited, and sets its backlog. It sets
    /// `O_NONBLOCK`, which duplicates of the descriptor share.
    pub fn adopt<L: Listener>(self, listener: L) -> io::Result<Server<L>> {
        // `Cap::refuse(0)` at least answers, as a server that is down for maintenance may want to.
        if self.settings.cap.limit() == 0 && self.settings.cap.policy == Policy::Wait {
            let why = "a server with Cap::wait(0) would serve nobody";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        listener
            .descriptor()
            .get_ref()
            .listen(self.settings.backlog.into())
            .map_err(|error| {
                io::Error::new(
                    error.kind(),
                    format!("cannot listen on the adopted descriptor: {error}"),
                )
            })?;
        listener.descriptor().hand_over(Control::Forced);
        Ok(Server {
            listener: OpenListener::new(listener, &self.settings.shutdown),
            counters: Counters::adding_to(self.totals),
            settings: self.settings,
        })
    }
}

/// A listener that is bound and ready to [`serve`](Self::serve). Dropping it frees the port.
#[derive(Debug)]
pub struct Server<L = TcpListener> {
    listener: OpenListener<L>,
    settings: Settings,
    counters: Counters,
}

impl Server {
    /// Starts from the default settings.
    pub fn builder() -> Builder {
        Builder {
            settings: Settings {
                shutdown: Shutdown::global().clone(),
                cap: Cap::wait(DEFAULT_CAP),
                refusal: Cow::Borrowed(HTTP_REFUSAL),
                backlog: DEFAULT_BACKLOG,
                on_error: None,
                task_builder: Arc::new(thread::Builder::new),
            },
            totals: None,
            reuse_port: false,
        }
    }

    /// The address that the server listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.socket.local_addr()
    }
}

impl<L: Listener> Server<L> {
    /// The listener, for handing a copy of it to a successor process.
    pub fn listener(&self) -> &L {
        &self.listener.socket
    }

    /// The shutdown that this server obeys.
    pub fn shutdown(&self) -> &Shutdown {
        &self.settings.shutdown
    }

    /// What [`Builder::on_error`] was given. For `web`; not a stable interface.
    #[doc(hidden)]
    pub fn error_hook(&self) -> Option<super::ErrorHook> {
        self.settings.on_error.clone()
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
    /// A connection holds its slot until `handler` returns or panics, and the peer has received
    /// what was written. Give the stream a timeout, or a silent peer will keep it for ever.
    ///
    /// Dropping a stream that has been written to ends the connection gracefully, so that unread
    /// input cannot reset it. That gives up when the peer has taken nothing for the stream's write
    /// timeout, or for 30 seconds if it has none. A drain waits for that, also where the stream has
    /// outlived `handler`. To take a connection out of the server, convert the stream to an `OwnedFd`
    /// or to std's type.
    ///
    /// # Errors
    ///
    /// If `accept` fails 32 times in a row for a reason other than a lack of resources or a lost
    /// connection, the loop frees the port, gives its own connections the grace period to finish,
    /// and returns the last error. If the calling task is cancelled, or its enclosing deadline
    /// passes, the loop frees the port, cancels its connections and returns that error.
    pub fn serve(self, handler: impl Fn(L::Stream) + Send + Sync + 'static) -> io::Result<usize> {
        self.serve_peers(move |peer| handler(L::Stream::accepted(peer.socket)))
    }

    /// [`serve`](Self::serve), where the handler can say how its connection is to be closed. For
    /// `web`; not a stable interface.
    #[doc(hidden)]
    pub fn serve_peers(self, handler: impl Fn(Peer) + Send + Sync + 'static) -> io::Result<usize> {
        AcceptLoop::new(self.settings, self.counters, handler).run(self.listener)
    }
}
