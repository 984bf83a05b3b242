//! A streaming server, and one request to it, in any of the four protocols.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

use sapwood::channel::{self, Receiver};
use sapwood::web::{self, Responder, StreamingRequest};

use crate::frames::*;
use crate::rig::*;
use crate::tls::{Identity, load};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    Http1Tls,
    Http2,
    Http2Tls,
}

pub const HTTP1: [Protocol; 2] = [Protocol::Http1, Protocol::Http1Tls];
pub const PROTOCOLS: [Protocol; 4] = [HTTP1[0], HTTP1[1], Protocol::Http2, Protocol::Http2Tls];

/// Each version once, and TLS once, for the tests that move megabytes.
pub const SAMPLE: [Protocol; 2] = [Protocol::Http1Tls, Protocol::Http2];

pub trait Stream: Read + Write + Send {
    fn close_output(&mut self);
}

impl Stream for sapwood::net::TcpStream {
    fn close_output(&mut self) {
        self.shutdown(std::net::Shutdown::Write).unwrap();
    }
}

impl Stream for rustls::StreamOwned<rustls::ClientConnection, sapwood::net::TcpStream> {
    fn close_output(&mut self) {
        self.conn.send_close_notify();
        self.flush().unwrap();
    }
}

pub struct Site {
    pub rig: Rig,
    pub is_http2: bool,
    identity: Option<Identity>,
    outcomes: Receiver<Result<(), ErrorKind>>,
}

impl Site {
    pub fn new(
        protocol: Protocol,
        configure: impl FnOnce(web::Builder) -> web::Builder,
        handler: impl Fn(StreamingRequest, Responder, &Gate) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        println!("over {protocol:?}");
        let identity =
            matches!(protocol, Protocol::Http1Tls | Protocol::Http2Tls).then(Identity::new);
        let mut builder = web::Server::builder().timeout(LONG);
        if let Some((certificate, key)) = identity.as_ref().map(Identity::pem) {
            builder = builder.tls(load(certificate, key).unwrap());
        } else if protocol == Protocol::Http2 {
            builder = builder.h2c();
        }
        let (gate, (report, outcomes)) = (Gate::default(), channel::unbounded());
        let held = gate.clone();
        let rig = Rig::serving(configure(builder), |server| {
            server.serve_streaming(move |request, responder| {
                let outcome = handler(request, responder, &held);
                let _ = report.send(outcome.as_ref().map_err(io::Error::kind).copied());
                outcome
            })
        });
        Self {
            rig: Rig { gate, ..rig },
            is_http2: !HTTP1.contains(&protocol),
            identity,
            outcomes,
        }
    }

    /// What the next handler to return did return.
    pub fn outcome(&self) -> Result<(), ErrorKind> {
        self.outcomes.recv().unwrap()
    }

    pub fn connect(&self) -> Box<dyn Stream> {
        let alpn = if self.is_http2 { "h2" } else { "http/1.1" };
        match &self.identity {
            Some(identity) => Box::new(identity.client(self.rig.connect(), &[alpn])),
            None => Box::new(self.rig.connect()),
        }
    }

    /// Sends a head. A `POST` is followed by a body, which is chunked unless `fields` has a length.
    pub fn call(&self, method: &str, path: &str, fields: &[(&str, &str)]) -> Call {
        self.open(method, path, fields, b"")
    }

    /// Opens a tunnel, sending `early` in the same write as the request.
    pub fn tunnel(&self, early: &[u8]) -> Call {
        let mut call = self.open("CONNECT", "test:1", &[], early);
        assert_eq!(call.status(), 200);
        call
    }

    fn open(&self, method: &str, target: &str, fields: &[(&str, &str)], early: &[u8]) -> Call {
        let mut call = Call {
            io: BufReader::new(self.connect()),
            is_http2: self.is_http2,
            is_chunked: method == "POST" && fields.iter().all(|field| field.0 != "content-length"),
            framing: Framing::Close,
            pending: Vec::new(),
            head: String::new(),
            trailers: Vec::new(),
        };
        let mut bytes = Vec::new();
        if self.is_http2 {
            let mut peer = Frames::open_wide(call.io.get_mut());
            peer.finish_handshake();
            let start: &[_] = match method {
                "CONNECT" => &[(":authority", target)],
                _ => &[(":scheme", "http"), (":path", target), (":authority", "a")],
            };
            let has_body = matches!(method, "POST" | "CONNECT");
            let fields = [&[(":method", method)], start, fields].concat();
            peer.send_fields(1, &fields, if has_body { 0 } else { END_STREAM });
            if !early.is_empty() {
                bytes = encode(DATA, 0, 1, early);
            }
        } else {
            write!(bytes, "{method} {target} HTTP/1.1\r\nHost: test:1\r\n").unwrap();
            let chunked = call.is_chunked.then_some(&("transfer-encoding", "chunked"));
            for (name, value) in fields.iter().chain(chunked) {
                write!(bytes, "{name}: {value}\r\n").unwrap();
            }
            bytes.extend([b"\r\n", early].concat());
        }
        call.send(&bytes);
        call
    }

    /// Drops the client, and checks that the server drains cleanly.
    pub fn finish<T>(self, client: T) {
        drop(client);
        self.rig.finish();
    }
}

enum Framing {
    Close,
    Length(usize),
    Chunks,
}

pub struct Call {
    pub io: BufReader<Box<dyn Stream>>,
    is_http2: bool,
    is_chunked: bool,
    framing: Framing,
    pending: Vec<u8>,
    /// On HTTP/1.1, in lower case.
    pub head: String,
    /// As they were sent, which on HTTP/2 is compressed.
    pub trailers: Vec<u8>,
}

impl Call {
    fn send(&mut self, bytes: &[u8]) {
        self.io.get_mut().write_all(bytes).unwrap();
        self.io.get_mut().flush().unwrap();
    }

    /// On HTTP/2 this takes no notice of the window, which is 1 MiB.
    pub fn upload(&mut self, data: &[u8]) {
        for piece in data.chunks(16 << 10) {
            self.send(&match (self.is_http2, self.is_chunked) {
                (true, _) => encode(DATA, 0, 1, piece),
                (_, true) => [format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat(),
                _ => piece.to_vec(),
            });
        }
    }

    pub fn end_upload(&mut self) {
        match (self.is_http2, self.is_chunked) {
            (true, _) => self.send(&encode(DATA, END_STREAM, 1, &[])),
            (_, true) => self.send(b"0\r\n\r\n"),
            _ => self.io.get_mut().close_output(),
        }
    }

    pub fn end_upload_with(&mut self, name: &str, value: &str) {
        if self.is_http2 {
            Frames(self.io.get_mut()).send_fields(1, &[(name, value)], END_STREAM);
        } else {
            self.send(format!("0\r\n{name}: {value}\r\n\r\n").as_bytes());
        }
    }

    /// Reads the next head. On HTTP/2 it gives 0 for a status that HPACK has no index for.
    pub fn status(&mut self) -> u16 {
        if self.is_http2 {
            let head = self.frame().expect("a head");
            assert_eq!(head.kind, HEADERS, "{head:?}");
            if head.flags & END_STREAM != 0 {
                self.framing = Framing::Length(0);
            }
            let indexed = [200, 204, 206, 304, 400, 404, 500];
            let index = usize::from(head.payload[0].wrapping_sub(0x88));
            return indexed.get(index).copied().unwrap_or(0);
        }
        self.head = self.fields().expect("a head").to_lowercase();
        let length = (self.head.lines()).find_map(|line| line.strip_prefix("content-length: "));
        self.framing = match length {
            Some(length) => Framing::Length(length.parse().unwrap()),
            None if self.head.contains("transfer-encoding: chunked") => Framing::Chunks,
            None => Framing::Close,
        };
        self.head[9..12].parse().unwrap()
    }

    /// Reads exactly these bytes of the body.
    #[track_caller]
    pub fn expect(&mut self, bytes: &[u8]) {
        while self.pending.len() < bytes.len() {
            assert_eq!(self.read_more(), Some(true), "the body ended");
        }
        assert_eq!(self.pending.drain(..bytes.len()).as_slice(), bytes);
    }

    /// The rest of the body, or `None` if the client can tell that it is incomplete.
    pub fn rest(&mut self) -> Option<Vec<u8>> {
        while self.read_more()? {}
        Some(std::mem::take(&mut self.pending))
    }

    /// The body of the next response.
    pub fn text(&mut self) -> String {
        self.status();
        String::from_utf8(self.rest().expect("a whole body")).unwrap()
    }

    /// Returns whether there may be more.
    fn read_more(&mut self) -> Option<bool> {
        let mut read = |most: usize| {
            let bytes = self.io.fill_buf().ok()?;
            let length = bytes.len().min(most);
            self.pending.extend_from_slice(&bytes[..length]);
            self.io.consume(length);
            Some(length)
        };
        match &mut self.framing {
            Framing::Length(0) => return Some(false),
            Framing::Length(left) => *left -= read(*left).filter(|&length| length > 0)?,
            Framing::Close if !self.is_http2 => return Some(read(usize::MAX)? > 0),
            Framing::Close => {
                let frame = self.frame().filter(|frame| frame.kind != RST_STREAM)?;
                match frame.kind {
                    DATA => self.pending.extend(frame.payload),
                    _ => self.trailers = frame.payload,
                }
                if frame.flags & END_STREAM != 0 {
                    self.framing = Framing::Length(0);
                }
            }
            Framing::Chunks => match usize::from_str_radix(self.line()?.trim(), 16).unwrap() {
                0 => (self.trailers, self.framing) = (self.fields()?.into(), Framing::Length(0)),
                length => {
                    let mut chunk = vec![0; length + 2];
                    self.io.read_exact(&mut chunk).ok()?;
                    self.pending.extend_from_slice(&chunk[..length]);
                }
            },
        }
        Some(true)
    }

    fn frame(&mut self) -> Option<Frame> {
        let is_error = |frame: &Frame| frame.kind == GOAWAY && frame.payload[4..8] != [0; 4];
        std::iter::from_fn(|| Frame::read(&mut self.io))
            .inspect(|frame| assert!(!is_error(frame), "a connection error: {frame:?}"))
            .find(|frame| frame.stream == 1 && frame.kind != WINDOW_UPDATE)
    }

    fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        self.io.read_line(&mut line).ok()?;
        line.ends_with("\r\n").then_some(line)
    }

    fn fields(&mut self) -> Option<String> {
        let mut fields = String::new();
        loop {
            match self.line()? {
                line if line == "\r\n" => return Some(fields),
                line => fields += &line,
            }
        }
    }
}
