//! A connection of either family, for a protocol that says how it ends.

use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use sapwood_runtime::reactor::{Interest, closed_error};

use super::closer::Closer;
use super::linger::{Ending, LingerOptions};
use crate::descriptor::Descriptor;
use crate::raw_socket::{Hangup, Socket};
use crate::socket;

/// A server's connection. For `web`; not a stable interface.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "never shown to a program")]
pub struct Peer {
    pub(super) socket: Descriptor<Socket>,
    pub(super) closer: Arc<Closer>,
}

impl Peer {
    /// Its address, if it is on TCP.
    pub fn addr(&self) -> Option<SocketAddr> {
        self.socket.get_ref().peer_addr().ok()?.as_socket()
    }

    /// Reads on behalf of a future.
    pub fn poll_read(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        let drained_below = if self.closer.is_tcp { buf.len() } else { 0 };
        (self.socket).poll_read(drained_below, cx, |socket| socket.recv(buf))
    }

    /// Writes on behalf of a future.
    pub fn poll_write(
        &self,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.socket
            .poll_io(Interest::Write, cx, |socket| match bufs {
                [buf] => socket::send(socket, buf),
                _ => socket::send_vectored(socket, bufs),
            })
    }

    /// Ready once the peer has hung up. Until then `cx` is seldom woken, whatever data moves.
    pub fn poll_hangup(&self, cx: &mut Context<'_>) -> Poll<io::Result<Hangup>> {
        let source = self.socket.source();
        loop {
            let seen = source.observe();
            if seen.is_closed() {
                return Poll::Ready(Err(closed_error()));
            } else if let Some(hangup) = source.get_ref().hangup() {
                return Poll::Ready(Ok(hangup));
            }
            ready!(source.poll_more_than_data(cx, seen))?;
        }
    }

    /// Has a pending read and a pending write try again, whatever the reactor has heard.
    pub fn try_again(&self) {
        self.socket.source().wake_all();
    }

    /// Whether bytes are waiting, whatever the reactor has heard.
    pub fn has_input(&self) -> bool {
        self.socket.get_ref().has_input()
    }

    /// How much of the output is known not to have reached it. Makes a system call.
    pub fn unacknowledged(&self) -> u64 {
        let on_tcp = self
            .closer
            .is_tcp
            .then(|| self.socket.get_ref().unacknowledged());
        on_tcp.flatten().unwrap_or(0)
    }

    /// Lets it read the end of the stream.
    pub fn finish_output(&self) -> io::Result<()> {
        self.socket.get_ref().shutdown(Shutdown::Write)
    }

    /// While this is set, any end of the connection is a reset, even if it is the process that ends.
    pub fn set_resets(&self, resets: bool) {
        // This fails only on a connection that has already ended.
        let socket = self.socket.get_ref().kernel();
        let _ = socket.set_linger(resets.then_some(Duration::ZERO));
    }

    /// Says why the connection ends, which it does when the last clone is dropped.
    ///
    /// Of its output, the first `response_bytes` must be delivered. The `trailing_bytes` after those
    /// only announce the end, as a TLS `close_notify` does.
    pub fn end(
        &self,
        ending: Ending,
        write_timeout: Duration,
        response_bytes: u64,
        trailing_bytes: u64,
    ) {
        self.closer.set_options(LingerOptions {
            trailing_bytes,
            ..LingerOptions::after(ending, write_timeout, response_bytes)
        });
    }
}
