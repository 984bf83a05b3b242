//! However a connection ends, its peer gets the whole of the last response.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use sapwood::net::TcpStream;
use sapwood::os::unix::net::{UnixListener, UnixStream};
use sapwood::serve::{Cap, Server};
use sapwood::thread;
use sapwood_tests::{each_config, scenario, simulated_scenario, until};
use socket2::SockRef;

use crate::client::Client;
use crate::frames::*;
use crate::rig::*;
use crate::tls::Identity;

/// Longer than a closing server waits for a peer that sends nothing.
const A_WHILE: Duration = Duration::from_millis(1500);

/// Connects with a small receive buffer, so that what is unread stays on the server's side.
fn narrow(rig: &Rig) -> TcpStream {
    let peer = rig.admit();
    SockRef::from(&peer)
        .set_recv_buffer_size(128 << 10)
        .unwrap();
    peer
}

/// Reads about 400 KiB a second for a time, and after that at full speed.
struct Slow<S> {
    stream: S,
    until: Instant,
}

fn slow<S>(stream: S, time: Duration) -> Slow<S> {
    Slow {
        stream,
        until: Instant::now() + time,
    }
}

impl<S: Read> Read for Slow<S> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let most = buf.len().min(16 << 10);
        let length = self.stream.read(&mut buf[..most])?;
        if length > 1000 && Instant::now() < self.until {
            thread::sleep(Duration::from_micros(length as u64 * 5 / 2));
        }
        Ok(length)
    }
}

impl<S: Write> Write for Slow<S> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.stream.write(buf)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

/// Counts the bytes up to an orderly end, and sends one more after each read.
fn read_while_sending(mut peer: impl Read + Write) -> usize {
    let (mut buf, mut total) = (vec![0; 16 << 10], 0);
    while let length @ 1.. = peer.read(&mut buf).unwrap() {
        total += length;
        let _ = peer.write(b"\n");
    }
    total
}

/// The length of stream 1's body, read as a client does that gives back window as it goes.
fn read_while_updating(peer: &mut Frames<impl Read + Write>) -> usize {
    let mut total = 0;
    loop {
        let data = peer.next(DATA);
        total += data.payload.len();
        if data.flags & END_STREAM != 0 {
            return total;
        }
        peer.send(
            WINDOW_UPDATE,
            0,
            0,
            &(data.payload.len() as u32).to_be_bytes(),
        );
    }
}

fn bare(handler: impl Fn(TcpStream) + Send + Sync + 'static) -> Rig {
    Rig::bare(Server::builder().shutdown(&patient_shutdown()), handler)
}

fn send_buffered(mut peer: &TcpStream) {
    peer.write_all(&vec![0; BUFFERED]).unwrap();
}

simulated_scenario! {
    fn a_handler_may_end_in_any_way_while_its_peer_is_sending() {
        let endings: [fn(TcpStream); 6] = [
            drop,
            |peer| peer.shutdown(Shutdown::Both).unwrap(),
            |peer| peer.shutdown(Shutdown::Read).unwrap(),
            |peer| peer.close().unwrap(),
            |_| std::panic::resume_unwind(Box::new("handler")),
            |peer| drop(thread::spawn(move || (thread::sleep(SHORT), drop(peer)))),
        ];
        for end in endings {
            let rig = bare(move |peer| {
                send_buffered(&peer);
                end(peer);
            });
            assert_eq!(read_while_sending(slow(narrow(&rig), 3 * SHORT)), BUFFERED);
            rig.finish();
        }
    }

    fn shutting_down_its_reading_ends_a_handlers_parked_read() {
        let rig = bare(|peer| thread::scope(|scope| {
            let reader = scope.spawn(|| (&peer).read(&mut [0]).unwrap());
            until(|| reader.thread().is_parked());
            peer.shutdown(Shutdown::Read).unwrap();
            write!(&peer, "{} {}", reader.join().unwrap(), (&peer).read(&mut [0]).unwrap()).unwrap();
        }));
        assert_eq!(io::read_to_string(rig.connect()).unwrap(), "0 0");
        rig.finish();
    }

    fn a_drain_waits_for_a_stream_that_has_outlived_its_handler() {
        let (sender, streams) = sapwood::channel::unbounded();
        let rig = bare(move |peer| sender.send(peer).unwrap());
        let (peer, stream) = (rig.admit(), streams.recv().unwrap());
        rig.until_inflight(0);
        rig.begin_drain();
        assert_eq!(rig.shutdown.drain(Duration::ZERO), 1);
        { stream }.send("late");
        assert_eq!(io::read_to_string(peer).unwrap(), "late");
        rig.finish();
    }

    fn unread_input_does_not_reset_a_unix_peer() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        let shutdown = patient_shutdown();
        let server = Server::builder().shutdown(&shutdown).adopt(UnixListener::bind(&path).unwrap());
        let mut peer = UnixStream::connect(&path).unwrap();
        peer.send("unread");
        let serving = thread::spawn(|| server.unwrap().serve(|mut peer| peer.send("answer")));
        assert_eq!(io::read_to_string(peer).unwrap(), "answer");
        shutdown.request();
        assert_eq!(serving.join().unwrap().unwrap(), 0);
    }

    fn a_drain_counts_a_response_that_is_still_in_the_kernel() {
        let rig = bare(|peer| send_buffered(&peer));
        let _not_reading = narrow(&rig);
        rig.shutdown.set_grace(3 * SHORT);
        rig.shutdown.request();
        assert_eq!(rig.join().unwrap(), 1);
    }

    fn a_drain_counts_a_response_that_times_out_in_it() {
        for (h2c, path) in [(false, "/buffered"), (false, "/big"), (true, "/big")] {
            let rig = Rig::web(|web| if h2c { web.h2c() } else { web }.write_timeout(SHORT));
            let mut peer = narrow(&rig);
            // The request is finished only once the drain has begun.
            if h2c {
                let mut peer = Frames::open(&peer, &[]);
                peer.send_head(1, "POST", path, 0);
                peer.next(SETTINGS);
                rig.shutdown.request();
                peer.send(DATA, END_STREAM, 1, b"");
            } else {
                peer.send(&format!("GET {path} HTTP/1.1\r\n"));
                rig.shutdown.request();
                peer.send("Host: test\r\n\r\n");
            }
            assert_eq!(rig.join().unwrap(), 1, "{h2c} {path}");
        }
    }

    fn a_peer_that_has_its_response_and_stays_does_not_fail_a_drain() {
        let rig = Rig::web(|web| web.max_body_bytes(0));
        let mut peer = rig.connect();
        peer.send("POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: 1000000\r\n\r\n");
        assert_eq!(peer.answer().status, 413);
        until(|| {
            peer.send("x");
            rig.shutdown.drain(Duration::ZERO) == 0
        });
        assert_eq!(rig.shutdown.inflight(), 1);
        rig.shutdown.set_grace(Duration::ZERO);
        rig.shutdown.request();
        assert_eq!(rig.join().unwrap(), 0);
    }

    fn http1_delivers_its_last_response_however_it_ends() {
        let identity = Identity::new();
        thread::scope(|scope| {
            for (idle, field, drain) in [(LONG, "Connection: close\r\n", false), (SHORT, "", false), (LONG, "", true)] {
                let identity = &identity;
                for tls in [false, true] {
                    scope.spawn(move || {
                        let configure = |web: sapwood::web::Builder| web.idle_timeout(idle).head_timeout(20 * SHORT);
                        let rig = if tls { identity.serve(configure) } else { Rig::web(configure) };
                        let mut peer: Box<dyn Client> =
                            if tls { Box::new(identity.client(narrow(&rig), &[])) } else { Box::new(narrow(&rig)) };
                        peer.send(&format!("GET /buffered HTTP/1.1\r\nHost: test\r\n{field}\r\n"));
                        peer.read_exact(&mut [0]).unwrap();
                        if drain {
                            rig.shutdown.request();
                        }
                        thread::sleep(A_WHILE);
                        assert!(read_while_sending(peer) > BUFFERED);
                        rig.finish();
                    });
                }
            }
        });
    }

    fn http2_delivers_its_last_response_however_it_ends() {
        thread::scope(|scope| {
            for (idle, small_buffer) in [(SHORT, true), (LONG, true), (LONG, false)] {
                scope.spawn(move || {
                    let rig = Rig::web(|web| web.h2c().idle_timeout(idle));
                    let stream = if small_buffer { narrow(&rig) } else { rig.admit() };
                    let mut peer = Frames::open_wide(slow(stream, LONG));
                    peer.send_get(1, "/buffered");
                    peer.next(HEADERS);
                    if idle == LONG {
                        rig.shutdown.request();
                    }
                    assert_eq!(read_while_updating(&mut peer), BUFFERED);
                    drop(peer);
                    rig.finish();
                });
            }
        });
    }

    fn a_client_may_finish_a_rejected_request_before_it_reads() {
        let rig = Rig::web(|web| web.max_head_bytes(100).max_body_bytes(1));
        let long = format!("Padding: {}", "x".repeat(100));
        let mut peers = [("Content-Length: 9999", 413), ("no colon", 400), (&long, 431)].map(|(field, status)| {
            let mut peer = rig.connect();
            peer.send(&format!("POST /echo HTTP/1.1\r\nHost: test\r\n{field}\r\n\r\n"));
            (peer, status)
        });
        let start = Instant::now();
        while start.elapsed() < A_WHILE {
            peers.iter_mut().for_each(|(peer, _)| peer.send("x"));
            thread::sleep(SHORT / 4);
        }
        for (mut peer, status) in peers {
            assert_eq!(peer.answer().status, status);
            peer.assert_eof();
        }
        rig.finish();
    }
}

scenario! {
    fn a_socket_that_a_handler_passes_on_is_left_alone() {
        let handovers: [fn(TcpStream) -> std::net::TcpStream; 2] = [
            |peer| peer.into(),
            |peer| peer.as_fd().try_clone_to_owned().unwrap().into(),
        ];
        for hand_over in handovers {
            let (sender, receiver) = sapwood::channel::bounded(1);
            let rig = bare(move |peer| {
                peer.peek(&mut [0]).unwrap();
                (&peer).send("w");
                sender.send(hand_over(peer)).unwrap();
            });
            let mut peer = rig.admit();
            peer.send("x");
            let mut passed_on = TcpStream::from(receiver.recv().unwrap());
            rig.finish();
            passed_on.read_exact(&mut [0]).unwrap();
            passed_on.send("y");
            peer.read_exact(&mut [0; 2]).unwrap();
        }
    }

    fn a_drain_counts_a_response_that_times_out_on_a_unix_socket() {
        let (directory, shutdown) = (tempfile::tempdir().unwrap(), patient_shutdown());
        let path = directory.path().join("socket");
        let builder = sapwood::web::Server::builder().shutdown(&shutdown).write_timeout(SHORT);
        let server = builder.adopt_unix(UnixListener::bind(&path).unwrap()).unwrap();
        let mut peer = UnixStream::connect(&path).unwrap();
        peer.send_get("/");
        let answer = move |_| (shutdown.request(), sapwood::web::Response::new(vec![0; BIG])).1;
        assert_eq!(server.serve(answer).unwrap(), 1);
    }

    fn a_drain_counts_what_was_written_to_the_bare_descriptor() {
        let rig = bare(|peer| {
            let duplicate = peer.as_fd().try_clone_to_owned().unwrap();
            send_buffered(&duplicate.into());
        });
        let _not_reading = narrow(&rig);
        rig.shutdown.set_grace(3 * SHORT);
        rig.shutdown.request();
        assert_eq!(rig.join().unwrap(), 1);
    }
}

// These clients must never pause for long. Beside a test that starts a thousand threads, they would
// wait seconds for the process's memory map.
each_config! {
    fn a_slow_reader_is_not_a_stalled_one(config) {
        alone(config, || {
            let timeout = Duration::from_secs(2);
            let http1 = thread::spawn(move || {
                let rig = Rig::web(|web| web.write_timeout(timeout));
                assert_eq!(slow(narrow(&rig), timeout * 3 / 2).get("/big").body.len(), BIG);
                rig.finish();
            });
            let rig = Rig::web(|web| web.h2c().write_timeout(timeout));
            assert_eq!(Frames::open_wide(slow(narrow(&rig), timeout * 3 / 2)).get(1, "/big").len(), BIG);
            rig.finish();
            http1.join().unwrap();
        });
    }

    fn a_slow_reader_is_served_where_acknowledgements_cannot_be_seen(config) {
        use sapwood_runtime::internal::fault::{Site, arm};
        alone(config, || {
            let (blind, timeout) = (arm(Site::SendQueue, libc::ENOTTY, 1, 0), Duration::from_secs(2));
            let rig = Rig::web(|web| web.write_timeout(timeout));
            assert_eq!(slow(narrow(&rig), timeout * 3 / 2).get("/big").body.len(), BIG);
            rig.finish();
            assert!(blind.hits() > 0);
        });
    }

    fn more_outliving_streams_than_the_reaper_keeps_refused_ones_are_all_delivered(config) {
        const REPLY: usize = 256 << 10;
        alone(config, || {
            let (sender, streams) = sapwood::channel::unbounded();
            let rig = bare(move |peer| sender.send(peer).unwrap());
            let open = |_| {
                let peer = rig.admit();
                SockRef::from(&peer).set_recv_buffer_size(64 << 10).unwrap();
                let mut stream = streams.recv().unwrap();
                rig.until_inflight(0);
                stream.write_all(&vec![0; REPLY]).unwrap();
                peer
            };
            let peers = Vec::from_iter((0..270).map(open));
            peers.into_iter().for_each(|peer| assert_eq!(read_while_sending(peer), REPLY));
            rig.finish();
        });
    }

    fn a_refused_client_may_finish_an_upload_of_the_default_limit(config) {
        alone(config, || {
            let rig = Rig::echo(&Cap::refuse(0));
            let mut peer = rig.connect();
            peer.write_all(&vec![0; 8 << 20]).unwrap();
            assert_eq!(peer.answer().status, 503);
            peer.assert_eof();
            rig.finish();
        });
    }
}
