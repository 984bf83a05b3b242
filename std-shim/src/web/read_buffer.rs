//! What has been read from a connection and not yet used.
//!
//! hyper's buffer never shrinks, so it is kept small and fed from this one. This is small too, and
//! while input comes faster it borrows a large one, which it does not keep through a wait.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::pool::Pool;
use super::transport::Transport;

/// Enough for most requests.
const SMALL: usize = 1 << 10;
const LARGE: usize = 128 << 10;

/// A clone of an empty one shares its large buffers. Freed instead, their pages would become part of
/// idle connections.
#[derive(Clone, Default)]
pub(super) struct ReadBuffer {
    spares: Arc<Pool<Box<[u8]>, 8>>,
    small: Box<[u8]>,
    large: Option<Box<[u8]>>,
    unread: Range<usize>,
    last_read: usize,
}

impl ReadBuffer {
    fn bytes(&self) -> &[u8] {
        self.large.as_ref().unwrap_or(&self.small)
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.bytes()[self.unread.clone()]
    }

    /// Uses up at most `length` bytes.
    pub(super) fn take(&mut self, length: usize) -> &[u8] {
        let start = self.unread.start;
        self.unread.start += length.min(self.unread.len());
        &self.bytes()[start..self.unread.start]
    }

    /// Reads if nothing is unread. If nothing is unread afterwards either, the input has ended.
    pub(super) fn poll_fill(
        &mut self,
        transport: &dyn Transport,
        cx: &mut Context,
    ) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            return Poll::Ready(Ok(()));
        } else if self.small.is_empty() {
            self.small = vec![0; SMALL].into();
        } else if self.last_read >= SMALL && self.large.is_none() {
            self.large = self.spares.take().or_else(|| Some(vec![0; LARGE].into()));
        }
        let read = transport.poll_read(cx, self.large.as_mut().unwrap_or(&mut self.small));
        match read {
            Poll::Ready(Ok(length)) => (self.unread, self.last_read) = (0..length, length),
            _ => self.release(),
        }
        read.map_ok(drop)
    }

    /// Gives back the large buffer, unless it is in use.
    pub(super) fn release(&mut self) {
        if let Some(large) = self.large.take_if(|_| self.unread.is_empty()) {
            self.unread = 0..0;
            self.spares.give(large);
        }
    }
}
