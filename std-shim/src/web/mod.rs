//! HTTP servers whose handlers are plain blocking functions.
//!
//! ```
//! use std::io::{self, Write};
//! use sapwood::{net::TcpStream, serve::Shutdown, thread, web};
//!
//! fn greet(request: web::Request) -> web::Response<String> {
//!     web::Response::new(format!("hello, {}", request.uri().path()))
//! }
//!
//! let server = web::Server::builder().bind("127.0.0.1:0")?;
//! let mut client = TcpStream::connect(server.local_addr()?)?;
//! let serving = thread::spawn(|| server.serve(greet));
//!
//! client.write_all(b"GET /world HTTP/1.0\r\n\r\n")?;
//! assert!(io::read_to_string(client)?.ends_with("hello, /world"));
//!
//! Shutdown::global().request();
//! assert_eq!(serving.join().unwrap()?, 0);
//! # Ok::<(), io::Error>(())
//! ```
//!
//! [`listen`], `listen_tls` and [`listen_h2c`] serve with the default settings, and [`Builder`]
//! changes them. All run hyper or h2 under the accept loop of [`serve`](crate::serve), so they share its
//! cap and its drain, and every wait for a peer has a deadline.
//!
//! Such a handler is called once the whole body has arrived, and may block. If it panics, the client
//! gets a `500`.
//!
//! # Streaming
//!
//! A handler given to [`Server::serve_streaming`] reads its request with [`Read`](std::io::Read) and
//! writes its response with [`Write`](std::io::Write), or takes the connection over for another
//! protocol. See [`RequestBody`] and [`Responder`].
//!
//! ```
//! use std::io::{self, Write};
//! use sapwood::{net::TcpStream, serve::Shutdown, thread, web};
//!
//! fn echo(mut request: web::StreamingRequest, responder: web::Responder) -> io::Result<()> {
//!     responder.stream(web::Response::new(()), |body| {
//!         io::copy(request.body_mut(), body)?;
//!         Ok(())
//!     })
//! }
//!
//! let shutdown = Shutdown::new();
//! let server = web::Server::builder().shutdown(&shutdown).bind("127.0.0.1:0")?;
//! let mut client = TcpStream::connect(server.local_addr()?)?;
//! let serving = thread::spawn(|| server.serve_streaming(echo));
//!
//! client.write_all(b"POST / HTTP/1.0\r\nContent-Length: 5\r\n\r\nhello")?;
//! assert!(io::read_to_string(client)?.ends_with("\r\n\r\nhello"));
//!
//! shutdown.request();
//! assert_eq!(serving.join().unwrap()?, 0);
//! # Ok::<(), io::Error>(())
//! ```
//!
//! # What is checked
//!
//! These requests never reach the handler. On HTTP/1.1 the connection is then closed.
//!
//! | Request | Answer |
//! |---|---|
//! | HTTP/1.1 with no `Host`; two of them; a host that is not `name[:port]` | `400` |
//! | `*` as the target of anything but `OPTIONS`, or `host:port` of anything but `CONNECT` | `400` |
//! | HTTP/2 with no authority, a `Host` that names another, or white space around a value | `400` |
//! | HTTP/1.1 with a body that expects something besides `100-continue`, as well as that | `417` |
//! | A transfer coding other than `chunked` | `501`, or `400` if `chunked` is not last or comes twice |
//!
//! The handler sees HTTP/2's `cookie` fields joined into one, and in HTTP/1.1 a `Host` that is taken
//! from the target if that is absolute. A whole-body handler does not see trailers, and
//! `Expect: 100-continue` is answered for it.
//!
//! | A whole response has | The client gets |
//! |---|---|
//! | A `1xx` status | `500` |
//! | A `2xx` status for `CONNECT`, other than by `upgrade` | `501` |
//! | A body with `204`, `205` or `304`, or for `HEAD` | No body |
//! | A `Transfer-Encoding` | The response without it |
//! | A `Content-Length` | The body's real length. The handler's stands only for `HEAD` with an empty body, and for `304` on HTTP/2 |
//! | `Connection` or a field like it, on HTTP/2 | The response without that field |
//!
//! # Memory
//!
//! | State | What the server holds |
//! |---|---|
//! | Reading a body | One read of up to 128 KiB. HTTP/2 adds its window: 1 MiB a stream, and 4 MiB a connection. What handlers leave unread widens that, and is charged to `max_buffered_bytes`. Unread frames also take up to 16 MiB of bookkeeping, which about 65,000 tiny ones reach; the connection is then closed |
//! | Writing a body | 64 KiB. HTTP/2 adds up to 656 KiB a stream, and TLS 64 KiB a connection |
//! | Idle, HTTP/1.1 | No buffer. After HTTP/1.0 or a chunked request, hyper's two of 8 KiB |
//! | Idle, HTTP/2 | h2's two buffers of about a frame each, and its tables. A connection on which over a thousand small frames have had to wait is closed as soon as it is idle, to free their slots |
//!
//! An idle connection also gives back the stack that its requests have touched: within 40 ms if it has
//! made one or two, and otherwise within two seconds.

mod budget;
mod departure;
mod errors;
mod exchange;
mod http1;
mod http2;
#[cfg(feature = "tls")]
mod identity;
mod idle;
mod message;
mod pool;
mod read_buffer;
mod request_body;
mod responder;
mod response_body;
mod server;
mod service;
#[cfg(feature = "tls")]
mod tls;
mod transport;
mod upgraded;

use std::io;

pub use bytes::Bytes;
pub use http;
#[cfg(feature = "metrics")]
pub(crate) use message::plain_response;
pub use request_body::RequestBody;
pub use responder::Responder;
pub use response_body::ResponseBody;
#[cfg(feature = "metrics")]
pub(crate) use server::TOTALS;
pub use server::{Builder, Server};
pub use service::peer_addr;
pub use upgraded::Upgraded;
#[cfg(feature = "tls")]
pub use {rustls, tls::Tls, tls::peer_certificates};

use crate::net::ToSocketAddrs;

/// A request, with its whole body.
pub type Request = http::Request<Bytes>;

/// A request whose body is still to be read.
pub type StreamingRequest<'a> = http::Request<RequestBody<'a>>;

/// A response. Its body can be anything that converts to [`Bytes`], such as a `String`.
pub type Response<B = Bytes> = http::Response<B>;

/// Serves HTTP/1.1 until [`Shutdown::global`](crate::serve::Shutdown::global) is requested.
///
/// Past 512 connections it answers `503`. It returns what [`Server::serve`] does.
pub fn listen<B: Into<Bytes>>(
    addr: impl ToSocketAddrs,
    handler: impl Fn(Request) -> Response<B> + Send + Sync + 'static,
) -> io::Result<usize> {
    Server::builder().bind(addr)?.serve(handler)
}

/// As [`listen`], but over TLS, where the client chooses HTTP/1.1 or HTTP/2.
///
/// The files are read by [`Tls::from_pem_files`]. Past 512 connections it closes new ones without
/// a handshake.
#[cfg(feature = "tls")]
pub fn listen_tls<B: Into<Bytes>>(
    addr: impl ToSocketAddrs,
    certificate: impl AsRef<std::path::Path>,
    key: impl AsRef<std::path::Path>,
    handler: impl Fn(Request) -> Response<B> + Send + Sync + 'static,
) -> io::Result<usize> {
    Server::builder()
        .tls(Tls::from_pem_files(certificate, key)?)
        .bind(addr)?
        .serve(handler)
}

/// As [`listen`], but HTTP/2 without TLS, for clients that know to expect it.
///
/// Past 512 connections it leaves new ones waiting in the backlog.
pub fn listen_h2c<B: Into<Bytes>>(
    addr: impl ToSocketAddrs,
    handler: impl Fn(Request) -> Response<B> + Send + Sync + 'static,
) -> io::Result<usize> {
    Server::builder().h2c().bind(addr)?.serve(handler)
}
