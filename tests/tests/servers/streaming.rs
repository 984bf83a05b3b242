//! Streamed bodies: flushes, back-pressure, deadlines, failures and the drain.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use sapwood::web::http::HeaderMap;
use sapwood::web::{self, Responder, Response, ResponseBody, StreamingRequest};
use sapwood::{deadline, thread};
use sapwood_tests::{scenario, simulated_scenario, until};

use crate::call::*;
use crate::client::Client;
use crate::frames::*;
use crate::rig::*;

/// A site that answers with what `write` writes. `X-Length` sets the response's `Content-Length`.
fn writer(
    protocol: Protocol,
    configure: impl FnOnce(web::Builder) -> web::Builder,
    write: impl Fn(&mut ResponseBody, &str, &Gate) -> io::Result<()> + Send + Sync + 'static,
) -> Site {
    Site::new(protocol, configure, move |request, responder, gate| {
        let mut head = Response::new(());
        if let Some(length) = request.headers().get("x-length") {
            head.headers_mut().insert("content-length", length.clone());
        }
        responder.stream(head, |body| write(body, request.uri().path(), gate))
    })
}

fn endless(body: &mut ResponseBody, _: &str, _: &Gate) -> io::Result<()> {
    loop {
        body.write_all(&vec![b'x'; BUFFERED])?;
    }
}

pub fn count(mut request: StreamingRequest, responder: Responder, _: &Gate) -> io::Result<()> {
    let length = io::copy(request.body_mut(), &mut io::sink())?;
    responder.send(Response::new(length.to_string()))
}

/// Waits until `progress` has begun and then stopped, and returns where.
fn plateau(progress: &AtomicUsize) -> usize {
    until(|| progress.load(SeqCst) > 0);
    loop {
        let before = progress.load(SeqCst);
        thread::sleep(SHORT);
        if progress.load(SeqCst) == before {
            return before;
        }
    }
}

simulated_scenario! {
    fn each_piece_goes_in_and_comes_out_before_the_next_and_trailers_follow() {
        for protocol in PROTOCOLS {
            let site = Site::new(protocol, |web| web.max_body_bytes(1), |mut request, responder, _| {
                let head = Response::builder().header("trailer", "sum").body(()).unwrap();
                responder.stream(head, |body| {
                    let mut buf = [0; 100];
                    body.flush()?;
                    while let length @ 1.. = request.body_mut().read(&mut buf)? {
                        body.write_all(&buf[..length])?;
                        body.flush()?;
                    }
                    body.set_trailers(request.body().trailers().map_or_else(HeaderMap::new, Clone::clone));
                    Ok(())
                })
            });
            let mut call = site.call("POST", "/", &[("te", "trailers"), ("expect", "100-continue")]);
            assert_ne!(call.status(), 200, "100 Continue comes first");
            assert_eq!(call.status(), 200);
            for piece in [&b"one"[..], b"two", &[3; 1000]] {
                call.upload(piece);
                call.expect(piece);
            }
            call.end_upload_with("sum", "~~~");
            assert_eq!(call.rest().unwrap(), b"");
            // The second is `~~~` in HPACK's Huffman code.
            let endings: [&[u8]; 2] = [b"sum: ~~~\r\n", &[0xff, 0xef, 0xff, 0x7f, 0xfb]];
            assert!(call.trailers.ends_with(endings[usize::from(site.is_http2)]), "{:?}", call.trailers);
            site.finish(call);
        }
    }

    fn a_client_that_goes_away_fails_a_read_and_a_write() {
        for protocol in PROTOCOLS {
            let site = Site::new(protocol, |web| web, |mut request, responder, gate| {
                if request.method() == "POST" {
                    request.body_mut().read_exact(&mut [0; 4])?;
                    gate.pass();
                    assert!(request.body_mut().read(&mut [0]).is_err());
                    return count(request, responder, gate);
                }
                // It never flushes, and would take hours to fill a buffer.
                responder.stream(Response::new(()), |body| loop {
                    body.write_all(b"x")?;
                    thread::sleep(SHORT);
                })
            });
            site.rig.gate.open();
            let mut call = site.call("POST", "/", &[]);
            call.upload(b"half");
            site.rig.gate.until_arrivals(1);
            drop(call);
            assert_eq!(site.outcome(), Err(ErrorKind::UnexpectedEof));

            assert_eq!(site.call("GET", "/", &[]).status(), 200);
            assert_eq!(site.outcome(), Err(ErrorKind::BrokenPipe));
            site.finish(());
        }
    }
}

scenario! {
    fn one_task_reads_a_request_while_another_is_blocked_on_its_response() {
        for protocol in SAMPLE {
            let site = Site::new(protocol, |web| web, |mut request, responder, gate| {
                thread::scope(|scope| {
                    let write = |body: &mut ResponseBody| body.write_all(&vec![0; BIG]);
                    let writer = scope.spawn(move || responder.stream(Response::new(()), write));
                    while request.body_mut().read(&mut [0])? == 1 {
                        gate.pass();
                    }
                    gate.pass();
                    writer.join().unwrap()
                })
            });
            site.rig.gate.open();
            let mut call = site.call("POST", "/", &[]);
            assert_eq!(call.status(), 200);
            for count in 1..=20 {
                call.upload(b"x");
                site.rig.gate.until_arrivals(count);
            }
            call.end_upload();
            site.rig.gate.until_arrivals(21);
            assert_eq!(call.rest().unwrap().len(), BIG);
            assert_eq!(site.outcome(), Ok(()));
            site.finish(call);
        }
    }

    fn a_writer_waits_for_a_client_that_is_not_reading() {
        for protocol in SAMPLE {
            let written = Arc::new(AtomicUsize::new(0));
            let progress = Arc::clone(&written);
            let site = writer(protocol, |web| web, move |body, _, _| {
                while progress.load(SeqCst) < BIG {
                    body.write_all(&[0; 4096])?;
                    progress.fetch_add(4096, SeqCst);
                }
                Ok(())
            });
            let mut call = site.call("GET", "/", &[]);
            assert!(plateau(&written) < BIG);
            assert_eq!(call.text().len(), BIG);
            site.finish(call);
        }
    }

    fn small_http2_frames_do_not_pile_up_behind_a_full_socket() {
        let flushed = Arc::new(AtomicUsize::new(0));
        let progress = Arc::clone(&flushed);
        let site = writer(Protocol::Http2, |web| web, move |body, path, gate| {
            if path == "/large" {
                return io::copy(&mut Counting(&progress), body).map(drop);
            }
            gate.pass();
            loop {
                body.write_all(b"x")?;
                body.flush()?;
                progress.fetch_add(1, SeqCst);
            }
        });
        let mut peer = Frames::open_wide(site.connect());
        peer.send_get(1, "/small");
        site.rig.gate.until_arrivals(1);
        peer.send_get(3, "/large");
        plateau(&flushed);
        flushed.store(0, SeqCst);
        site.rig.gate.open();
        // A late acknowledgement can make room in the socket for some more.
        assert!(plateau(&flushed) < 100_000);
        site.finish(peer);
    }

    fn small_http2_frames_wait_for_a_handler_that_is_not_reading() {
        let site = Site::new(Protocol::Http2, |web| web, |request, responder, gate| {
            gate.pass();
            count(request, responder, gate)
        });
        let mut call = site.call("POST", "/", &[]);
        (0..20_000).for_each(|_| call.upload(&[0; 32]));
        call.end_upload();
        // Time for the server to read them all, if it has not yet. The test passes without it too.
        thread::sleep(SHORT);
        site.rig.gate.open();
        assert_eq!(call.text(), "640000");
        site.finish(call);
    }

    fn a_streamed_refusal_of_an_expected_body_closes_the_connection() {
        let site = Site::new(Protocol::Http1, |web| web, |_request, responder, _| {
            let head = Response::builder().status(404).body(()).unwrap();
            responder.stream(head, |body| body.write_all(b"no").and_then(|()| body.flush()))
        });
        let mut peer = site.connect();
        peer.send("POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n");
        assert!(peer.answer().head.contains("connection: close"));
        site.finish(peer);
    }

    fn what_follows_an_ignored_body_does_not_cut_the_response() {
        let site = Site::new(Protocol::Http1, |web| web, |_, responder, _| {
            responder.send(Response::new(vec![b'x'; BIG]))
        });
        for next in ["nonsense\r\n\r\n", "GET / HT"] {
            let (mut peer, body) = (site.rig.connect(), "b".repeat(20_000));
            peer.send(&format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 20000\r\n\r\n{body}{next}"));
            peer.shutdown(std::net::Shutdown::Write).unwrap();
            assert!(peer.answer().body == "x".repeat(BIG));
        }
        site.finish(());
    }

    fn an_http1_client_waits_for_a_handler_that_is_not_reading() {
        let site = Site::new(Protocol::Http1, |web| web, |mut request, responder, gate| {
            request.body_mut().read_exact(&mut [0])?;
            gate.pass();
            count(request, responder, gate)
        });
        let (mut call, sent) = (site.call("POST", "/", &[]), AtomicUsize::new(0));
        thread::scope(|scope| {
            scope.spawn(|| {
                while sent.fetch_add(BUFFERED, SeqCst) < BIG {
                    call.upload(&vec![0; BUFFERED]);
                }
                call.end_upload();
            });
            assert!(plateau(&sent) < BIG);
            site.rig.gate.open();
        });
        assert_eq!(call.text(), (BIG - 1).to_string());
        site.finish(call);
    }

    fn a_stream_has_a_deadline_for_each_read_and_not_for_all_of_them() {
        const LIMIT: Duration = Duration::from_millis(500);
        for protocol in [Protocol::Http1, Protocol::Http2] {
            let site = Site::new(protocol, |web| web.body_timeout(LIMIT), |mut request, responder, gate| {
                let error = deadline::within(Duration::ZERO, || request.body_mut().read(&mut [0]));
                assert!(sapwood::WaitError::of(&error.unwrap_err()).is_some());
                gate.pass();
                thread::sleep(LIMIT);
                request.body_mut().read_exact(&mut [0; 4])?;
                gate.pass();
                count(request, responder, gate)
            });
            let mut call = site.call("POST", "/", &[]);
            site.rig.gate.until_arrivals(1);
            call.upload(b"some");
            site.rig.gate.open();
            assert_eq!(call.text(), "408 Request Timeout\n");
            assert_eq!((site.outcome(), site.rig.gate.arrivals()), (Err(ErrorKind::TimedOut), 2));
            site.finish(call);
        }
    }

    fn a_writer_gives_up_on_a_client_that_takes_nothing() {
        for protocol in PROTOCOLS {
            let site = writer(protocol, |web| web.write_timeout(SHORT), endless);
            let mut call = site.call("GET", "/", &[]);
            assert_eq!(site.outcome(), Err(ErrorKind::TimedOut));
            site.rig.until_inflight(0);
            assert_eq!((call.status(), call.rest()), (200, None));
            site.finish(call);
        }
    }

    fn a_response_that_fails_midway_does_not_look_complete() {
        for protocol in PROTOCOLS {
            let site = writer(protocol, |web| web, |body, path, gate| {
                body.write_all(b"half")?;
                body.flush()?;
                gate.pass();
                let _ = body.write_all(b"rest");
                match path {
                    "/error" => Err(ErrorKind::Other.into()),
                    "/panic" => std::panic::resume_unwind(Box::new(())),
                    _ => Ok(()),
                }
            });
            let cases: [(_, &[_]); 5] = [
                ("/error", &[]),
                ("/panic", &[]),
                ("/error", &[("x-length", "8")]),
                ("/ok", &[("x-length", "9")]),
                ("/ok", &[("x-length", "7")]),
            ];
            let mut calls = cases.map(|(path, fields)| site.call("GET", path, fields));
            for call in &mut calls {
                assert_eq!(call.status(), 200);
                call.expect(b"half");
            }
            site.rig.gate.open();
            assert_eq!(calls.map(|mut call| call.rest()), [const { None }; 5]);
            site.finish(());
        }
    }

    fn writes_of_every_size_arrive_in_order_and_the_last_byte_waits_for_success() {
        const SIZES: [usize; 8] = [1, 40_000, 7, 30_000, 30_000, 30_000, 300_000, 70_000];
        let pieces = || (0..).zip(SIZES).map(|(byte, size)| vec![byte; size]);
        let whole = pieces().collect::<Vec<_>>().concat();
        for protocol in PROTOCOLS {
            let site = writer(protocol, |web| web, move |body, path, gate| {
                pieces().try_for_each(|piece| body.write_all(&piece))?;
                if path == "/ok" {
                    return Ok(());
                }
                gate.pass();
                Err(ErrorKind::Other.into())
            });
            let length = whole.len().to_string();
            for fields in [&[][..], &[("x-length", &length[..])]] {
                assert!(site.call("GET", "/ok", fields).text().as_bytes() == whole);
            }
            let mut call = site.call("GET", "/error", &[("x-length", &length)]);
            assert_eq!(call.status(), 200);
            call.expect(&whole[..whole.len() - 1]);
            site.rig.gate.open();
            assert_eq!(call.rest(), None);
            site.finish(call);
        }
    }

    fn a_body_that_only_a_close_can_end_is_reset_if_it_fails() {
        let site = writer(Protocol::Http1, |web| web, |body, path, _| {
            body.write_all(&vec![b'x'; BUFFERED / 16])?;
            body.flush()?;
            if path == "/ok" { Ok(()) } else { Err(ErrorKind::Other.into()) }
        });
        for (path, ending) in [("/ok", Ok(())), ("/error", Err(ErrorKind::ConnectionReset))] {
            let (mut peer, mut body) = (site.connect(), Vec::new());
            peer.send(&format!("GET {path} HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"));
            assert!(peer.answer().head.contains("connection: close\r\n"));
            assert_eq!(peer.read_to_end(&mut body).map(drop).map_err(|error| error.kind()), ending);
            assert_eq!(body.len(), BUFFERED / 16);
        }
        site.finish(());
    }

    fn a_handler_that_sends_nothing_gets_a_500_and_head_gets_no_body() {
        for protocol in PROTOCOLS {
            let site = writer(protocol, |web| web, |_, _, gate| {
                gate.pass();
                Err(ErrorKind::Other.into())
            });
            let mut call = site.call("HEAD", "/", &[("x-length", "12")]);
            assert_eq!((call.status(), site.outcome()), (200, Ok(())));
            assert!(site.is_http2 || call.head.contains("content-length: 12\r\n"));
            assert_eq!(site.call("GET", "/", &[("x-length", "many")]).status(), 500);
            assert_eq!((site.outcome(), site.rig.gate.arrivals()), (Err(ErrorKind::InvalidInput), 0));
            site.rig.gate.open();
            assert_eq!(site.call("GET", "/", &[]).text(), "500 Internal Server Error\n");
            site.finish(call);
        }
    }

    fn a_body_that_came_uninvited_is_not_lost_when_the_response_starts_first() {
        let site = Site::new(Protocol::Http1, |web| web, |mut request, responder, _| {
            responder.stream(Response::new(()), |body| {
                body.flush()?;
                io::copy(request.body_mut(), body).map(drop)
            })
        });
        for expectation in ["100-continue", "other"] {
            let mut peer = site.connect();
            peer.send(&format!("POST / HTTP/1.1\r\nHost: a\r\nConnection: close\r\nExpect: {expectation}\r\nContent-Length: 4\r\n\r\nbody"));
            assert!(io::read_to_string(peer).unwrap().ends_with("\r\nbody\r\n0\r\n\r\n"));
        }
        site.finish(());
    }

    fn trailers_can_be_read_after_a_response_of_declared_length() {
        let site = Site::new(Protocol::Http1, |web| web, |mut request, responder, _| {
            responder.stream(Response::builder().header("content-length", 2).body(()).unwrap(), |body| {
                body.write_all(b"ok").and_then(|()| body.flush())?;
                request.body_mut().read_whole()?;
                assert_eq!(request.body().trailers().unwrap()["sum"], "1");
                Ok(())
            })
        });
        let mut call = site.call("POST", "/", &[]);
        assert_eq!(call.text(), "ok");
        call.end_upload_with("sum", "1");
        assert_eq!(site.outcome(), Ok(()));
        site.finish(call);
    }

    fn what_follows_a_discarded_chunked_body_never_reaches_the_request_of_another_client() {
        let site = Site::new(Protocol::Http1, |web| web, |request, responder, _| {
            if request.method() == "GET" {
                return responder.send(Response::new(format!("{}\n", request.uri())));
            }
            // More than the sockets hold, so the server discards the body while its last write waits.
            let trailers = [("sum".parse().unwrap(), "1".repeat(16 << 20).parse().unwrap())];
            responder.stream(Response::builder().header("trailer", "sum").body(()).unwrap(), |body| {
                body.set_trailers(HeaderMap::from_iter(trailers));
                Ok(())
            })
        });
        let mut first = site.connect();
        first.send("POST / HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nTransfer-Encoding: chunked\r\n\r\n\
            0\r\nT: x\r\n\r\nGET /first HTTP/1.1\nHost: a\n\nGET /unfinished HTTP/1.1\nX: ");
        let mut lines = io::BufReader::new(first).lines();
        // Without trailers that outlast the sockets, the connection would have ended instead.
        assert!(lines.any(|line| line.unwrap() == "/first"));
        (0..8).for_each(|_| assert_eq!(site.connect().get("/other").body, "/other\n"));
        site.finish(lines);
    }

    fn streamed_responses_keep_a_connection_and_their_order() {
        let site = writer(Protocol::Http1, |web| web, |body, path, _| body.write_all(&path.as_bytes()[1..]));
        let mut call = site.call("GET", "/a", &[]);
        let requests = "GET /bc HTTP/1.1\r\nHost: a\r\nX-Length: 2\r\n\r\n\
            GET / HTTP/1.1\r\nHost: a\r\nX-Length: 0\r\n\r\nGET / HTTP/1.1\r\nHost: a\r\n\r\n";
        call.io.get_mut().send(&requests.repeat(10));
        assert_eq!(call.text(), "a");
        (0..10).for_each(|_| assert_eq!([(); 3].map(|()| call.text()), ["bc", "", ""]));
        site.finish(call);
    }

    fn a_stream_can_finish_in_a_drain_and_is_cancelled_and_counted_if_it_does_not() {
        for protocol in PROTOCOLS {
            let site = writer(protocol, |web| web, |body, _, gate| {
                body.flush()?;
                gate.pass();
                body.write_all(b"goodbye")
            });
            let mut call = site.call("GET", "/", &[]);
            assert_eq!(call.status(), 200);
            site.rig.begin_drain();
            site.rig.gate.open();
            assert_eq!(call.rest().unwrap(), b"goodbye");
            site.finish(call);

            let site = writer(protocol, |web| web, endless);
            let mut call = site.call("GET", "/", &[]);
            assert_eq!(call.status(), 200);
            site.rig.shutdown.set_grace(SHORT);
            site.rig.shutdown.request();
            assert!(site.outcome().is_err());
            assert_eq!(call.rest(), None);
            assert_eq!(site.rig.join().unwrap(), 1);
        }
    }
}

/// Endless input that counts its reads.
struct Counting<'a>(&'a AtomicUsize);

impl Read for Counting<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.fetch_add(1, SeqCst);
        io::repeat(0).read(buf)
    }
}

scenario! {
    fn a_responses_extensions_are_dropped_on_the_handlers_own_stack() {
        #[derive(Clone)]
        struct Guard(sapwood::channel::Sender<bool>);
        impl Drop for Guard {
            fn drop(&mut self) {
                let here = std::hint::black_box(&raw const self).addr();
                self.0.send(sapwood::vm::stack_bounds().contains(&here)).unwrap();
            }
        }
        let (report, reports) = sapwood::channel::unbounded();
        let site = Site::new(Protocol::Http1, |web| web, move |_, responder, _| {
            let mut response = Response::new("");
            response.extensions_mut().insert(Guard(report.clone()));
            responder.send(response)
        });
        assert_eq!(site.call("GET", "/", &[]).status(), 200);
        assert!(reports.recv().unwrap());
        site.finish(());
    }
}
