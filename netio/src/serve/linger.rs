//! The lingering close, which is how every connection that has been written to ends.
//!
//! A socket that is closed with unread input, or that receives input afterwards, resets the
//! connection, and the kernel throws away whatever it has not yet delivered. So a connection ends in
//! the stages of RFC 9112, section 9.6, with its input read and discarded throughout:
//!
//! 1. Shut down writing, so that the peer sees the end of the stream after the last byte.
//! 2. Wait until the peer has acknowledged everything. Give up if it stops taking data.
//! 3. If the peer is sending, wait until it closes or falls silent. It may still be reading from its
//!    own buffer, or finishing an upload, and most clients give up when a write fails.
//!
//! A socket whose descriptor the handler has seen may live on in a duplicate, and nothing tells us
//! whether it does. Such a socket is neither shut down nor read, and has only stage 2.
//!
//! [`Linger`] is those stages for one socket. A connection's task drives it, or else the reaper does.

use std::net::Shutdown;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use sapwood_runtime::reactor::Interest;

use super::counts::InFlight;
use super::stall::StallTimer;
use crate::descriptor::Descriptor;
use crate::raw_socket::Socket;

/// The size of the buffer that [`Linger::poll`] should be given.
pub(super) const READ_SIZE: usize = 16 << 10;
/// The longest that [`Linger::poll`] should go uncalled. No event reports an acknowledgement.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// After this long without input, a peer is taken to have finished sending.
const QUIET_PERIOD: Duration = Duration::from_millis(800);
/// A peer with this much still to read is given stage 3, whether or not it has sent anything.
const LARGE_OUTPUT: u64 = 64 << 10;
/// Keeps a peer that sends quickly from holding the thread.
const READS_PER_POLL: usize = 16;

/// A peer that keeps sending after the end may be reading what is in its own buffer. It is given
/// time to do that at this many bytes a second, up to [`MAX_READING_TIME`].
const SLOWEST_READER: u64 = 16 << 10;
const MAX_READING_TIME: Duration = Duration::from_secs(30);

/// Why a protocol ends a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The peer closed, or it or the server asked to close after a response.
    Finished,
    /// A request was answered without being read to its end, and the peer may send the rest.
    Rejected,
    /// No request came in time, or the server is draining.
    Idle,
    /// The peer may be reading the last responses, and sends frames as it does.
    Reading,
}

#[derive(Clone, Copy)]
pub(super) struct LingerOptions {
    /// How long the peer may take no data in stage 2.
    pub(super) write_timeout: Duration,
    /// How many of the last bytes written only announce the end. Stage 2 does not wait for them,
    /// since an idle peer may have vanished long ago.
    pub(super) trailing_bytes: u64,
    /// Enter stage 3 even if the peer has sent nothing yet.
    pub(super) expect_input: bool,
    /// The longest that stage 3 may take.
    pub(super) max_input_time: Duration,
    /// Added to that for each MiB of input, which tells an upload from a trickle.
    pub(super) extra_time_per_mib: Duration,
    /// The most input to discard.
    pub(super) max_input_bytes: u64,
    /// Skip stage 1, because the socket is set to reset the connection when it is closed.
    pub(super) resets: bool,
    /// A response has been given up on at its write timeout, so there is no use in waiting again.
    pub(super) has_stalled: bool,
    /// There may be a duplicate.
    pub(super) is_shared: bool,
}

impl LingerOptions {
    pub(super) const DEFAULT: Self = Self {
        write_timeout: Duration::from_secs(30),
        trailing_bytes: 0,
        expect_input: false,
        max_input_time: Duration::from_secs(10),
        extra_time_per_mib: Duration::ZERO,
        max_input_bytes: u64::MAX,
        resets: false,
        has_stalled: false,
        is_shared: false,
    };

    /// For a peer that has been turned away at the cap.
    pub(super) const REFUSAL: Self = Self {
        write_timeout: Duration::from_secs(2),
        expect_input: true,
        max_input_time: Duration::from_secs(2),
        extra_time_per_mib: Duration::from_secs(3),
        // The largest request that `web` takes by default.
        max_input_bytes: (8 << 20) + (64 << 10),
        ..Self::DEFAULT
    };

    pub(super) fn after(ending: Ending, write_timeout: Duration, response_bytes: u64) -> Self {
        let reading_time = QUIET_PERIOD + Duration::from_secs(response_bytes / SLOWEST_READER);
        let sending_time = match ending {
            Ending::Idle | Ending::Reading => Duration::ZERO,
            _ => Self::DEFAULT.max_input_time.min(write_timeout),
        };
        Self {
            write_timeout,
            expect_input: matches!(ending, Ending::Rejected | Ending::Reading),
            max_input_time: reading_time.min(MAX_READING_TIME).max(sending_time),
            ..Self::DEFAULT
        }
    }
}

pub(super) struct Linger {
    socket: Descriptor<Socket>,
    /// What is written to a Unix socket is in the peer's buffer at once.
    is_tcp: bool,
    options: LingerOptions,
    stage: Stage,
    discarded: u64,
    last_input: Instant,
    input_ended: bool,
}

enum Stage {
    Delivering(StallTimer),
    Delivered { at: Instant, silence: StallTimer },
}

impl Linger {
    /// Begins stage 1, or closes the socket at once if that is safe. Never waits.
    pub(super) fn start(socket: Socket, is_tcp: bool, mut options: LingerOptions) -> Option<Self> {
        let sends_fin = !options.resets && !options.is_shared;
        let queued = if is_tcp {
            socket.unacknowledged()
        } else {
            Some(0)
        };
        // Where the system does not say what has been delivered, the peer's own close does.
        options.expect_input = !options.is_shared
            && (options.expect_input
                || queued.is_none_or(|queued| queued > LARGE_OUTPUT)
                || socket.has_input());
        let queued = queued.unwrap_or(0);
        if !options.has_stalled && !options.expect_input && queued <= options.trailing_bytes {
            return None;
        }
        if sends_fin {
            // Linux counts an unacknowledged FIN as one byte.
            options.trailing_bytes += 1;
            // If the peer has gone, the first poll finds out.
            let _ = socket.shutdown(Shutdown::Write);
        }
        Some(Self {
            socket: Descriptor::as_it_is(socket),
            is_tcp,
            options,
            stage: Stage::Delivering(StallTimer::new(options.write_timeout, queued)),
            discarded: 0,
            last_input: Instant::now(),
            input_ended: false,
        })
    }

    /// Ready when the socket should be closed. Tells the drain, through `work`, how the output fared.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        buf: &mut [u8],
        work: &mut InFlight,
    ) -> Poll<()> {
        if self.options.has_stalled {
            work.record_loss();
            return Poll::Ready(());
        } else if !self.options.is_shared && !self.discard_input(cx, buf) {
            return Poll::Ready(());
        }
        if let Stage::Delivering(timer) = &mut self.stage {
            let socket = self.socket.get_ref();
            let on_tcp = self.is_tcp.then(|| socket.unacknowledged());
            let queued = on_tcp.flatten().unwrap_or(0);
            if queued <= self.options.trailing_bytes {
                self.stage = Stage::Delivered {
                    at: Instant::now(),
                    silence: StallTimer::new(QUIET_PERIOD, self.discarded),
                };
                work.mark_delivered();
            } else if (self.input_ended || self.options.is_shared) && socket.peer_addr().is_err() {
                // A reset, which no read has reported. The handler may have brought it about, by
                // shutting down the bare descriptor.
                if self.options.is_shared {
                    work.record_loss();
                }
                return Poll::Ready(());
            } else if timer.has_expired(queued) {
                work.record_loss();
                return Poll::Ready(());
            }
        }
        if self.peer_is_done() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Whether the peer has everything, and has sent nothing for `time`.
    pub(super) fn is_quiet_for(&self, time: Duration) -> bool {
        matches!(self.stage, Stage::Delivered { .. })
            && self.last_input.elapsed() >= time
            && !self.socket.get_ref().has_input()
    }

    /// Closes ahead of time. Reading what has arrived makes a reset less likely.
    pub(super) fn abort(self) {
        let mut buf = vec![0; READ_SIZE];
        for _ in 0..READS_PER_POLL {
            if self.options.is_shared || !matches!(self.socket.get_ref().recv(&mut buf), Ok(1..)) {
                break;
            }
        }
    }

    /// Whether stage 3 is over.
    fn peer_is_done(&mut self) -> bool {
        let Stage::Delivered { at, silence } = &mut self.stage else {
            return false;
        };
        let earned = self.options.extra_time_per_mib
            * u32::try_from(self.discarded >> 20).unwrap_or(u32::MAX);
        self.input_ended
            || !self.options.expect_input
            || at.elapsed() >= self.options.max_input_time + earned
            || silence.has_expired(self.discarded) && !self.socket.get_ref().has_input()
    }

    /// Returns false if the connection has failed, or the peer has sent more than it may.
    fn discard_input(&mut self, cx: &mut Context<'_>, buf: &mut [u8]) -> bool {
        for _ in 0..READS_PER_POLL {
            if self.input_ended {
                return true;
            }
            match self
                .socket
                .poll_io(Interest::Read, cx, |socket| socket.recv(buf))
            {
                Poll::Pending => return true,
                Poll::Ready(Ok(0)) => self.input_ended = true,
                Poll::Ready(Ok(length)) => {
                    self.discarded += length as u64;
                    if self.discarded > self.options.max_input_bytes {
                        return false;
                    }
                    self.options.expect_input = true;
                    self.last_input = Instant::now();
                }
                Poll::Ready(Err(_)) => return false,
            }
        }
        cx.waker().wake_by_ref();
        true
    }
}
