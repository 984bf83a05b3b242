//! HTTP/2 without TLS: streams, deadlines and the drain.

use std::io::Write;
use std::net::Shutdown;
use std::time::{Duration, Instant};

use sapwood::thread;
use sapwood_tests::scenario;

use crate::frames::*;
use crate::rig::*;

const CANCEL: [u8; 4] = [0, 0, 0, 8];
const REFUSED_STREAM: [u8; 4] = [0, 0, 0, 7];

scenario! {
    fn a_blocked_handler_does_not_hold_up_other_streams() {
        let rig = Rig::web(|web| web.h2c());
        let mut peer = Frames::open(rig.connect(), &[]);
        peer.send_get(1, "/gate");
        rig.gate.until_arrivals(1);
        assert_eq!(peer.get(3, "/ping"), "pong");
        assert_eq!(peer.get(5, "/panic"), "500 Internal Server Error\n");
        assert_eq!(peer.get(7, "/peer"), peer.0.local_addr().unwrap().to_string());
        peer.send_head(9, "HEAD", "/ping", END_STREAM);
        assert_eq!(peer.body(9), "");
        rig.gate.open();
        assert_eq!(peer.body(1), "passed");
        drop(peer);
        rig.finish();
    }

    fn a_stream_has_a_limit_on_its_body_and_a_deadline_for_it() {
        let rig = Rig::web(|web| web.h2c().max_body_bytes(3).body_timeout(Duration::from_secs(1)));
        let mut peer = Frames::open(rig.connect(), &[]);
        for (stream, body, flags, answer) in [
            (1, "abc", END_STREAM, "abc"),
            (3, "abcd", END_STREAM, "413 Payload Too Large\n"),
            (5, "a", 0, "408 Request Timeout\n"),
        ] {
            peer.send_head(stream, "POST", "/echo", 0);
            peer.send(DATA, flags, stream, body.as_bytes());
            assert_eq!(peer.body(stream), answer);
        }
        drop(peer);
        rig.finish();
    }

    fn a_rejected_upload_is_left_for_the_client_to_end() {
        let rig = Rig::web(|web| web.h2c().max_body_bytes(3));
        let mut peer = Frames::open(rig.connect(), &[]);
        peer.send_head(1, "POST", "/echo", 0);
        let start = Instant::now();
        peer.send(DATA, 0, 1, b"abcd");
        assert_eq!(peer.body(1), "413 Payload Too Large\n");
        assert_eq!(peer.next(RST_STREAM).stream, 1);
        assert!(start.elapsed() > Duration::from_millis(500));
        drop(peer);
        rig.finish();
    }

    fn resetting_streams_does_not_get_a_peer_more_handlers() {
        let rig = Rig::web(|web| web.h2c().max_streams(2));
        let mut peer = Frames::open(rig.connect(), &[]);
        for (arrivals, stream) in [(1, 1), (2, 3)] {
            peer.send_get(stream, "/gate");
            rig.gate.until_arrivals(arrivals);
            peer.send(RST_STREAM, 0, stream, &CANCEL);
        }
        peer.send_get(5, "/gate");
        let reset = peer.next(RST_STREAM);
        assert_eq!((reset.stream, &reset.payload[..]), (5, &REFUSED_STREAM[..]));

        drop(peer);
        assert_eq!(rig.shutdown.drain(SHORT), 1, "the handlers keep the connection's slot");
        assert_eq!(rig.gate.arrivals(), 2);
        rig.gate.open();
        rig.finish();
    }

    fn past_the_cap_a_connection_waits_while_the_open_one_is_served() {
        let rig = Rig::web(|web| web.h2c().max_connections(1));
        let mut first = Frames::open(rig.admit(), &[]);
        let mut second = Frames::open(rig.connect(), &[]);
        second.send_get(1, "/ping");
        assert_eq!(first.get(1, "/ping"), "pong");
        assert_eq!((rig.counters.admitted(), rig.counters.refused()), (1, 0));
        drop(first);
        assert_eq!(second.body(1), "pong");
        drop(second);
        rig.finish();
    }

    fn a_client_that_half_closes_gets_its_answer() {
        let rig = Rig::web(|web| web.h2c());
        let mut peer = Frames::open(rig.connect(), &[]);
        peer.send_get(1, "/gate");
        peer.0.shutdown(Shutdown::Write).unwrap();
        rig.gate.until_arrivals(1);
        rig.gate.open();
        assert_eq!(peer.body(1), "passed");
        rig.until_inflight(0);
        rig.finish();
    }

    fn the_preface_and_the_first_head_have_a_deadline() {
        let rig = Rig::web(|web| web.h2c().head_timeout(SHORT));
        let _silent = rig.admit();
        let mut partial = rig.admit();
        let _ = partial.write(b"PRI * HTTP");
        let mut unfinished_head = rig.admit();
        let preface = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &encode(SETTINGS, 0, 0, &[])[..]];
        let _ = unfinished_head.write(&[&preface.concat()[..], &encode(HEADERS, 0, 1, &[0x82])].concat());
        rig.until_inflight(0);
        rig.finish();
    }

    fn pings_do_not_keep_an_idle_connection() {
        let rig = Rig::web(|web| web.h2c().idle_timeout(SHORT));
        let mut peer = Frames::open(rig.connect(), &[]);
        assert_eq!(peer.get(1, "/ping"), "pong");
        while peer.0.write_all(&encode(PING, 0, 0, &[0; 8])).is_ok() {
            thread::sleep(Duration::from_millis(5));
        }
        rig.until_inflight(0);
        rig.finish();
    }

    fn a_stream_whose_window_stays_shut_is_reset_alone() {
        let rig = Rig::web(|web| web.h2c().write_timeout(SHORT));
        let mut peer = Frames::open(rig.connect(), SHUT_WINDOW);
        peer.send_get(1, "/gate");
        peer.send(WINDOW_UPDATE, 0, 1, &100_u32.to_be_bytes());
        for (stream, window) in [(3, 0), (5, 10_u32)] {
            peer.send_get(stream, "/medium");
            if window > 0 {
                peer.send(WINDOW_UPDATE, 0, stream, &window.to_be_bytes());
            }
            let reset = peer.next(RST_STREAM);
            assert_eq!((reset.stream, &reset.payload[..]), (stream, &CANCEL[..]));
        }
        rig.gate.open();
        assert_eq!(peer.body(1), "passed");
        drop(peer);
        rig.finish();
    }

    fn streams_that_wait_for_a_peer_that_has_closed_end_at_once() {
        let rig = Rig::web(|web| web.h2c());
        let mut uploading = Frames::open(rig.admit(), &[]);
        uploading.send_head(1, "POST", "/echo", 0);
        uploading.send(DATA, 0, 1, b"half");
        let mut downloading = Frames::open(rig.admit(), &[]);
        downloading.send_get(1, "/big");
        for mut peer in [uploading, downloading] {
            peer.0.shutdown(Shutdown::Write).unwrap();
            assert!(peer.rest().contains(&RST_STREAM));
        }
        rig.until_inflight(0);
        rig.finish();
    }

    fn a_client_that_half_closes_gets_all_that_its_window_allows() {
        let rig = Rig::web(|web| web.h2c());
        let mut peer = Frames::open_wide(rig.connect());
        peer.send_get(1, "/big");
        peer.0.shutdown(Shutdown::Write).unwrap();
        assert_eq!(peer.body(1).len(), BIG);
        rig.finish();
    }

    fn a_response_that_is_taken_slowly_is_not_idleness() {
        let rig = Rig::web(|web| web.h2c().idle_timeout(Duration::from_millis(10)));
        let mut peer = Frames::open(rig.connect(), SHUT_WINDOW);
        peer.send_get(1, "/medium");
        for _ in 0..10 {
            peer.send(WINDOW_UPDATE, 0, 1, &10_u32.to_be_bytes());
            assert_eq!(peer.next(DATA).payload.len(), 10);
            thread::sleep(Duration::from_millis(20));
        }
        rig.finish();
    }

    fn a_drain_sends_goaway_and_finishes_the_open_stream_and_the_one_being_opened() {
        let rig = Rig::web(|web| web.h2c());
        let mut peer = Frames::open(rig.connect(), &[]);
        peer.send_get(1, "/gate");
        rig.gate.until_arrivals(1);

        rig.begin_drain();
        peer.next(GOAWAY);
        let ping = peer.next(PING);
        // As if it had been on the wire already: it precedes the answer to the ping.
        peer.send_get(3, "/ping");
        assert_eq!(peer.body(3), "pong");
        peer.send(PING, ACK, 0, &ping.payload);
        assert_eq!(peer.next(GOAWAY).payload, [0, 0, 0, 3, 0, 0, 0, 0], "stream 3, no error");

        rig.gate.open();
        assert_eq!(peer.body(1), "passed");
        assert_eq!(peer.rest(), []);
        drop(peer);
        rig.finish();
    }

    fn a_drain_does_not_wait_long_for_peers_that_say_nothing() {
        let rig = Rig::web(|web| web.h2c());
        let _silent = rig.admit();
        let mut idle = Frames::open(rig.connect(), &[]);
        assert_eq!(idle.get(1, "/ping"), "pong");
        rig.finish();
        assert!(idle.rest().contains(&GOAWAY));
    }

    fn a_drain_that_runs_out_cancels_the_handlers() {
        let rig = Rig::web(|web| web.h2c());
        let mut peer = Frames::open(rig.connect(), &[]);
        peer.send_get(1, "/gate");
        rig.cancel_one_gated_handler();
    }
}

scenario! {
    fn a_burst_of_cancelled_requests_ends_only_those() {
        let rig = Rig::web(|web| web.h2c());
        let mut burst = Frames(std::io::Cursor::new(Vec::new()));
        for stream in (1..10_000).step_by(2) {
            burst.send_get(stream, "/ping");
            burst.send(RST_STREAM, 0, stream, &CANCEL);
        }
        let mut peer = Frames::open(rig.connect(), &[]);
        peer.0.write_all(burst.0.get_ref()).unwrap();
        assert_eq!(peer.get(10_001, "/ping"), "pong");
        drop(peer);
        rig.finish();
    }

    fn a_head_of_twice_the_limit_gets_431() {
        const CONTINUATION: u8 = 9;
        let rig = Rig::web(|web| web.h2c());
        let mut peer = Frames::open(rig.connect(), &[]);
        // GET, http, / and an authority; then fields of 100 bytes.
        peer.send(HEADERS, END_STREAM, 1, b"\x82\x86\x84\x01\x01a");
        let fields = [&b"\0\x01x\x60"[..], &[b'y'; 0x60]].concat().repeat(150);
        (1..=8).for_each(|count| peer.send(CONTINUATION, if count == 8 { END_HEADERS } else { 0 }, 1, &fields));
        assert!(peer.body(1).starts_with("431"));
        assert_eq!(peer.get(3, "/ping"), "pong");
        drop(peer);
        rig.finish();
    }

    fn what_a_handler_has_flushed_arrives_before_its_failure() {
        use crate::call::*;
        for data in [&b""[..], b"so far"] {
            let site = Site::new(Protocol::Http2, |web| web.on_error(|_| ()), move |_, responder, _| {
                responder.stream(sapwood::web::Response::new(()), |body| {
                    body.write_all(data)?;
                    body.flush()?;
                    Err(std::io::Error::other("no more"))
                })
            });
            for _ in 0..20 {
                let mut call = site.call("GET", "/", &[]);
                assert_eq!(call.status(), 200);
                call.expect(data);
                assert_eq!(call.rest(), None);
            }
            site.finish(());
        }
    }
}
