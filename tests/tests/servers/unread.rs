//! Request bodies that their handlers do not read.

use std::io::{self, ErrorKind, Read};

use sapwood::thread;
use sapwood::web::{Responder, Response, StreamingRequest};
use sapwood_tests::{scenario, simulated_scenario, until_parked};

use crate::call::*;
use crate::client::Client;
use crate::frames::*;
use crate::rig::*;
use crate::streaming::count;

fn route(request: StreamingRequest, responder: Responder, gate: &Gate) -> io::Result<()> {
    match request.uri().path() {
        "/count" => return count(request, responder, gate),
        "/big" => return responder.send(Response::new(vec![0; BIG])),
        "/hold" => gate.pass(),
        "/drop" => {
            drop(request);
            gate.pass();
        }
        _ => {}
    }
    responder.send(Response::new("unread"))
}

/// Uploads on a stream without looking at any window.
fn upload(peer: &mut Frames<Box<dyn Stream>>, stream: u32, length: usize) {
    (0..length >> 14).for_each(|_| peer.send(DATA, 0, stream, &[0; 1 << 14]));
}

simulated_scenario! {
    fn a_reader_is_woken_when_the_response_ends() {
        for protocol in PROTOCOLS {
            let site = Site::new(protocol, |web| web, |mut request, responder, _| {
                thread::scope(|scope| {
                    let reader = scope.spawn(|| request.body_mut().read(&mut [0]).map(drop));
                    until_parked(reader.thread());
                    responder.send(Response::new("early")).and(reader.join().unwrap())
                })
            });
            let mut call = site.call("POST", "/", &[]);
            assert_eq!((&call.text()[..], site.outcome()), ("early", Err(ErrorKind::InvalidInput)));
            site.finish(call);
        }
    }
}

scenario! {
    fn a_short_unread_body_is_discarded_and_the_connection_goes_on() {
        for protocol in HTTP1 {
            let site = Site::new(protocol, |web| web, route);
            let mut call = site.call("POST", "/", &[("content-length", "100000")]);
            assert_eq!(call.text(), "unread");
            call.upload(&vec![b'x'; 100_000]);
            call.io.get_mut().send("POST /count HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nab");
            assert_eq!(call.text(), "2");
            site.finish(call);
        }
    }

    fn a_long_or_uninvited_body_closes_the_connection_and_a_late_one_does_not_hold_it() {
        let site = Site::new(Protocol::Http1, |web| web.body_timeout(SHORT), route);
        let cases: [(&[_], _); 4] = [
            (&[("content-length", "1000000")], true),
            (&[], true),
            (&[("content-length", "1"), ("expect", "100-continue")], true),
            (&[("content-length", "1")], false),
        ];
        for (fields, says_so) in cases {
            let mut call = site.call("POST", "/", fields);
            assert_eq!(call.text(), "unread");
            assert_eq!(call.head.contains("connection: close"), says_so, "{fields:?}");
            call.io.get_mut().assert_eof();
        }
        site.finish(());
    }

    fn a_client_that_sends_everything_before_it_reads_gets_a_large_answer() {
        let site = Site::new(Protocol::Http1, |web| web, route);
        let length = BIG.to_string();
        let mut call = site.call("POST", "/big", &[("content-length", &length), ("expect", "100-continue")]);
        call.upload(&vec![0; BIG]);
        assert_eq!(call.text().len(), BIG);
        site.finish(call);
    }

    fn an_http2_body_gets_window_only_once_it_is_read_or_dropped_and_spares_its_siblings() {
        let site = Site::new(Protocol::Http2, |web| web, route);
        let mut peer = Frames::open(site.connect(), &[]);
        peer.finish_handshake();
        peer.send_head(1, "POST", "/hold", 0);
        upload(&mut peer, 1, 1 << 20);
        // Together these are more than the connection's window.
        for stream in [3, 5, 7, 9, 11] {
            peer.send_head(stream, "POST", "/drop", 0);
            upload(&mut peer, stream, 1 << 19);
            upload(&mut peer, stream, 1 << 19);
            let mut updated = std::iter::repeat_with(|| peer.next(WINDOW_UPDATE).stream);
            assert_eq!(updated.find(|&id| id == 1 || id == stream), Some(stream));
        }
        peer.send_head(13, "POST", "/count", 0);
        peer.send(DATA, END_STREAM, 13, b"abc");
        assert_eq!(peer.body(13), "3");
        site.rig.gate.open();
        assert_eq!(peer.body(1), "unread");
        site.finish(peer);
    }

    fn http2_handlers_that_do_not_read_hold_up_no_other_upload_while_the_budget_lasts() {
        let site = Site::new(Protocol::Http2, |web| web.max_buffered_bytes(8 << 20), route);
        let mut peer = Frames::open(site.connect(), &[]);
        peer.finish_handshake();
        let mut window = 4 << 20;
        let mut await_window = |peer: &mut Frames<_>, length| {
            while window < length {
                let update = peer.next(WINDOW_UPDATE);
                assert_eq!(update.stream, 0);
                window += u32::from_be_bytes(update.payload.try_into().unwrap());
            }
            window -= length;
        };
        for stream in (1..20).step_by(2) {
            await_window(&mut peer, 1 << 20);
            peer.send_head(stream, "POST", "/hold", 0);
            upload(&mut peer, stream, 1 << 20);
        }
        await_window(&mut peer, 3);
        peer.send_head(21, "POST", "/count", 0);
        peer.send(DATA, END_STREAM, 21, b"abc");
        assert_eq!(peer.body(21), "3");
        site.rig.gate.open();
        site.finish(peer);
    }

    fn http2_handlers_that_go_on_after_answering_are_bounded() {
        let site = Site::new(Protocol::Http2, |web| web.max_streams(1), |_, responder, gate| {
            responder.send(Response::new("done")).map(|()| gate.pass())
        });
        let mut peer = Frames::open(site.connect(), &[]);
        (0..66).for_each(|index| assert_eq!(peer.get(2 * index + 1, "/"), "done"));
        peer.send_get(1001, "/");
        assert_eq!(peer.next(RST_STREAM).stream, 1001);
        site.rig.gate.open();
        site.finish(peer);
    }
}
