//! The WebSocket echo of the `serve` example.

use std::io::{Read, Write};

use sapwood::net::TcpStream;
use sapwood::web::http::Request;
use sapwood_tests::{Heap, each_config, scenario, until};
use tungstenite::Message;

use crate::call::*;
use crate::rig::*;

#[path = "../../../std-shim/examples/serve/websocket.rs"]
mod example;

fn open() -> (Site, TcpStream) {
    let site = Site::new(
        Protocol::Http1,
        |web| web,
        |request, responder, _| {
            example::accept(Request::from_parts(request.into_parts().0, ()), responder)
        },
    );
    let stream = site.rig.connect();
    tungstenite::client("ws://test/", &stream).unwrap();
    (site, stream)
}

each_config! {
    fn a_large_message_leaves_no_buffer_and_takes_nothing_from_the_next(config) {
        alone(config, || {
            let (site, stream) = open();
            let before = Heap::live_bytes();
            let mut client = tungstenite::WebSocket::from_raw_socket(&stream, tungstenite::protocol::Role::Client, None);
            let messages = [Message::binary(vec![7; BUFFERED]), Message::text("next")];
            messages.iter().for_each(|message| client.write(message.clone()).unwrap());
            client.flush().unwrap();
            messages.into_iter().for_each(|message| assert!(client.read().unwrap() == message));
            drop(client);
            until(|| Heap::live_bytes() - before < (64 << 10) + SPARE_BUFFERS);
            site.finish(stream);
        });
    }
}

scenario! {
    fn a_protocol_error_closes_the_connection_without_an_answer() {
        let (site, mut stream) = open();
        // Unmasked, and then a ping.
        stream.write_all(b"\x81\x01x\x89\x80\0\0\0\0").unwrap();
        let mut close = Vec::new();
        stream.read_to_end(&mut close).unwrap();
        assert_eq!((close[0], &close[2..4]), (0x88, &1002_u16.to_be_bytes()[..]));
        assert_eq!(close.len(), 2 + usize::from(close[1]), "the ping was answered");
        site.finish(stream);
    }
}
