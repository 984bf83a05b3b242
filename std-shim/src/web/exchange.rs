//! One request's way from hyper to the handler, and its response's way back.
//!
//! The handler is never called from inside hyper. hyper reads thread-locals on both sides of a
//! service call, and a task that parked in between could come back on another thread. Instead the
//! future that hyper polls leaves the request in an [`Exchange`] and stays pending. The task then
//! calls the handler, leaves the response there, and polls hyper again.

use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderValue};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;

use super::server::Limits;
use super::{Request, Response};
use crate::cancel;
use crate::future::Sleep;
use crate::serve::Shutdown;

/// What all the connections of a server share.
pub(super) struct Service {
    pub(super) handler: Box<dyn Fn(Request) -> Response + Send + Sync>,
    pub(super) limits: Limits,
    pub(super) shutdown: Shutdown,
}

/// Where a request waits for the handler, and its response for hyper. One task uses both.
#[derive(Default)]
pub(super) struct Exchange {
    request: Mutex<Option<Request>>,
    response: Mutex<Option<Response>>,
    rejected: Mutex<Option<Incoming>>,
}

impl Exchange {
    /// Reads the body and waits for the handler's response. If the body cannot be read, the answer
    /// says why, and the handler is not called.
    pub(super) async fn respond(
        &self,
        request: http::Request<Incoming>,
        limits: &Limits,
    ) -> Response {
        let (head, mut incoming) = request.into_parts();
        let body = match read_body(&mut incoming, limits).await {
            Ok(body) => body,
            Err(status) => {
                *self.rejected.lock() = Some(incoming);
                return plain_response(status);
            }
        };
        *self.request.lock() = Some(Request::from_parts(head, body));
        // No waker is needed: `poll_with` polls again as soon as it has the response.
        poll_fn(|_| {
            self.response
                .lock()
                .take()
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// The rest of a body that was not read to its end.
    pub(super) fn take_rejected(&self) -> Option<Incoming> {
        self.rejected.lock().take()
    }

    /// Polls one of hyper's futures, calling the handler for each request that it brings out.
    pub(super) fn poll_with<F: Future>(
        &self,
        service: &Service,
        mut hyper: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<F::Output> {
        loop {
            let polled = poll_out_of_line(hyper.as_mut(), cx);
            if polled.is_ready() || cancel::requested() {
                return polled;
            }
            let Some(request) = self.request.lock().take() else {
                return polled;
            };
            let response = panic::catch_unwind(AssertUnwindSafe(|| (service.handler)(request)))
                .unwrap_or_else(|_| plain_response(StatusCode::INTERNAL_SERVER_ERROR));
            *self.response.lock() = Some(response);
            sapwood_runtime::reactor::spend_budget();
        }
    }
}

/// Keeps the addresses of a library's thread-locals out of the frames that park.
#[inline(never)]
pub(super) fn poll_out_of_line<F: Future>(
    future: Pin<&mut F>,
    cx: &mut Context<'_>,
) -> Poll<F::Output> {
    future.poll(cx)
}

/// A response that has only its status to tell.
pub(crate) fn plain_response(status: StatusCode) -> Response {
    let mut response = Response::new(format!("{status}\n").into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

async fn read_body(body: &mut Incoming, limits: &Limits) -> Result<Bytes, StatusCode> {
    // Before the first poll, which would invite the body with `100 Continue`.
    if body.size_hint().lower() > limits.body_bytes as u64 {
        return Err(StatusCode::PAYLOAD_TOO_LARGE);
    }
    // Grows with what arrives: a declared length alone must not cost memory.
    let mut received = BytesMut::new();
    let mut timeout = None;
    while !body.is_end_stream() {
        let next = poll_fn(|cx| {
            if let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx) {
                return Poll::Ready(frame.transpose().map_err(|_| StatusCode::BAD_REQUEST));
            }
            let timeout =
                timeout.get_or_insert_with(|| Box::pin(Sleep::until(limits.body_timeout)));
            timeout
                .as_mut()
                .poll(cx)
                .map(|()| Err(StatusCode::REQUEST_TIMEOUT))
        });
        let Some(frame) = next.await? else { break };
        let Ok(data) = frame.into_data() else {
            continue;
        };
        if data.len() > limits.body_bytes - received.len() {
            return Err(StatusCode::PAYLOAD_TOO_LARGE);
        }
        if received.is_empty() && body.is_end_stream() {
            return Ok(data);
        }
        received.extend_from_slice(&data);
    }
    Ok(received.freeze())
}
