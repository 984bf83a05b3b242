//! What the connections of a server share.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::budget::Budget;
use super::departure::Watcher;
use super::http1::Codec;
use super::pool::Pool;
use super::read_buffer::ReadBuffer;
use super::{Responder, StreamingRequest};
use crate::serve::{ErrorHook, Peer, Shutdown};

/// What a peer is allowed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) handshake_timeout: Duration,
    pub(super) head_timeout: Duration,
    pub(super) body_timeout: Duration,
    pub(super) write_timeout: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) head_bytes: usize,
    pub(super) body_bytes: usize,
    pub(super) buffered_bytes: Option<usize>,
    pub(super) streams: u32,
}

type Handler = dyn Fn(StreamingRequest<'_>, Responder<'_>) -> io::Result<()> + Send + Sync;

pub(super) struct Service {
    pub(super) handler: Box<Handler>,
    /// Whether the handler is the user's own, and not the one that reads whole bodies for theirs.
    pub(super) is_streaming: bool,
    pub(super) on_error: Option<ErrorHook>,
    pub(super) limits: Limits,
    pub(super) budget: Budget,
    pub(super) read_buffer: ReadBuffer,
    pub(super) codecs: Pool<Box<Codec>, 64>,
    pub(super) shutdown: Shutdown,
}

impl Service {
    /// A whole-body handler has none, since it is never cut off in the middle of its work.
    pub(super) fn watcher(&self, peer: &Peer) -> Option<Watcher> {
        let new = || Watcher::new(peer, self.limits.idle_timeout);
        self.is_streaming.then(new)
    }
}

// Every call into hyper, h2 or rustls goes through this, since those libraries use thread-locals.
pub(super) use sapwood_runtime::internal::out_of_line;

/// Polls out of line, and with nobody to wake.
pub(super) fn poll_once<R>(poll: impl FnOnce(&mut Context<'_>) -> Poll<R>) -> Poll<R> {
    out_of_line(|| poll(&mut Context::from_waker(Waker::noop())))
}

/// Who is at the other end of a connection.
#[derive(Clone, Default)]
pub(super) struct Client {
    pub(super) addr: Option<SocketAddr>,
    #[cfg(feature = "tls")]
    pub(super) certificates: Option<std::sync::Arc<[rustls::pki_types::CertificateDer<'static>]>>,
}

crate::task_local! {
    pub(super) static CLIENT: RefCell<Client> = RefCell::default();
}

/// The address of the client, when called by a handler on its own task. A Unix socket has none.
pub fn peer_addr() -> Option<SocketAddr> {
    CLIENT.with(|client| client.borrow().addr)
}
