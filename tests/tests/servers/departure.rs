//! A client's leaving cancels its streaming handler, and a half-close does not.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use sapwood::net::TcpStream;
use sapwood::web::{self, Responder, Response, StreamingRequest};
use sapwood::{cancel, thread};
use sapwood_tests::{scenario, simulated_scenario};
use socket2::SockRef;

use crate::call::*;
use crate::client::Client;
use crate::frames::*;
use crate::rig::*;

/// Waits at the gate, perhaps in the middle of a response, and fails if it was cancelled there.
fn quiet(request: StreamingRequest, responder: Responder, gate: &Gate) -> io::Result<()> {
    let wait = || (gate.pass(), cancel::check()).1;
    let media_type = match request.uri().path() {
        "/events" => "Text/Event-Stream; charset=utf-8",
        "/text" => "text/plain",
        "/after" => {
            return responder
                .send(Response::new("early"))
                .and_then(|()| Ok(wait()?));
        }
        _ => {
            return wait()
                .map_err(Into::into)
                .and_then(|()| responder.send(Response::new("late")));
        }
    };
    let head = Response::builder()
        .header("content-type", media_type)
        .body(());
    responder.stream(head.unwrap(), |body| {
        body.flush()?;
        wait()?;
        body.write_all(b"late")
    })
}

const CANCELLED: Result<(), ErrorKind> = Err(ErrorKind::Other);

fn reset(peer: TcpStream) {
    SockRef::from(&peer)
        .set_linger(Some(Duration::ZERO))
        .unwrap();
}

simulated_scenario! {
    fn leaving_a_quiet_event_stream_frees_its_slot() {
        for protocol in PROTOCOLS {
            let site = Site::new(protocol, |web| web, quiet);
            let mut call = site.call("GET", "/events", &[]);
            assert_eq!(call.status(), 200);
            site.rig.gate.until_arrivals(1);
            drop(call);
            assert_eq!(site.outcome(), CANCELLED);
            site.rig.until_inflight(0);
            site.finish(());
        }
    }

    fn a_client_that_only_half_closes_gets_its_answer() {
        for (protocol, path) in PROTOCOLS.into_iter().flat_map(|it| [(it, "/"), (it, "/text")]) {
            let site = Site::new(protocol, |web| web, quiet);
            let mut call = site.call("GET", path, &[]);
            call.io.get_mut().close_output();
            site.rig.gate.until_arrivals(1);
            thread::sleep(2 * SHORT);
            site.rig.gate.open();
            assert_eq!((call.text().as_str(), site.outcome()), ("late", Ok(())));
            site.finish(call);
        }
    }

    fn after_the_end_of_input_a_handler_has_the_idle_timeout_to_send_something() {
        for protocol in [Protocol::Http1, Protocol::Http2] {
            let site = Site::new(protocol, |web| web.idle_timeout(2 * SHORT), quiet);
            let mut call = site.call("GET", "/text", &[]);
            let start = Instant::now();
            call.io.get_mut().close_output();
            assert_eq!(site.outcome(), CANCELLED);
            assert!(start.elapsed() >= 2 * SHORT);
            site.finish(call);
        }
    }

    fn each_pipelined_handler_has_the_whole_idle_timeout() {
        let site = Site::new(Protocol::Http1, |web| web.idle_timeout(10 * SHORT), |_, responder, _| {
            thread::try_sleep(SHORT)?;
            responder.send(Response::new("done"))
        });
        let mut peer = site.connect();
        (0..15).for_each(|_| peer.send_get("/"));
        peer.close_output();
        (0..15).for_each(|_| assert_eq!(peer.answer().body, "done"));
        site.finish(peer);
    }

    fn an_http2_client_that_closes_in_a_drain_has_gone() {
        let site = Site::new(Protocol::Http2, |web| web, quiet);
        let mut peer = Frames::open(site.rig.connect(), &[]);
        peer.finish_handshake();
        peer.send_get(1, "/");
        site.rig.gate.until_arrivals(1);
        site.rig.begin_drain();
        peer.next(PING);
        drop(peer);
        assert_eq!(site.outcome(), CANCELLED);
        site.finish(());
    }

    fn an_http2_handler_is_cancelled_with_its_stream_or_its_connection() {
        let site = Site::new(Protocol::Http2, |web| web, quiet);
        let mut peer = Frames::open(site.rig.connect(), &[]);
        for (stream, path) in [(1, "/"), (3, "/text"), (5, "/")] {
            peer.send_get(stream, path);
        }
        site.rig.gate.until_arrivals(3);
        for stream in [1, 3] {
            peer.send(RST_STREAM, 0, stream, &[0, 0, 0, 8]);
            assert_eq!(site.outcome(), CANCELLED);
        }
        // With nothing unread, its close is only an end of input.
        peer.send(PING, 0, 0, &[0; 8]);
        peer.next(PING);
        drop(peer);
        assert_eq!(site.outcome(), CANCELLED);
        site.finish(());
    }
}

scenario! {
    fn a_reset_cancels_a_handler_that_owes_an_answer_and_no_other() {
        for (path, outcome) in [("/", CANCELLED), ("/text", CANCELLED), ("/after", Ok(()))] {
            let site = Site::new(Protocol::Http1, |web| web, quiet);
            let mut peer = site.rig.connect();
            peer.send_get(path);
            // A pipelined request, or an unread body, must not hide the reset.
            site.rig.gate.until_arrivals(1);
            peer.send("GET /");
            reset(peer);
            if outcome.is_ok() {
                thread::sleep(2 * SHORT);
                site.rig.gate.open();
            }
            assert_eq!(site.outcome(), outcome, "{path}");
            site.finish(());
        }
    }

    fn a_whole_body_handler_is_never_cut_off() {
        for h2c in [false, true] {
            let ((report, outcome), gate) = (sapwood::channel::unbounded(), Gate::default());
            let (builder, held) = (web::Server::builder(), gate.clone());
            let rig = Rig::web_with(if h2c { builder.h2c() } else { builder }, move |_| {
                held.pass();
                report.send(cancel::requested()).unwrap();
                Response::default()
            });
            let mut peer = rig.connect();
            if h2c { Frames::open(&peer, &[]).send_get(1, "/") } else { peer.send_get("/") }
            gate.until_arrivals(1);
            reset(peer);
            thread::sleep(2 * SHORT);
            gate.open();
            assert!(!outcome.recv().unwrap());
            rig.finish();
        }
    }

    fn http_is_served_on_a_unix_socket_where_a_close_is_certain() {
        use sapwood::os::unix::net::{UnixListener, UnixStream};
        let (directory, shutdown, gate) = (tempfile::tempdir().unwrap(), patient_shutdown(), Gate::default());
        let (path, held) = (directory.path().join("socket"), gate.clone());
        let server = web::Server::builder().shutdown(&shutdown).adopt_unix(UnixListener::bind(&path).unwrap());
        let serving = thread::spawn(|| server.unwrap().serve_streaming(move |mut request, responder| {
            assert_eq!(web::peer_addr(), None);
            match request.uri().path() {
                "/echo" => responder.send(Response::new(request.body_mut().read_whole()?)),
                _ => quiet(request, responder, &held),
            }
        }));
        let (mut peer, body) = (UnixStream::connect(&path).unwrap(), "x".repeat(BUFFERED));
        peer.send(&format!("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: {BUFFERED}\r\n\r\n{body}"));
        peer.shutdown(Shutdown::Write).unwrap();
        assert!(peer.answer().body == body);
        assert_eq!(peer.read(&mut [0]).unwrap(), 0);

        let mut peer = UnixStream::connect(&path).unwrap();
        peer.send_get("/");
        gate.until_arrivals(1);
        drop(peer);
        shutdown.request();
        assert_eq!(serving.join().unwrap().unwrap(), 0);
    }
}
