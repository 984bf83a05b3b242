//! A server's TLS settings, and one connection's session.

use std::cell::Cell;
use std::fmt;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::sign::SingleCertAndKey;
use rustls::{ServerConfig, ServerConnection};

use super::identity;
use super::service::{CLIENT, Service};
use super::transport::{Transport, await_peer};
use crate::Deadline;
use crate::serve::Peer;

/// The settings with which a server [speaks TLS](super::Builder::tls).
///
/// For SNI, client certificates or a certificate that is replaced while the server runs, convert a
/// [`rustls::ServerConfig`]. If that lists no protocols for ALPN, HTTP/2 and HTTP/1 are offered. Early
/// data is turned off, since a request in it can be replayed.
///
/// # Reloading
///
/// ```rust
/// use sapwood::web::rustls::server::{ClientHello, ResolvesServerCert};
/// use sapwood::web::{Tls, rustls::sign::CertifiedKey};
/// use std::sync::{Arc, RwLock};
///
/// /// Store another `Tls::from_pem_files` in it to reload.
/// #[derive(Debug)]
/// struct Current(RwLock<Tls>);
///
/// impl ResolvesServerCert for Current {
///     fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
///         self.0.read().ok()?.config().cert_resolver.resolve(hello)
///     }
/// }
///
/// fn reloadable(first: Tls) -> (Tls, Arc<Current>) {
///     let mut config = first.config().clone();
///     let current = Arc::new(Current(first.into()));
///     config.cert_resolver = current.clone();
///     (config.into(), current)
/// }
/// ```
#[derive(Clone)]
pub struct Tls(Arc<ServerConfig>);

impl From<ServerConfig> for Tls {
    fn from(mut config: ServerConfig) -> Self {
        if config.alpn_protocols.is_empty() {
            config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        }
        config.max_early_data_size = 0;
        Self(Arc::new(config))
    }
}

impl From<Arc<ServerConfig>> for Tls {
    fn from(config: Arc<ServerConfig>) -> Self {
        Arc::unwrap_or_clone(config).into()
    }
}

impl Tls {
    /// Reads a certificate chain, the server's own first, and its unencrypted private key.
    ///
    /// The certificate must be X.509 version 3, and the key RSA of 2048 to 4096 bits, ECDSA on P-256
    /// or P-384, or Ed25519. The two paths may name the same file. An error says which file is
    /// wrong, and how, and never quotes from either.
    pub fn from_pem_files(
        certificate: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> io::Result<Self> {
        #[allow(deprecated, reason = "ring is light to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let identity = identity::read(certificate.as_ref(), key.as_ref(), &provider)?;
        let resolver = Arc::new(SingleCertAndKey::from(identity));
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?;
        Ok(config
            .with_no_client_auth()
            .with_cert_resolver(resolver)
            .into())
    }

    /// The settings as rustls has them. Their `cert_resolver` can be a part of another.
    pub fn config(&self) -> &ServerConfig {
        &self.0
    }

    /// Runs the handshake. Not inlined, so that an idle connection's stack has no room for it.
    #[inline(never)]
    pub(super) fn accept<'a>(&self, peer: &'a Peer, service: &Service) -> Option<Box<Session<'a>>> {
        let mut tls = ServerConnection::new(Arc::clone(&self.0)).ok()?;
        let deadline = Deadline::after(service.limits.handshake_timeout);
        let has_begun = Cell::new(false);
        let handshake = |cx: &mut Context| loop {
            if ready!(poll_send(&mut tls, peer, cx)).is_ok() && !tls.is_handshaking() {
                return Poll::Ready(Some(()));
            } else if !matches!(ready!(poll_receive(&mut tls, peer, cx)), Ok(1..)) {
                // The alert that tells the client why.
                return poll_send(&mut tls, peer, cx).map(|_| None);
            }
            has_begun.set(true);
        };
        await_peer(deadline, &service.shutdown, || has_begun.get(), handshake)?;
        let certificates = tls.peer_certificates().map(Arc::from);
        CLIENT.with(|client| client.borrow_mut().certificates = certificates);
        Some(Box::new(Session {
            tls: Mutex::new(tls),
            peer,
            is_in_record: AtomicBool::new(false),
        }))
    }
}

/// The chain that the client has proved to be its own, its own certificate first, when called by a
/// handler on its own task. A client sends one only if the server's [`Tls`] asks for it.
pub fn peer_certificates() -> Option<Arc<[CertificateDer<'static>]>> {
    CLIENT.with(|client| client.borrow().certificates.clone())
}

/// A connection after its handshake. Only its writer writes, so a reply that a read has made rustls
/// queue, as to a key update, goes with the next write.
pub(super) struct Session<'a> {
    tls: Mutex<ServerConnection>,
    peer: &'a Peer,
    /// rustls has been given bytes since it last gave any.
    is_in_record: AtomicBool,
}

impl Session<'_> {
    pub(super) fn is_http2(&self) -> bool {
        self.tls.lock().alpn_protocol() == Some(b"h2")
    }
}

impl Transport for Session<'_> {
    fn peer(&self) -> &Peer {
        self.peer
    }

    fn poll_read(&self, cx: &mut Context, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        let tls = &mut *self.tls.lock();
        loop {
            if let read @ Poll::Ready(_) = as_poll(tls.reader().read(buf)) {
                self.is_in_record.store(false, Relaxed);
                return read;
            }
            ready!(poll_receive(tls, self.peer, cx))?;
            self.is_in_record.store(true, Relaxed);
        }
    }

    fn has_input(&self) -> bool {
        self.is_in_record.load(Relaxed) || self.peer.has_input()
    }

    fn poll_write(&self, cx: &mut Context, bufs: &[IoSlice]) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(cx))?;
        Poll::Ready(self.tls.lock().writer().write_vectored(bufs))
    }

    fn poll_flush(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        poll_send(&mut self.tls.lock(), self.peer, cx)
    }

    fn finish_output(&self) -> io::Result<()> {
        self.tls.lock().send_close_notify();
        self.peer.wait_for_write(|cx| self.poll_flush(cx))?;
        self.peer.finish_output()
    }
}

fn poll_send(tls: &mut ServerConnection, peer: &Peer, cx: &mut Context) -> Poll<io::Result<()>> {
    while tls.wants_write() {
        ready!(as_poll(tls.write_tls(&mut Polled(peer, cx))))?;
    }
    Poll::Ready(Ok(()))
}

fn poll_receive(
    tls: &mut ServerConnection,
    peer: &Peer,
    cx: &mut Context,
) -> Poll<io::Result<usize>> {
    let length = ready!(as_poll(tls.read_tls(&mut Polled(peer, cx))))?;
    let invalid = |error| io::Error::new(ErrorKind::InvalidData, error);
    Poll::Ready(tls.process_new_packets().map(|_| length).map_err(invalid))
}

/// The socket as rustls wants it, with `WouldBlock` in place of `Pending`.
struct Polled<'a, 'cx>(&'a Peer, &'a mut Context<'cx>);

fn as_poll(result: io::Result<usize>) -> Poll<io::Result<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}

fn as_result(poll: Poll<io::Result<usize>>) -> io::Result<usize> {
    match poll {
        Poll::Ready(result) => result,
        Poll::Pending => Err(ErrorKind::WouldBlock.into()),
    }
}

impl Read for Polled<'_, '_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        as_result(self.0.poll_read(self.1, buf))
    }
}

impl Write for Polled<'_, '_> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(buf)])
    }

    fn write_vectored(&mut self, bufs: &[IoSlice]) -> io::Result<usize> {
        as_result(self.0.poll_write(self.1, bufs))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}
