//! The process's Prometheus registry, and a server for scraping it.
//!
//! ```
//! use sapwood::metrics::{self, prometheus_client::metrics::counter::Counter};
//!
//! let jobs: Counter = Counter::default();
//! metrics::registry().register("jobs", "Jobs finished", jobs.clone());
//! jobs.inc();
//!
//! assert!(metrics::render().contains("\njobs_total 1\n"));
//! ```
//!
//! The registry starts with the connection counts of every [`web`] listener and the counters of
//! the scheduler. [`serve`] offers it at `/metrics`.
//!
//! | Metric | Meaning |
//! |---|---|
//! | `http_server_connections` | Connections that hold a slot, over every `web` listener |
//! | `http_server_connections_admitted_total`, `http_server_connections_refused_total` | Connections served, and turned away at the cap |
//! | `http_server_accept_errors_total` | Failures to accept a connection or start its task |
//! | `sapwood_tasks`, `sapwood_workers`, `sapwood_pooled_stacks` | The size of the runtime that serves the scrape |
//! | `sapwood_{spawns,parks,local_wakes,remote_wakes,steals,migrations,polls,preemptions}_total` | Its scheduler's counters |

mod builtin;

use std::io;
use std::sync::PoisonError;
use std::time::Duration;

pub use prometheus_client;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use crate::net::ToSocketAddrs;
use crate::serve::Cap;
use crate::sync::{Mutex, MutexGuard};
use crate::web::http::header::{ALLOW, CONNECTION, CONTENT_TYPE, HeaderValue};
use crate::web::http::{Method, StatusCode};
use crate::web::{self, Request, Response, plain_response};

/// Locks the registry, to add to it. Updating a metric needs no lock, but a scrape does.
pub fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: std::sync::LazyLock<Mutex<Registry>> = std::sync::LazyLock::new(|| {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(builtin::Builtin));
        Mutex::new(registry)
    });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The registry in Prometheus's text format, with the scheduler counters of the caller's runtime.
///
/// # Panics
///
/// If a collector that was added to the registry fails.
pub fn render() -> String {
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry()).expect("a metrics collector failed");
    text
}

/// Serves `/metrics` until [`Shutdown::global`](crate::serve::Shutdown::global) is requested.
///
/// This is `builder().bind(addr)?.serve(handler)`.
pub fn serve(addr: impl ToSocketAddrs) -> io::Result<usize> {
    builder().bind(addr)?.serve(handler)
}

/// The settings of a scrape server: a cap of 64 that waits, and 2 seconds for each peer deadline.
///
/// Its connections count in the drain, but not in the `http_server_*` metrics.
pub fn builder() -> web::Builder {
    web::Builder::uncounted()
        .cap(&Cap::wait(64))
        .timeout(Duration::from_secs(2))
        .max_body_bytes(0)
}

/// Answers `GET /metrics`, and has the connection closed so that no scraper keeps a slot.
pub fn handler(request: Request) -> Response {
    let mut response = match (request.uri().path(), request.method()) {
        ("/metrics", &Method::GET | &Method::HEAD) => {
            let mut response = Response::new(render().into());
            let format = HeaderValue::from_static(prometheus_text::CONTENT_TYPE);
            response.headers_mut().insert(CONTENT_TYPE, format);
            response
        }
        ("/metrics", _) => {
            let mut response = plain_response(StatusCode::METHOD_NOT_ALLOWED);
            response
                .headers_mut()
                .insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            response
        }
        _ => plain_response(StatusCode::NOT_FOUND),
    };
    response
        .headers_mut()
        .insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
