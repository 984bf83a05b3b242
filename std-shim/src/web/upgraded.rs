//! A connection that has left HTTP for another protocol.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::pin::pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};

use super::errors::{Failure, client_fault};
use super::exchange::{Chunk, Exchange};
use super::response_body::MAX_WRITE;
use crate::sync::{Mutex, MutexGuard, PoisonError};
use crate::{Deadline, cancel};

/// The stream that [`Responder::upgrade`](super::Responder::upgrade) gives its caller.
///
/// It starts with whatever the client sent after its request. As with a `TcpStream`, a shared
/// reference can read and write, so one task can do each at the same time. Writes are not buffered,
/// and once one has failed, so do all later ones.
///
/// A read reports two things after which the stream is still usable:
///
/// | Kind | When |
/// |---|---|
/// | `Interrupted` | Once, when a drain begins. Say goodbye, or carry on as `io::copy` and `read_exact` do |
/// | `TimedOut` | Nothing has been read or written for the [idle timeout](super::Builder::idle_timeout) |
pub struct Upgraded<'a> {
    exchange: &'a Exchange<'a>,
    reader: Mutex<Reader>,
    writer: Mutex<Writer>,
    /// When the idle timeout has passed since the last write, or `None` during one.
    quiet_at: parking_lot::Mutex<Option<Deadline>>,
}

#[derive(Default)]
struct Reader {
    unread: Bytes,
    knows_of_drain: bool,
    failure: Failure,
}

#[derive(Default)]
struct Writer {
    is_finished: bool,
    failure: Failure,
}

impl<'a> Upgraded<'a> {
    pub(super) fn new(exchange: &'a Exchange<'a>) -> Self {
        Self {
            exchange,
            reader: Mutex::default(),
            writer: Mutex::default(),
            quiet_at: Some(Deadline::now()).into(),
        }
    }

    /// Ends the output, so that the client reads the end of the stream. Reading can go on.
    pub fn finish(&self) -> io::Result<()> {
        let mut writer = lock(&self.writer)?;
        writer.failure.check()?;
        if std::mem::replace(&mut writer.is_finished, true) {
            return Ok(());
        }
        self.exchange.stop_watching();
        writer.failure.record(
            self.exchange
                .transmit(|wire| wire.finish(Bytes::new(), None)),
        )
    }

    fn idle_deadline(&self) -> Deadline {
        Deadline::after(self.exchange.service.limits.idle_timeout)
    }
}

fn lock<T>(side: &Mutex<T>) -> io::Result<MutexGuard<'_, T>> {
    // A free lock is taken even by a task that is cancelled, which is then told why it was.
    let guard = side
        .try_lock()
        .map_or_else(|_| side.lock_within(Deadline::NEVER), |guard| Ok(Ok(guard)))?;
    Ok(guard.unwrap_or_else(PoisonError::into_inner))
}

impl Read for &Upgraded<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if buf.is_empty() {
            return Ok(0);
        }
        let Exchange { wire, service, .. } = self.exchange;
        let reader = &mut *lock(&self.reader)?;
        reader.failure.check()?;
        let mut drain = pin!(service.shutdown.when_requested());
        let mut next = |cx: &mut Context| {
            // The drain comes first, or a client that keeps sending would hide it.
            while reader.knows_of_drain || !service.shutdown.requested() {
                if !reader.unread.is_empty() {
                    return Poll::Ready((&mut reader.unread).reader().read(buf));
                }
                reader.unread = Bytes::new();
                match wire.poll_body(cx).map(|read| reader.failure.record(read))? {
                    Poll::Ready(Chunk::Data(data)) => reader.unread = data,
                    Poll::Ready(Chunk::End(_)) => return Poll::Ready(Ok(0)),
                    Poll::Pending => break,
                }
            }
            if reader.knows_of_drain || drain.as_mut().poll(cx).is_pending() {
                return Poll::Pending;
            }
            reader.knows_of_drain = true;
            let cause = "the server is shutting down";
            Poll::Ready(Err(io::Error::new(ErrorKind::Interrupted, cause)))
        };
        let mut deadline = self.idle_deadline();
        loop {
            if let Ok(read) = self.exchange.receive(|| deadline, &mut next) {
                return read;
            }
            cancel::check()?;
            deadline = self.quiet_at.lock().unwrap_or_else(|| self.idle_deadline());
            if deadline.has_passed() {
                let cause = "nothing has been read or written for the idle timeout";
                return Err(client_fault(ErrorKind::TimedOut, cause));
            }
        }
    }
}

impl Write for &Upgraded<'_> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        let mut writer = lock(&self.writer)?;
        writer.failure.check()?;
        if writer.is_finished {
            let cause = "the stream's output has been finished";
            return Err(io::Error::new(ErrorKind::BrokenPipe, cause));
        } else if buf.is_empty() {
            return Ok(0);
        }
        self.exchange.check_client()?;
        let buf = &buf[..buf.len().min(MAX_WRITE)];
        *self.quiet_at.lock() = None;
        let written = self.exchange.transmit(|wire| wire.write(buf));
        *self.quiet_at.lock() = Some(self.idle_deadline());
        writer.failure.record(written).map(|()| buf.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.exchange.wire.flush();
        Ok(())
    }
}

impl fmt::Debug for Upgraded<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upgraded").finish_non_exhaustive()
    }
}
