//! Takes a connection's socket back when its handler drops the stream, to close it gracefully.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sapwood_runtime::cancel;
use sapwood_runtime::future::block_on_within;
use sapwood_runtime::reactor::spend_budget;

use super::counts::InFlight;
use super::linger::{Linger, LingerOptions, POLL_INTERVAL, READ_SIZE};
use super::reaper;
use crate::descriptor::{Descriptor, Usage};
use crate::raw_socket::Socket;

/// Shared by a connection's task and its stream, which the handler may have moved anywhere.
pub(super) struct Closer {
    pub(super) is_tcp: bool,
    state: Mutex<State>,
}

struct State {
    options: LingerOptions,
    /// The close that began when the stream was dropped, for the task to finish.
    linger: Option<Linger>,
    has_stream: bool,
    /// Keeps a drain waiting for a stream that has outlived its handler.
    outliving: Option<InFlight>,
}

/// The stream's hold on the closer. It ends however the stream does, even by conversion.
struct Hold(Arc<Closer>);

impl Hold {
    fn close(self, socket: Socket, usage: Usage) {
        let mut state = self.0.state.lock();
        let options = LingerOptions {
            write_timeout: usage.write_timeout.unwrap_or(state.options.write_timeout),
            is_shared: usage.was_exposed,
            ..state.options
        };
        state.linger = Linger::start(socket, self.0.is_tcp, options);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.has_stream = false;
        if let Some(work) = state.outliving.take()
            && let Some(linger) = state.linger.take()
        {
            reaper::finish(linger, work);
        }
    }
}

impl Closer {
    pub(super) fn wrap(socket: Socket, is_tcp: bool) -> (Descriptor<Socket>, Arc<Self>) {
        let state = Mutex::new(State {
            options: LingerOptions::DEFAULT,
            linger: None,
            has_stream: true,
            outliving: None,
        });
        let closer = Arc::new(Self { is_tcp, state });
        let hold = Hold(Arc::clone(&closer));
        let socket = Descriptor::with_closer(socket, |socket, usage| hold.close(socket, usage));
        (socket, closer)
    }

    pub(super) fn set_options(&self, options: LingerOptions) {
        self.state.lock().options = options;
    }

    /// Parks until the connection has ended, unless the stream has outlived the handler.
    pub(super) fn finish(&self, work: &mut InFlight) {
        let mut state = self.state.lock();
        if state.has_stream {
            state.outliving = Some(work.enter_closing());
            return;
        }
        let Some(mut linger) = state.linger.take() else {
            return;
        };
        drop(state);

        let mut buf = vec![0; READ_SIZE];
        let mut interval = Duration::from_millis(1);
        while cancel::check().is_ok() {
            let closed = poll_fn(|cx| {
                spend_budget();
                linger.poll(cx, &mut buf, work)
            });
            if block_on_within(interval, closed).is_ok() {
                return;
            }
            interval = POLL_INTERVAL.min(2 * interval);
        }
        linger.abort();
    }
}
