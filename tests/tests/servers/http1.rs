//! HTTP/1.1: answers, limits, deadlines and the drain.

use std::io::{self, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use sapwood::thread;
use sapwood_tests::scenario;

use crate::client::Client;
use crate::rig::*;

/// Sends a byte every few milliseconds until the server answers or closes.
fn trickle(mut peer: &sapwood::net::TcpStream) {
    peer.set_read_timeout(Some(Duration::from_millis(10)))
        .unwrap();
    while peer
        .peek(&mut [0])
        .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    {
        let _ = peer.write(b"x");
    }
    peer.set_read_timeout(None).unwrap();
}

scenario! {
    fn one_connection_carries_requests_of_every_framing() {
        let rig = Rig::web(|web| web);
        let mut peer = rig.connect();
        assert_eq!(peer.get("/ping").body, "pong");
        assert_eq!(peer.get("/peer").body, peer.local_addr().unwrap().to_string());

        peer.send("POST /echo HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n");
        peer.send("2\r\nab\r\n1\r\nc\r\n0\r\nTrailer: x\r\n\r\n");
        assert_eq!(peer.answer().body, "abc");

        peer.send("POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n");
        assert_eq!(peer.answer().status, 100);
        peer.send("hi");
        assert_eq!(peer.answer().body, "hi");

        peer.send(&"GET /ping HTTP/1.1\r\nHost: test\r\n\r\n".repeat(50));
        (0..50).for_each(|_| assert_eq!(peer.answer().body, "pong"));
        rig.finish();
    }

    fn nothing_that_one_client_has_sent_changes_the_answer_to_another() {
        let rig = Rig::web(|web| web);
        let ping = "GET /ping HTTP/1.1\r\nHost: test\r\n\r\n";
        // Each of these has had an answer and is still connected. Two have begun another request.
        let (mut old, mut chunked, mut slow) = (rig.connect(), rig.connect(), rig.connect());
        let assert_others_are_served = || {
            for _ in 0..8 {
                let mut other = rig.connect();
                other.send("GET /ping HTTP/1.1\r\nNo colon\r\n\r\n");
                assert!(other.answer().head.starts_with("http/1.1 400"));
                assert_eq!(rig.connect().get("/ping").body, "pong");
            }
        };
        old.send("GET /ping HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
        assert_eq!(old.answer().body, "pong");
        assert_others_are_served();

        chunked.send("POST /echo HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n");
        chunked.send("1\r\na\r\n0\r\n\r\nGET /pi");
        assert_eq!(chunked.answer().body, "a");
        slow.send(&format!("{ping}GET /pi"));
        assert_eq!(slow.answer().body, "pong");
        assert_others_are_served();

        for peer in [&mut chunked, &mut slow] {
            peer.send(&ping["GET /pi".len()..]);
            assert_eq!(peer.answer().body, "pong");
        }
        rig.finish();
    }

    fn a_panicking_handler_gives_a_500_and_the_connection_goes_on() {
        let rig = Rig::web(|web| web);
        let mut peer = rig.connect();
        assert_eq!(peer.get("/panic").status, 500);
        assert_eq!(peer.get("/ping").body, "pong");
        rig.finish();
    }

    fn a_client_that_half_closes_gets_its_answer() {
        let rig = Rig::web(|web| web);
        let mut peer = rig.connect();
        peer.send_get("/gate");
        peer.shutdown(Shutdown::Write).unwrap();
        rig.gate.until_arrivals(1);
        rig.gate.open();
        assert_eq!(peer.answer().body, "passed");
        peer.assert_eof();
        rig.finish();
    }

    fn malformed_requests_get_400() {
        let rig = Rig::web(|web| web);
        for request in [
            "nonsense\r\n\r\n",
            "GET /ping HTTP/1.1\r\nHost: test\r\nno colon\r\n\r\n",
            "POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
            "POST /echo HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
            "POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: 9\r\n\r\nshort",
        ] {
            let mut peer = rig.connect();
            peer.send(request);
            peer.shutdown(Shutdown::Write).unwrap();
            assert_eq!(peer.answer().status, 400, "{request:?}");
            peer.assert_eof();
        }
        rig.finish();
    }

    fn the_default_limits_are_64_kib_of_head_and_8_mib_of_body() {
        let rig = Rig::web(|web| web);
        for (length, status) in [(64 << 10, 200), ((64 << 10) + 1, 431), (1 << 20, 431)] {
            let (start, end) = ("GET /ping HTTP/1.1\r\nHost: test\r\nPadding: ", "\r\n\r\n");
            let mut peer = rig.connect();
            peer.send(&[start, &"x".repeat(length - start.len() - end.len()), end].concat());
            assert_eq!(peer.answer().status, status);
        }

        let body = "x".repeat(8 << 20);
        let mut peer = rig.connect();
        peer.send(&format!("POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
        assert!(peer.answer().body == body);
        let too_long = body.len() + 1;
        peer.send(&format!("POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: {too_long}\r\n"));
        peer.send("Expect: 100-continue\r\n\r\n");
        assert_eq!(peer.answer().status, 413);
        peer.assert_eof();
        drop(peer);
        rig.finish();
    }

    fn limits_can_be_set_and_hold_for_chunked_bodies() {
        let rig = Rig::web(|web| web.max_head_bytes(100).max_body_bytes(3));
        assert_eq!(rig.connect().get(&"/long".repeat(20)).status, 431);
        for (chunks, status) in [("2\r\nab\r\n1\r\nc", 200), ("2\r\nab\r\n2\r\ncd", 413)] {
            let mut peer = rig.connect();
            peer.send("POST /echo HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n");
            peer.send(&format!("{chunks}\r\n0\r\n\r\n"));
            assert_eq!(peer.answer().status, status);
        }
        rig.finish();
    }

    fn the_head_deadline_ends_a_silent_peer_and_a_trickle() {
        let rig = Rig::web(|web| web.head_timeout(SHORT));
        let start = Instant::now();
        rig.connect().assert_eof();
        assert!(start.elapsed() >= SHORT);

        let mut peer = rig.connect();
        trickle(&peer);
        peer.assert_dropped();
        rig.until_inflight(0);
        rig.finish();
    }

    fn a_later_head_has_the_head_deadline_and_not_the_idle_one() {
        let rig = Rig::web(|web| web.head_timeout(Duration::from_secs(1)));
        let mut peer = rig.connect();
        assert_eq!(peer.get("/ping").body, "pong");
        trickle(&peer);
        peer.assert_dropped();
        rig.finish();
    }

    fn the_idle_deadline_ends_a_kept_connection_but_not_a_slow_handler() {
        let rig = Rig::web(|web| web.timeout(SHORT).head_timeout(LONG));
        let mut peer = rig.connect();
        peer.send_get("/gate");
        thread::sleep(2 * SHORT);
        let start = Instant::now();
        rig.gate.open();
        assert_eq!(peer.answer().body, "passed");
        peer.assert_eof();
        assert!(start.elapsed() >= SHORT);
        rig.finish();
    }

    fn a_trickled_body_gets_408() {
        let rig = Rig::web(|web| web.body_timeout(SHORT));
        let mut peer = rig.connect();
        peer.send("POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: 1000000\r\n\r\n");
        trickle(&peer);
        assert_eq!(peer.answer().status, 408);
        drop(peer);
        rig.finish();
    }

    fn a_peer_that_does_not_read_loses_its_slot() {
        let rig = Rig::web(|web| web.write_timeout(SHORT));
        let mut peer = rig.admit();
        peer.send_get("/big");
        rig.until_inflight(0);
        assert!(io::copy(&mut peer, &mut io::sink()).unwrap() < BIG as u64);
        rig.finish();
    }

    fn a_drain_closes_idle_connections_at_once_and_silent_ones_after_a_last_call() {
        let rig = Rig::web(|web| web);
        let (mut idle, mut silent) = (rig.admit(), rig.admit());
        assert_eq!(idle.get("/ping").body, "pong");

        let start = Instant::now();
        rig.shutdown.request();
        idle.assert_eof();
        silent.assert_eof();
        assert!(start.elapsed() > Duration::from_millis(500));
        rig.finish();
    }

    fn a_drain_finishes_every_request_whose_first_bytes_have_arrived() {
        let rig = Rig::web(|web| web);
        let [mut first, mut later, mut pipelined, mut in_body, mut in_handler, mut in_write] =
            std::array::from_fn(|_| rig.admit());
        first.send("GET /pi");
        later.get("/ping");
        later.send("GET /pi");
        pipelined.send("GET /ping HTTP/1.1\r\nHost: test\r\n\r\nGET /pi");
        pipelined.answer();
        in_body.send("POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: 4\r\n\r\npo");
        in_handler.send_get("/gate");
        rig.gate.until_arrivals(1);
        in_write.send_get("/big");
        in_write.peek(&mut [0]).unwrap();

        // Once this has been closed, the time given to those that never spoke is over.
        let mut silent = rig.admit();
        rig.begin_drain();
        silent.assert_eof();
        rig.gate.open();

        let rest_of_head = "ng HTTP/1.1\r\nHost: test\r\n\r\n";
        for (mut peer, rest, body) in [
            (first, rest_of_head, "pong"),
            (later, rest_of_head, "pong"),
            (pipelined, rest_of_head, "pong"),
            (in_body, "ng", "pong"),
            (in_handler, "", "passed"),
        ] {
            peer.send(rest);
            let answer = peer.answer();
            assert_eq!(answer.body, body);
            assert!(answer.head.contains("\r\nconnection: close\r\n"), "{answer:?}");
            peer.assert_eof();
        }
        assert_eq!(in_write.answer().body.len(), BIG);
        in_write.assert_eof();
        rig.finish();
    }

    fn a_drain_that_runs_out_cancels_the_handler() {
        let rig = Rig::web(|web| web);
        let mut peer = rig.connect();
        peer.send_get("/gate");
        rig.cancel_one_gated_handler();
    }
}

scenario! {
    fn an_empty_line_after_a_body_leaves_the_connection_idle() {
        let rig = Rig::web(|web| web);
        let bodies = ["Content-Length: 2\r\n\r\nhi", "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"];
        let peers = bodies.map(|body| [("\r\n", ""), ("", "\r\n")].map(|(with, after)| {
            let mut peer = rig.connect();
            peer.send(&format!("POST /echo HTTP/1.1\r\nHost: a\r\n{body}{with}"));
            assert_eq!(peer.answer().body, "hi");
            peer.send(after);
            peer
        }));
        rig.begin_drain();
        peers.into_iter().flatten().for_each(|mut peer| peer.assert_eof());
        rig.finish();
    }

    fn messages_are_told_apart_however_their_bytes_are_split() {
        let rig = Rig::web(|web| web);
        let chunked = "Transfer-Encoding: chunked\r\n\r\n5\r\n\n\r\n\r\n\r\n0\r\nA: b\r\n\r\n";
        let all = format!(
            "POST /echo HTTP/1.1\r\nHost: a\r\n{chunked}POST /echo HTTP/1.1\nHost: a\nContent-Length: 2\n\n\n\n\
             \r\nGET /ping HTTP/1.1\r\nHost: a\r\n\r\n"
        );
        let mut peer = rig.connect();
        peer.set_nodelay(true).unwrap();
        for split in 0..all.len() {
            peer.send(&all[..split]);
            sapwood::thread::sleep(std::time::Duration::from_millis(1));
            peer.send(&all[split..]);
            assert_eq!([(); 3].map(|()| peer.answer().body), ["\n\r\n\r\n", "\n\n", "pong"], "{split}");
        }
        drop(peer);
        rig.finish();
    }

    fn a_handlers_transfer_encoding_does_not_spoil_a_whole_response() {
        let rig = Rig::web_with(sapwood::web::Server::builder(), |_| {
            let head = sapwood::web::Response::builder().header("transfer-encoding", "chunked");
            head.body("pong".into()).unwrap()
        });
        let mut peer = rig.connect();
        assert_eq!(peer.get("/").body, "pong");
        peer.send("HEAD / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
        let answer = std::io::read_to_string(peer).unwrap();
        assert!(answer.contains("content-length: 4\r\n") && answer.ends_with("\r\n\r\n"), "{answer}");
        rig.finish();
    }

    fn a_client_that_expects_more_than_continue_is_not_left_waiting() {
        let rig = Rig::web(|web| web);
        for expect in ["100-continue, foo", "100-continue\r\nExpect: foo"] {
            let mut peer = rig.connect();
            peer.send(&format!("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nExpect: {expect}\r\n\r\n"));
            assert_eq!(peer.answer().status, 417);
        }
        rig.finish();
    }
}
