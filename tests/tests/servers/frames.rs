//! An HTTP/2 client that sends exactly the frames it is told to, and answers nothing by itself.

use std::io::{Read, Write};

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;

pub const END_STREAM: u8 = 1;
pub const ACK: u8 = 1;
pub const END_HEADERS: u8 = 4;

/// The setting that gives each stream a flow-control window of nothing.
pub const SHUT_WINDOW: &[u8] = &[0, 4, 0, 0, 0, 0];

/// The setting that gives each stream a window of 1 GiB.
const WIDE_WINDOW: &[u8] = &[0, 4, 0x40, 0, 0, 0];

#[derive(Debug)]
pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn read(input: &mut impl Read) -> Option<Self> {
        let mut head = [0; 9];
        input.read_exact(&mut head).ok()?;
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        input.read_exact(&mut payload).ok()?;
        let stream = u32::from_be_bytes(head[5..].try_into().unwrap());
        Some(Self {
            kind: head[3],
            flags: head[4],
            stream,
            payload,
        })
    }
}

pub struct Frames<S>(pub S);

impl<S: Read + Write> Frames<S> {
    pub fn open(mut stream: S, settings: &[u8]) -> Self {
        stream
            .write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            .unwrap();
        let mut frames = Self(stream);
        frames.send(SETTINGS, 0, 0, settings);
        frames
    }

    /// Opens a connection on which only TCP limits what the server sends.
    pub fn open_wide(stream: S) -> Self {
        let mut frames = Self::open(stream, WIDE_WINDOW);
        frames.send(WINDOW_UPDATE, 0, 0, &WIDE_WINDOW[2..]);
        frames
    }

    /// Waits for the server's settings and for its connection window, which comes later. Until both
    /// have come, a client may send only 65,535 bytes of data.
    pub fn finish_handshake(&mut self) {
        self.next(SETTINGS);
        assert_eq!(self.next(WINDOW_UPDATE).stream, 0);
        self.send(SETTINGS, ACK, 0, &[]);
    }

    pub fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.0
            .write_all(&encode(kind, flags, stream, payload))
            .unwrap();
    }

    pub fn send_head(&mut self, stream: u32, method: &str, path: &str, flags: u8) {
        let fields = [
            (":method", method),
            (":scheme", "http"),
            (":path", path),
            (":authority", "test"),
        ];
        self.send_fields(stream, &fields, flags);
    }

    pub fn send_fields(&mut self, stream: u32, fields: &[(&str, &str)], flags: u8) {
        // HPACK: a literal name and a literal value, each shorter than 127 bytes.
        let literal = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
        let field = |&(name, value)| [vec![0], literal(name), literal(value)].concat();
        let block: Vec<u8> = fields.iter().flat_map(field).collect();
        self.send(HEADERS, END_HEADERS | flags, stream, &block);
    }

    pub fn send_get(&mut self, stream: u32, path: &str) {
        self.send_head(stream, "GET", path, END_STREAM);
    }

    pub fn get(&mut self, stream: u32, path: &str) -> String {
        self.send_get(stream, path);
        self.body(stream)
    }

    /// The next frame, or `None` once the connection has ended.
    pub fn read(&mut self) -> Option<Frame> {
        Frame::read(&mut self.0)
    }

    /// Skips to the next frame of a kind.
    #[track_caller]
    pub fn next(&mut self, kind: u8) -> Frame {
        std::iter::from_fn(|| self.read())
            .find(|frame| frame.kind == kind)
            .expect("another frame")
    }

    /// The rest of a stream's body. The frames of other streams are skipped.
    #[track_caller]
    pub fn body(&mut self, stream: u32) -> String {
        let mut body = Vec::new();
        loop {
            let frame = self.read().expect("the end of the stream");
            if frame.stream != stream {
                continue;
            }
            assert_ne!(frame.kind, RST_STREAM, "{frame:?}");
            if frame.kind == DATA {
                body.extend(frame.payload);
            }
            if frame.flags & END_STREAM != 0 {
                return String::from_utf8(body).unwrap();
            }
        }
    }

    /// The kinds of all the frames up to the end of the connection.
    pub fn rest(&mut self) -> Vec<u8> {
        std::iter::from_fn(|| self.read())
            .map(|frame| frame.kind)
            .collect()
    }
}

pub fn encode(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
