//! A web server's settings, and the start of each of its connections.

use std::io;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;

use super::budget::Budget;
use super::errors::misuse;
use super::service::{CLIENT, Limits, Service};
use super::transport::Transport;
use super::{Request, Responder, Response, StreamingRequest, http1, http2};
use crate::net::{TcpListener, ToSocketAddrs};
use crate::os::unix::net::UnixListener;
use crate::serve::{self, Cap, Counters, Listener, Peer, Shutdown};

/// The sum over every web listener in the process.
pub(crate) static TOTALS: LazyLock<Counters> = LazyLock::new(Counters::new);

#[derive(Clone, Debug)]
enum Protocol {
    Http1,
    H2c,
    #[cfg(feature = "tls")]
    Tls(super::Tls),
}

/// Settings for a [`Server`]. Unless told otherwise it speaks HTTP/1.1 without TLS.
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until it binds or adopts a listener"]
pub struct Builder {
    accept: serve::Builder,
    protocol: Protocol,
    cap: Option<Cap>,
    max_connections: usize,
    limits: Limits,
}

impl Builder {
    /// A builder whose connections are left out of [`TOTALS`].
    pub(crate) fn uncounted() -> Self {
        let limits = Limits {
            handshake_timeout: Duration::from_secs(10),
            head_timeout: Duration::from_secs(10),
            body_timeout: Duration::from_secs(30),
            write_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(60),
            head_bytes: 64 << 10,
            body_bytes: 8 << 20,
            buffered_bytes: None,
            streams: 100,
        };
        let accept = serve::Server::builder();
        Self {
            accept,
            protocol: Protocol::Http1,
            cap: None,
            max_connections: 512,
            limits,
        }
    }

    /// Speaks HTTP/2 without TLS. There is no upgrade from HTTP/1.1.
    pub fn h2c(mut self) -> Self {
        self.protocol = Protocol::H2c;
        self
    }

    /// Speaks TLS, and inside it HTTP/2 or HTTP/1.1 as the client chooses by ALPN.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: super::Tls) -> Self {
        self.protocol = Protocol::Tls(tls);
        self
    }

    /// Obeys `shutdown` instead of [`Shutdown::global`].
    pub fn shutdown(mut self, shutdown: &Shutdown) -> Self {
        self.accept = self.accept.shutdown(shutdown);
        self
    }

    /// Sets the cap on connections, 512 by default. Past it, h2c waits and the others refuse.
    pub fn max_connections(mut self, limit: usize) -> Self {
        (self.cap, self.max_connections) = (None, limit);
        self
    }

    /// Sets the cap and its policy, in place of [`max_connections`](Self::max_connections).
    pub fn cap(mut self, cap: &Cap) -> Self {
        self.cap = Some(cap.clone());
        self
    }

    /// See [`serve::Builder::backlog`].
    pub fn backlog(mut self, length: u16) -> Self {
        self.accept = self.accept.backlog(length);
        self
    }

    /// See [`serve::Builder::reuse_port`].
    pub fn reuse_port(mut self, reuse: bool) -> Self {
        self.accept = self.accept.reuse_port(reuse);
        self
    }

    /// Calls `report` for each [failure to accept](serve::Builder::on_error), and with each error that
    /// a handler returns, on that handler's task. Without it, handlers' errors go to stderr.
    ///
    /// An error that only passes on a client's leaving, its bad request or a cancellation is left out.
    pub fn on_error(mut self, report: impl Fn(&io::Error) + Send + Sync + 'static) -> Self {
        self.accept = self.accept.on_error(report);
        self
    }

    /// Sets all five of the timeouts below. None of them limits a handler.
    pub fn timeout(self, limit: Duration) -> Self {
        let reads = self
            .handshake_timeout(limit)
            .head_timeout(limit)
            .body_timeout(limit);
        reads.write_timeout(limit).idle_timeout(limit)
    }

    /// Limits the whole TLS handshake. The default is 10 seconds.
    pub fn handshake_timeout(mut self, limit: Duration) -> Self {
        self.limits.handshake_timeout = limit;
        self
    }

    /// Limits the whole of a request's head. The default is 10 seconds.
    ///
    /// For a connection's first request it is counted from the accept or the end of the handshake,
    /// and takes in the HTTP/2 preface.
    pub fn head_timeout(mut self, limit: Duration) -> Self {
        self.limits.head_timeout = limit;
        self
    }

    /// Limits the wait for a request's body, after which it gets `408`. The default is 30 seconds.
    ///
    /// It covers all of a body that is read whole, and each read of one that is streamed.
    pub fn body_timeout(mut self, limit: Duration) -> Self {
        self.limits.body_timeout = limit;
        self
    }

    /// Limits how long a peer may take none of its response. The default is 30 seconds.
    ///
    /// Past it the connection is closed, or, if an HTTP/2 stream lacks window, that stream is reset.
    pub fn write_timeout(mut self, limit: Duration) -> Self {
        self.limits.write_timeout = limit;
        self
    }

    /// Limits the time between requests. The default is 60 seconds.
    ///
    /// It also limits a read of an [`Upgraded`](super::Upgraded) stream while nothing is being written.
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.limits.idle_timeout = limit;
        self
    }

    /// Answers `431` to a longer head. The default is 64 KiB.
    ///
    /// On HTTP/2, one of more than four times that, and than 256 KiB, may close the connection.
    pub fn max_head_bytes(mut self, limit: usize) -> Self {
        self.limits.head_bytes = limit;
        self
    }

    /// Answers `413` to a longer body, if it is read whole. The default is 8 MiB.
    pub fn max_body_bytes(mut self, limit: usize) -> Self {
        self.limits.body_bytes = limit;
        self
    }

    /// Limits the memory of all the bodies that this server has read whole, or is reading.
    ///
    /// A request that would pass it gets `503`, or `413` if it would do so alone. A body counts from
    /// its arrival until its handler has returned and answered. The default is 256 MiB, or 32 times
    /// [`max_body_bytes`](Self::max_body_bytes) if that is more.
    pub fn max_buffered_bytes(mut self, limit: usize) -> Self {
        self.limits.buffered_bytes = Some(limit);
        self
    }

    /// Limits the streams, and so the handlers, of one HTTP/2 connection. The default is 100.
    pub fn max_streams(mut self, limit: u32) -> Self {
        self.limits.streams = limit;
        self
    }

    /// Listens on the first of the addresses that can be bound.
    pub fn bind(self, addr: impl ToSocketAddrs) -> io::Result<Server> {
        self.finish(|accept| accept.bind(addr))
    }

    /// Takes over a listener, such as one inherited from the process that this one replaces.
    pub fn adopt(self, listener: TcpListener) -> io::Result<Server> {
        self.finish(|accept| accept.adopt(listener))
    }

    /// Serves on a Unix socket.
    pub fn adopt_unix(self, listener: UnixListener) -> io::Result<Server<UnixListener>> {
        self.finish(|accept| accept.adopt(listener))
    }

    /// Refuses a setting with which the server would serve nobody.
    fn check(&self) -> io::Result<()> {
        let limits = &self.limits;
        let is_capped_at_zero = self.cap.is_none() && self.max_connections == 0;
        let zeros = [
            ("max_connections", is_capped_at_zero),
            ("max_streams", limits.streams == 0),
            ("max_head_bytes", limits.head_bytes == 0),
            ("timeout and head_timeout", limits.head_timeout.is_zero()),
            ("handshake_timeout", limits.handshake_timeout.is_zero()),
            ("body_timeout", limits.body_timeout.is_zero()),
            ("write_timeout", limits.write_timeout.is_zero()),
        ];
        let zero = zeros.iter().find(|(_, is_zero)| *is_zero);
        zero.map_or(Ok(()), |(name, _)| {
            Err(misuse(format!("{name} must be more than zero")))
        })
    }

    fn finish<L>(
        self,
        listen: impl FnOnce(serve::Builder) -> io::Result<serve::Server<L>>,
    ) -> io::Result<Server<L>> {
        self.check()?;
        let cap = self.cap.unwrap_or_else(|| match self.protocol {
            Protocol::H2c => Cap::wait(self.max_connections),
            _ => Cap::refuse(self.max_connections),
        });
        let accept = match self.protocol {
            Protocol::Http1 => self.accept,
            _ => self.accept.refusal(b""),
        };
        Ok(Server {
            accept: listen(accept.cap(&cap))?,
            protocol: self.protocol,
            limits: self.limits,
        })
    }
}

/// A web server that is bound and ready to [`serve`](Self::serve).
#[derive(Debug)]
pub struct Server<L = TcpListener> {
    accept: serve::Server<L>,
    protocol: Protocol,
    limits: Limits,
}

impl Server {
    /// Starts from the default settings.
    pub fn builder() -> Builder {
        let mut builder = Builder::uncounted();
        builder.accept = builder.accept.totals(&TOTALS);
        builder
    }

    /// The address that the server listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.accept.local_addr()
    }
}

impl<L: Listener> Server<L> {
    /// The listener, for handing a copy of it to a successor process.
    pub fn listener(&self) -> &L {
        self.accept.listener()
    }

    /// This server's counts.
    pub fn counters(&self) -> Counters {
        self.accept.counters()
    }

    /// Answers requests with `handler` until shutdown is requested, and then drains.
    ///
    /// `handler` is called once the [whole body](super::RequestBody::read_whole) has arrived.
    ///
    /// It returns how much work was lost in the drain or unfinished at its end, which is 0 after a
    /// clean one. [`serve::Server::serve`] has the details and the errors.
    pub fn serve<B: Into<Bytes>>(
        self,
        handler: impl Fn(Request) -> Response<B> + Send + Sync + 'static,
    ) -> io::Result<usize> {
        self.run(false, move |request, responder| {
            let (head, mut body) = request.into_parts();
            let request = Request::from_parts(head, body.read_whole()?);
            responder.check_client()?;
            responder.send(handler(request))
        })
    }

    /// As [`serve`](Self::serve), but `handler` is called as soon as a request's head has arrived. It
    /// reads the body as it comes, and answers through the [`Responder`].
    ///
    /// If `handler` returns or panics before any of a response has been sent, the client gets `500`,
    /// or the status that says why its body could not be read. The error that it returns goes to
    /// [`on_error`](Builder::on_error).
    ///
    /// Until its response is complete, `handler` is [cancelled](crate::cancel) if the client resets the
    /// connection or the stream. A client that has only finished sending counts as gone if the
    /// response is `text/event-stream`, or once nothing has moved for the idle timeout.
    pub fn serve_streaming(
        self,
        handler: impl Fn(StreamingRequest<'_>, Responder<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<usize> {
        self.run(true, handler)
    }

    fn run(
        self,
        is_streaming: bool,
        handler: impl Fn(StreamingRequest<'_>, Responder<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<usize> {
        let by_default = self.limits.body_bytes.saturating_mul(32).max(256 << 20);
        let service = Service {
            handler: Box::new(handler),
            is_streaming,
            on_error: self.accept.error_hook(),
            budget: Budget::new(self.limits.buffered_bytes.unwrap_or(by_default)),
            read_buffer: Default::default(),
            codecs: Default::default(),
            limits: self.limits,
            shutdown: self.accept.shutdown().clone(),
        };
        (self.accept).serve_peers(move |peer| self.protocol.serve(peer, &service))
    }
}

impl Protocol {
    fn serve(&self, mut peer: Peer, service: &Service) {
        CLIENT.with(|client| client.borrow_mut().addr = peer.addr());
        peer.write_timeout = service.limits.write_timeout;
        let speak = |transport: &dyn Transport, is_http2: bool| {
            let serve = if is_http2 { http2::serve } else { http1::serve };
            peer.end(serve(transport, service), || _ = transport.finish_output());
        };
        match self {
            #[cfg(feature = "tls")]
            Self::Tls(tls) => match tls.accept(&peer, service) {
                Some(session) => speak(&*session, session.is_http2()),
                None => peer.end(serve::Ending::Idle, || {}),
            },
            _ => speak(&peer, matches!(self, Self::H2c)),
        }
    }
}
