//! A WebSocket echo. tungstenite does the handshake's checks and all the framing.

use std::io::{self, BufReader, Cursor, ErrorKind, Read, Write};
use std::time::Duration;

use sapwood::deadline;
use sapwood::web::http::{Request, StatusCode};
use sapwood::web::{Responder, Response, Upgraded};
use tungstenite::error::ProtocolError;
use tungstenite::handshake::server::create_response;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::CloseCode;
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tungstenite::{Error, Message, WebSocket};

/// How long a client has to answer a close frame.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_MESSAGE: usize = 16 << 20;
/// tungstenite's buffers stay as large as its largest message, so after one of this size it is replaced.
const LARGE_MESSAGE: usize = 64 << 10;

pub fn accept(request: Request<()>, responder: Responder) -> io::Result<()> {
    match create_response(&request) {
        Ok(head) => responder.upgrade(head, |stream| echo(stream).map_err(io::Error::other)),
        Err(error) => {
            let advice = format!("/ws needs a WebSocket handshake over HTTP/1.1: {error}\n");
            let refusal = Response::builder()
                .status(StatusCode::BAD_REQUEST)
                .header("sec-websocket-version", "13");
            responder.send(refusal.body(advice).map_err(io::Error::other)?)
        }
    }
}

fn echo(stream: &Upgraded) -> Result<(), Error> {
    // tungstenite's default of 128 KiB would be most of the cost of an idle client.
    let config = WebSocketConfig::default()
        .read_buffer_size(4 << 10)
        .max_message_size(Some(MAX_MESSAGE));
    let open = |stream| WebSocket::from_raw_socket(stream, Role::Server, Some(config));
    let mut socket = open(FrameByFrame::new(stream));
    let mut pinged = false;
    let (code, reason) = loop {
        let was_pinged = std::mem::take(&mut pinged);
        match socket.read() {
            Ok(message @ (Message::Text(_) | Message::Binary(_))) => {
                let is_large = message.len() >= LARGE_MESSAGE;
                socket.send(message)?;
                if is_large {
                    socket = open(socket.into_inner());
                }
            }
            Ok(_) => {}
            Err(Error::Io(error)) => match error.kind() {
                ErrorKind::Interrupted => break (CloseCode::Away, "the server is shutting down"),
                ErrorKind::TimedOut if was_pinged => {
                    break (CloseCode::Away, "no answer to a ping");
                }
                ErrorKind::TimedOut => {
                    socket.send(Message::Ping(Default::default()))?;
                    pinged = true;
                }
                _ => return Err(error.into()),
            },
            Err(
                Error::ConnectionClosed
                | Error::Protocol(ProtocolError::ResetWithoutClosingHandshake),
            ) => return Ok(()),
            Err(Error::Capacity(_)) => break (CloseCode::Size, "a message is over 16 MiB"),
            Err(Error::Utf8(_)) => break (CloseCode::Invalid, "a text message is not UTF-8"),
            Err(_) => break (CloseCode::Protocol, "a frame is malformed"),
        }
    };
    let reason = reason.into();
    socket.close(Some(CloseFrame { code, reason }))?;
    // RFC 6455, section 7.1.7: after an error, nothing more is read, not even the answer to that.
    if code == CloseCode::Away {
        deadline::within(CLOSE_TIMEOUT, || while socket.read().is_ok() {});
    }
    Ok(())
}

/// Never reads past the end of a frame, so between messages tungstenite holds no input.
struct FrameByFrame<'a> {
    stream: BufReader<&'a Upgraded<'a>>,
    header: Vec<u8>,
    payload_left: u64,
}

impl<'a> FrameByFrame<'a> {
    fn new(stream: &'a Upgraded<'a>) -> Self {
        Self {
            stream: BufReader::with_capacity(1 << 10, stream),
            header: Vec::new(),
            payload_left: 0,
        }
    }
}

impl Read for FrameByFrame<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let length = (&mut self.stream)
            .take(self.payload_left.max(1))
            .read(buf)?;
        if self.payload_left > 0 {
            self.payload_left -= length as u64;
            return Ok(length);
        }
        self.header.extend(&buf[..length]);
        // tungstenite is about to find any error for itself.
        if let Ok(Some((_, payload))) = FrameHeader::parse(&mut Cursor::new(&self.header)) {
            self.header.clear();
            self.payload_left = payload;
        }
        Ok(length)
    }
}

impl Write for FrameByFrame<'_> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.stream.get_mut().write(buf)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.get_mut().flush()
    }
}
