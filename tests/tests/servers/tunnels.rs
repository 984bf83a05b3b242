//! Upgrades and `CONNECT`.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use sapwood::web::{self, Responder, Response, StreamingRequest, Upgraded};
use sapwood::{cancel, thread};
use sapwood_tests::{scenario, simulated_scenario};
use tungstenite::Message;
use tungstenite::protocol::Role;

use crate::call::*;
use crate::client::Client;
use crate::frames::*;
use crate::rig::*;

/// A site that accepts every tunnel, and reports how `run` ended.
fn tunnels(
    protocol: Protocol,
    configure: impl FnOnce(web::Builder) -> web::Builder,
    run: impl Fn(&Upgraded, &Gate) -> io::Result<()> + Send + Sync + 'static,
) -> Site {
    Site::new(protocol, configure, move |_, responder, gate| {
        responder.upgrade(Response::new(()), |stream| run(stream, gate))
    })
}

fn copy_back(stream: &Upgraded, _: &Gate) -> io::Result<()> {
    io::copy(&mut { stream }, &mut { stream }).map(drop)
}

fn websocket(request: StreamingRequest, responder: Responder, _: &Gate) -> io::Result<()> {
    let head = tungstenite::handshake::server::create_response(&request.map(drop)).unwrap();
    responder.upgrade(head, |stream| {
        let mut socket = tungstenite::WebSocket::from_raw_socket(stream, Role::Server, None);
        loop {
            match socket.read() {
                Ok(Message::Close(_)) => return Ok(()),
                Ok(message) => socket.send(message).unwrap(),
                Err(tungstenite::Error::Io(error)) if error.kind() == ErrorKind::Interrupted => {
                    socket.close(None).unwrap();
                }
                Err(error) => return Err(io::Error::other(error)),
            }
        }
    })
}

simulated_scenario! {
    fn a_tunnel_starts_with_what_came_with_its_request_and_ends_one_way_at_a_time() {
        for protocol in PROTOCOLS {
            let site = tunnels(protocol, |web| web, |mut stream, _| {
                let mut early = [0; 5];
                stream.read_exact(&mut early)?;
                stream.write_all(&early)?;
                stream.finish()?;
                assert_eq!(stream.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
                assert_eq!(io::read_to_string(stream)?, "late");
                Ok(())
            });
            let mut call = site.tunnel(b"early");
            assert_eq!(call.rest().unwrap(), b"early");
            call.upload(b"late");
            call.end_upload();
            assert_eq!(site.outcome(), Ok(()));
            site.finish(call);
        }
    }

    fn a_tunnel_holds_its_slot_carries_on_in_a_drain_and_is_cancelled_at_its_end() {
        for protocol in PROTOCOLS {
            let cap = sapwood::serve::Cap::refuse(1);
            let site = tunnels(protocol, |web| web.cap(&cap), copy_back);
            let mut call = site.tunnel(b"a");
            call.expect(b"a");
            assert_eq!(cap.available(), 0);
            site.rig.shutdown.set_grace(SHORT);
            site.rig.shutdown.request();
            assert_eq!(site.outcome(), Err(ErrorKind::Other), "cancelled, and not interrupted");
            assert_eq!(call.rest(), None);
            assert_eq!(site.rig.join().unwrap(), 1);
        }
    }

    fn streams_that_the_grace_period_ends_do_not_blame_the_client() {
        let site = tunnels(Protocol::Http2, |web| web, |mut stream, _| {
            stream.write_all(b"a")?;
            // The shield makes the connection's end reach the handler before its own cancellation.
            cancel::shield(|| match io::copy(&mut stream, &mut io::sink()) {
                Err(error) if error.kind() == ErrorKind::Other => stream.write_all(b"b"),
                read => read.map(drop),
            })
        });
        let mut call = site.tunnel(b"");
        call.expect(b"a");
        site.rig.shutdown.set_grace(SHORT);
        site.rig.shutdown.request();
        assert_eq!(site.outcome(), Err(ErrorKind::Other), "the read and the write are cancelled");
        assert_eq!(site.rig.join().unwrap(), 1);
    }
}

scenario! {
    fn one_task_reads_a_tunnel_while_another_is_blocked_writing_it() {
        for protocol in SAMPLE {
            let site = tunnels(protocol, |web| web, |stream, gate| {
                thread::scope(|scope| {
                    let writer = scope.spawn(|| { stream }.write_all(&vec![7; BIG]));
                    for _ in 0..20 {
                        { stream }.read_exact(&mut [0])?;
                        gate.pass();
                    }
                    writer.join().unwrap()
                })
            });
            site.rig.gate.open();
            let mut call = site.tunnel(b"");
            for count in 1..=20 {
                call.upload(b"x");
                site.rig.gate.until_arrivals(count);
            }
            assert_eq!(call.rest().unwrap().len(), BIG);
            assert_eq!(site.outcome(), Ok(()));
            site.finish(call);
        }
    }

    fn a_tunnel_that_fails_is_reset_after_what_it_sent() {
        for protocol in PROTOCOLS {
            let site = tunnels(protocol, |web| web, |mut stream, gate| {
                stream.write_all(b"half")?;
                gate.pass();
                Err(ErrorKind::Other.into())
            });
            let mut call = site.tunnel(b"");
            call.expect(b"half");
            site.rig.gate.open();
            assert_eq!(call.rest(), None);
            site.finish(call);
        }
    }

    fn a_tunnel_times_out_only_when_both_directions_are_silent() {
        const IDLE: Duration = Duration::from_millis(500);
        for protocol in [Protocol::Http1, Protocol::Http2] {
            let site = tunnels(protocol, |web| web.idle_timeout(IDLE), |mut stream, gate| {
                assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::TimedOut);
                thread::scope(|scope| {
                    let writer = scope.spawn(move || stream.write_all(&vec![0; BIG]));
                    gate.pass();
                    stream.read_exact(&mut [0]).and(writer.join().unwrap())
                })
            });
            let mut call = site.tunnel(b"");
            call.expect(&[0]);
            site.rig.gate.open();
            thread::sleep(2 * IDLE);
            call.upload(b"x");
            assert_eq!(call.rest().unwrap().len(), BIG - 1);
            assert_eq!(site.outcome(), Ok(()));
            site.finish(call);
        }
    }

    fn tungstenite_echoes_and_says_goodbye_in_a_drain() {
        for protocol in HTTP1 {
            let site = Site::new(protocol, |web| web, websocket);
            let (mut socket, _) = tungstenite::client("ws://test/", site.connect()).unwrap();
            for message in [Message::text("hello"), Message::binary(vec![1; BUFFERED])] {
                socket.send(message.clone()).unwrap();
                assert!(socket.read().unwrap() == message);
            }
            site.rig.shutdown.request();
            assert_eq!(socket.read().unwrap(), Message::Close(None));
            assert!(matches!(socket.read(), Err(tungstenite::Error::ConnectionClosed)));
            assert_eq!(site.outcome(), Ok(()));
            site.finish(socket);
        }
    }

    fn an_upgrade_that_does_not_fit_its_request_is_an_error() {
        let site = Site::new(Protocol::Http1, |web| web, |request, responder, _| {
            let head = Response::builder().status(&request.uri().path()[1..]);
            responder.upgrade(head.body(()).unwrap(), |_| Ok(()))
        });
        for (request, status) in [
            ("/101 HTTP/1.1\r\nHost: a\r\n\r\n", 500),
            ("/101 HTTP/1.0\r\nUpgrade: x\r\n\r\n", 500),
            ("/200 HTTP/1.1\r\nHost: a\r\nUpgrade: x\r\n\r\n", 500),
            ("/101 HTTP/1.1\r\nHost: a\r\nUpgrade: x\r\nContent-Length: 1\r\n\r\nx", 400),
        ] {
            let mut peer = site.connect();
            peer.send(&format!("GET {request}"));
            assert_eq!(peer.answer().status, status, "{request:?}");
            assert_eq!(site.outcome(), Err(ErrorKind::InvalidInput));
        }
        site.finish(());
    }

    fn a_handler_that_accepts_a_tunnel_does_not_reset_other_streams() {
        const BATCH: u32 = 40;
        let builder = web::Server::builder().timeout(LONG).h2c();
        let rig = Rig::web_with(builder, |_| Response::default());
        // HPACK: literal methods and authorities, and the indexed `http` and `/`.
        let (connect, get) = (b"\x02\x07CONNECT\x01\x03a:1", b"\x82\x86\x84\x01\x01a");
        for _ in 0..10 {
            let mut peer = Frames::open(rig.connect(), &[]);
            let pair = |n: u32| {
                let tunnel = encode(HEADERS, END_HEADERS, 4 * n + 1, connect);
                [tunnel, encode(HEADERS, END_HEADERS | END_STREAM, 4 * n + 3, get)].concat()
            };
            peer.0.write_all(&(0..BATCH).flat_map(pair).collect::<Vec<_>>()).unwrap();
            let answers = std::iter::from_fn(|| peer.read())
                .filter(|frame| frame.stream % 4 == 3)
                .take(BATCH as usize);
            assert_eq!(answers.filter(|frame| frame.kind == HEADERS).count(), BATCH as usize);
        }
        rig.finish();
    }
}
