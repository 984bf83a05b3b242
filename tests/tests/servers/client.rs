//! An HTTP/1.1 client that sends exactly the bytes it is given.

use std::io::{ErrorKind, Read, Write};

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

pub trait Client: Read + Write {
    fn send(&mut self, text: &str) {
        self.write_all(text.as_bytes()).unwrap();
        self.flush().unwrap();
    }

    fn send_get(&mut self, path: &str) {
        self.send(&format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n"));
    }

    fn get(&mut self, path: &str) -> Answer {
        self.send_get(path);
        self.answer()
    }

    fn answer(&mut self) -> Answer {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            self.read_exact(&mut byte).expect("a whole response head");
            head.push(byte[0].to_ascii_lowercase());
        }
        let head = String::from_utf8(head).unwrap();
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        self.read_exact(&mut body).expect("a whole response body");
        let status = head[9..12].parse().unwrap();
        Answer {
            status,
            head,
            body: String::from_utf8(body).unwrap(),
        }
    }

    /// Asserts an orderly end, with nothing before it.
    #[track_caller]
    fn assert_eof(&mut self) {
        assert_eq!(
            self.read(&mut [0])
                .expect("the end of the stream, not a reset"),
            0
        );
    }

    /// Asserts an end or a reset, with nothing before it.
    #[track_caller]
    fn assert_dropped(&mut self) {
        let read = self.read(&mut [0]).map_err(|error| error.kind());
        assert!(
            matches!(read, Ok(0) | Err(ErrorKind::ConnectionReset)),
            "{read:?}"
        );
    }
}

impl<T: Read + Write> Client for T {}
