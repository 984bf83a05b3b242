//! The sending side of one HTTP/2 stream, once its head has been sent.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, SendStream};
use http::HeaderMap;
use tokio::sync::oneshot::{self, Receiver, Sender, error::TryRecvError};

use super::streams::Streams;
use crate::cancel;
use crate::future::block_on_within;
use crate::reactor::Interest;
use crate::serve::StallTimer;
use crate::web::errors::write_timed_out;
use crate::web::service::out_of_line;

/// The most window that one stream asks for at a time, so that it leaves some for the others.
pub(super) const MAX_RESERVATION: usize = 256 << 10;
/// The most that h2 holds for one stream, however wide its window is.
pub(super) const MAX_QUEUED: usize = 400 << 10;

/// That limit does not count h2's own cost for a frame, which is far more than a small frame's data.
/// So one frame in this many is tracked, and the next of those waits until h2 has written it.
const FRAMES_PER_TRACKED: u32 = 32;

pub(super) struct Output<'a> {
    shared: &'a Streams<'a>,
    stream: SendStream<Bytes>,
    /// How much h2 may be holding of what it was given since the last wait.
    queued: u64,
    frames: u32,
    tracked: Option<Receiver<()>>,
}

/// The data of a frame, which h2 drops when it has written the frame or given up on it.
struct Tracked {
    data: Bytes,
    _unwritten: Sender<()>,
}

impl AsRef<[u8]> for Tracked {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

/// The second result ends when h2 drops the first.
fn track(data: Bytes) -> (Bytes, Receiver<()>) {
    let (_unwritten, written) = oneshot::channel();
    (Bytes::from_owner(Tracked { data, _unwritten }), written)
}

impl<'a> Output<'a> {
    pub(super) fn new(shared: &'a Streams<'a>, stream: SendStream<Bytes>) -> Self {
        Self {
            shared,
            stream,
            queued: 0,
            frames: 0,
            tracked: None,
        }
    }

    /// Gives h2 only what the peer has window for, so that it is this task that waits for more.
    pub(super) fn send(&mut self, mut data: Bytes, is_last: bool) -> io::Result<()> {
        while !data.is_empty() || is_last {
            if let Some(mut written) = self.tracked.take_if(|_| self.frames == FRAMES_PER_TRACKED)
                && written.try_recv() == Err(TryRecvError::Empty)
            {
                self.await_written(written)?;
            }
            let window = out_of_line(|| {
                self.stream
                    .reserve_capacity(data.len().min(MAX_RESERVATION));
                self.stream.capacity()
            });
            if window == 0 && !data.is_empty() {
                self.wait(poll_window)?;
                self.shared.record_window_grant();
                continue;
            }
            let chunk = data.split_to(window.min(data.len()));
            self.queued = (self.queued + chunk.len() as u64).min(MAX_QUEUED as u64);
            let chunk = self.count_frame(chunk);
            let ends = is_last && data.is_empty();
            out_of_line(|| self.stream.send_data(chunk, ends))
                .map_err(|_| self.shared.client_gone())?;
            if ends {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn send_trailers(&mut self, trailers: HeaderMap) -> io::Result<()> {
        out_of_line(|| self.stream.send_trailers(trailers)).map_err(|_| self.shared.client_gone())
    }

    /// Waits until h2 has written all that it has been given, which a reset would have it drop.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        let (marker, written) = track(Bytes::new());
        out_of_line(|| self.stream.send_data(marker, false))
            .map_err(|_| self.shared.client_gone())?;
        self.await_written(written)
    }

    fn await_written(&mut self, mut frame: Receiver<()>) -> io::Result<()> {
        self.wait(|_, cx| Pin::new(&mut frame).poll(cx).map(|_| Some(())))
    }

    pub(super) fn reset(mut self, reason: Reason) {
        out_of_line(move || self.stream.send_reset(reason));
    }

    fn count_frame(&mut self, data: Bytes) -> Bytes {
        if self.frames < FRAMES_PER_TRACKED {
            self.frames += 1;
            return data;
        }
        let (data, written) = track(data);
        (self.frames, self.tracked) = (1, Some(written));
        data
    }

    /// Waits until `poll` says that the stream may send more, and gives up after the write timeout.
    ///
    /// That time does not run while there is another reason for the lack of window:
    ///
    /// - The connection's task has not run, perhaps because its worker is busy.
    /// - The socket is full. The connection's own write timeout covers that.
    /// - The peer is still receiving what was sent before the wait, some of which may not have been
    ///   written yet.
    /// - The other streams are having their turns at the connection's window. h2 serves them in
    ///   rotation, so a stream that is passed over twice is held up by its own window.
    fn wait(
        &mut self,
        mut poll: impl FnMut(&mut SendStream<Bytes>, &mut Context) -> Poll<Option<()>>,
    ) -> io::Result<()> {
        let (service, socket) = (self.shared.service, self.shared.socket);
        let sent_before = socket.written() + std::mem::take(&mut self.queued);
        let last_turn = self.shared.window_grants() + 2 * u64::from(self.shared.tasks());
        let progress =
            || socket.acknowledged().min(sent_before) + self.shared.window_grants().min(last_turn);
        let start_timer = || StallTimer::new(service.limits.write_timeout, progress());

        let id = out_of_line(|| self.stream.stream_id());
        let (mut timer, mut wait) = (start_timer(), self.shared.peer_wait(id, Interest::Write));
        loop {
            let round = self.shared.request_round();
            let granted = poll_fn(|cx| wait.poll(cx, |cx| poll(&mut self.stream, cx)));
            if let Ok(granted) = block_on_within(timer.next_sample(), granted) {
                return granted.flatten().ok_or_else(|| self.shared.client_gone());
            }
            cancel::check()?;
            if socket.is_blocked() || self.shared.round() == round {
                timer = start_timer();
            } else if timer.has_expired(progress()) {
                service.shutdown.record_loss();
                return Err(write_timed_out());
            }
        }
    }
}

/// Ready when the stream has window, or with `None` if it has been reset.
fn poll_window(output: &mut SendStream<Bytes>, cx: &mut Context) -> Poll<Option<()>> {
    while output.capacity() == 0 {
        if !matches!(ready!(output.poll_capacity(cx)), Some(Ok(_))) {
            return Poll::Ready(None);
        }
    }
    Poll::Ready(Some(()))
}
