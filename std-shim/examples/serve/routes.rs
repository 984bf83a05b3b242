//! What the server answers.

use std::io::{self, BufRead, Write};
use std::time::{Duration, Instant};

use sapwood::serve::Shutdown;
use sapwood::thread;
use sapwood::web::http::header::CONTENT_TYPE;
use sapwood::web::http::{HeaderValue, Request, StatusCode, Uri};
use sapwood::web::{Bytes, RequestBody, Responder, Response, StreamingRequest};

use crate::websocket;

const ROUTES: &str =
    "try /ping, /sleep?ms=100, /echo, /events?n=3&ms=100, /bytes?n=1000, /count or /ws\n";
const MAX_EVENTS: u64 = 1_000_000_000;
const MAX_EVENT_GAP_MS: u64 = 3_600_000;
const MAX_BYTES: u64 = 1 << 40;

pub fn route(request: StreamingRequest, responder: Responder) -> io::Result<()> {
    let (head, mut body) = request.into_parts();
    let method = head.method.as_str();
    match (method, head.uri.path()) {
        ("POST", "/echo") => return responder.send(Response::new(body.read_whole()?)),
        ("POST", "/count") => return count(body, responder),
        // The rest have no use for a body, and dropping it has the server discard it.
        _ => drop(body),
    }
    let response = match (method, head.uri.path()) {
        ("GET" | "HEAD", "/ping") => text(StatusCode::OK, "pong"),
        ("GET" | "HEAD", "/sleep") => sleep(&head.uri),
        ("GET" | "HEAD", "/events") => return events(&head.uri, responder),
        ("GET" | "HEAD", "/bytes") => return bytes(&head.uri, responder),
        ("GET", "/ws") => return websocket::accept(Request::from_parts(head, ()), responder),
        (_, "/ping" | "/sleep" | "/events" | "/bytes") => only("GET, HEAD"),
        (_, "/ws") => only("GET"),
        (_, "/echo" | "/count") => only("POST"),
        _ => text(StatusCode::NOT_FOUND, ROUTES),
    };
    // The head points into the connection's buffer, which can be used again once it is gone.
    drop(head);
    responder.send(response)
}

fn sleep(uri: &Uri) -> Response {
    let Some(ms) = number(uri, "ms", u64::MAX) else {
        let advice = "give whole milliseconds, as in /sleep?ms=100\n";
        return text(StatusCode::BAD_REQUEST, advice);
    };
    // Unlike `sleep`, this ends when a drain that has run out cancels the task.
    match thread::try_sleep(Duration::from_millis(ms)) {
        Ok(()) => text(StatusCode::OK, format!("slept {ms} ms")),
        Err(_) => text(StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
    }
}

/// Sends server-sent events. In a drain it warns the client in a comment, and goes on while it may.
fn events(uri: &Uri, responder: Responder) -> io::Result<()> {
    let (count, gap) = (
        number(uri, "n", MAX_EVENTS),
        number(uri, "ms", MAX_EVENT_GAP_MS),
    );
    let (Some(count), Some(gap)) = (count, gap.map(Duration::from_millis)) else {
        let advice = format!(
            "give whole numbers, n up to {MAX_EVENTS} and ms up to {MAX_EVENT_GAP_MS}, \
             as in /events?n=3&ms=100\n"
        );
        return responder.send(text(StatusCode::BAD_REQUEST, advice));
    };
    let head = Response::builder()
        .header("content-type", "text/event-stream")
        .header("cache-control", "no-cache");
    responder.stream(head.body(()).map_err(io::Error::other)?, |body| {
        let (mut due, mut warned) = (Instant::now(), false);
        for event in 1..=count {
            if !warned && Shutdown::global().wait_within(due).is_ok() {
                body.write_all(b": the server is shutting down\n")?;
                body.flush()?;
                warned = true;
            }
            thread::try_sleep(due.saturating_duration_since(Instant::now()))?;
            body.write_all(format!("data: {event}\n\n").as_bytes())?;
            body.flush()?;
            due = Instant::now() + gap;
        }
        Ok(())
    })
}

fn bytes(uri: &Uri, responder: Responder) -> io::Result<()> {
    static BLOCK: [u8; 1 << 20] = [b'x'; _];
    let Some(mut left) = number(uri, "n", MAX_BYTES) else {
        let advice = format!("give a whole number up to {MAX_BYTES}, as in /bytes?n=1000\n");
        return responder.send(text(StatusCode::BAD_REQUEST, advice));
    };
    let head = Response::builder()
        .header("content-type", "application/octet-stream")
        .header("content-length", left);
    responder.stream(head.body(()).map_err(io::Error::other)?, |body| {
        while left > 0 {
            left -= body.write(&BLOCK[..left.min(BLOCK.len() as u64) as usize])? as u64;
        }
        Ok(())
    })
}

fn count(mut body: RequestBody, responder: Responder) -> io::Result<()> {
    let mut total = 0;
    while let length @ 1.. = body.fill_buf()?.len() {
        body.consume(length);
        total += length as u64;
    }
    responder.send(text(StatusCode::OK, total.to_string()))
}

/// The query's value for `name`, if that is a whole number up to `max`.
fn number(uri: &Uri, name: &str, max: u64) -> Option<u64> {
    let mut pairs = uri.query()?.split('&');
    let value = pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
    value.filter(|&value| value <= max)
}

fn only(methods: &'static str) -> Response {
    let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "method not allowed\n");
    let methods = HeaderValue::from_static(methods);
    response.headers_mut().insert("allow", methods);
    response
}

fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(body.into());
    let plain = HeaderValue::from_static("text/plain; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, plain);
    *response.status_mut() = status;
    response
}
