//! Transfers and conversions.

use std::future::poll_fn;
use std::io::{IoSlice, Read, Write};

use sapwood::future::block_on;
use sapwood_tests::scenario;
use socket2::SockRef;

use super::*;

scenario! {
    fn a_megabyte_is_echoed_whole() {
        echo_a_megabyte();
    }

    fn a_connection_works_over_ipv6() {
        let listener = TcpListener::bind("[::1]:0").unwrap();
        let address = listener.local_addr().unwrap();
        let acceptor = parked(move || listener.accept().unwrap());
        let mut near = TcpStream::connect(address).unwrap();
        let (far, peer) = acceptor.join().unwrap();
        assert!(peer.is_ipv6());
        assert_eq!((near.local_addr().unwrap(), near.peer_addr().unwrap()), (peer, address));
        let reader = parked_reader(&far);
        near.write_all(b"x").unwrap();
        assert_eq!(reader.join().unwrap().unwrap(), 1);
    }

    fn futures_read_and_write() {
        let (near, far) = pair();
        let reader = parked(move || {
            let mut buf = [0; 8];
            let count = block_on(poll_fn(|cx| near.poll_read(cx, &mut buf))).unwrap();
            buf[..count].to_vec()
        });
        let bufs = [IoSlice::new(b"a"), IoSlice::new(b"b")];
        assert_eq!(block_on(poll_fn(|cx| far.poll_write_vectored(cx, &bufs))).unwrap(), 2);
        assert_eq!(reader.join().unwrap(), b"ab");
    }

    fn more_buffers_than_the_kernel_takes_are_all_written() {
        let (mut near, _far) = pair();
        let written = near.write_vectored(&vec![IoSlice::new(b"x"); 5000]).unwrap();
        assert_eq!(written, 5000);
    }

    fn timeouts_and_the_mode_survive_conversions() {
        let (mut near, _far) = pair();
        near.set_write_timeout(Some(LONG)).unwrap();
        near.set_read_timeout(Some(SHORT)).unwrap();
        assert_eq!(kind(near.read(&mut [0])), ErrorKind::WouldBlock);
        let plain = std::net::TcpStream::from(near);
        assert!(!SockRef::from(&plain).nonblocking().unwrap());
        assert_eq!(plain.write_timeout().unwrap(), Some(LONG));
        let mut near = TcpStream::from(plain);
        assert_eq!(kind(lasts(SHORT, || near.read(&mut [0]))), ErrorKind::WouldBlock);
    }

    fn exporting_a_clone_leaves_the_others_working() {
        let (near, mut far) = pair();
        drop(std::net::TcpStream::from(near.try_clone().unwrap()));
        let reader = parked_reader(&near);
        far.write_all(b"x").unwrap();
        assert_eq!(reader.join().unwrap().unwrap(), 1);
    }
}

/// Runs `connect`, and then `serve` after the handshake but before the connecting task next runs.
#[cfg(target_os = "linux")]
fn connect_behind_a_busy_worker(
    connect: fn(&std::net::SocketAddr) -> io::Result<TcpStream>,
    serve: impl FnOnce(std::net::TcpStream) + Send + 'static,
) -> io::Result<TcpStream> {
    let builder = sapwood_tests::Config::OneWorker.builder();
    builder
        .backend(sapwood::Backend::Green)
        .build()
        .unwrap()
        .run(move || {
            let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            let address = listener.local_addr().unwrap();
            // With the queue full, the handshake must wait for the client to send its SYN again.
            SockRef::from(&listener).listen(0).unwrap();
            let _queued = std::net::TcpStream::connect(address).unwrap();
            let client = parked(move || connect(&address));
            // std's `accept` holds the one worker.
            listener.accept().unwrap();
            serve(listener.accept().unwrap().0);
            client.join().unwrap()
        })
}

#[cfg(target_os = "linux")]
fn connect_to_a_server_that_resets(greeting: &'static str) {
    let greet_and_reset = move |mut stream: std::net::TcpStream| {
        stream.write_all(greeting.as_bytes()).unwrap();
        SockRef::from(&stream)
            .set_linger(Some(Duration::ZERO))
            .unwrap();
    };
    let connect = |address: &_| TcpStream::connect(address);
    let mut stream = connect_behind_a_busy_worker(connect, greet_and_reset).unwrap();
    let mut received = Vec::new();
    assert_eq!(
        kind(stream.read_to_end(&mut received)),
        ErrorKind::ConnectionReset
    );
    assert_eq!(received, greeting.as_bytes());
}

#[test]
#[cfg(target_os = "linux")]
fn a_reset_after_the_handshake_comes_after_the_greeting() {
    connect_to_a_server_that_resets("go away");
}

#[test]
#[cfg(target_os = "linux")]
fn a_reset_after_the_handshake_fails_the_read_and_not_the_connect() {
    connect_to_a_server_that_resets("");
}

#[test]
#[cfg(target_os = "linux")]
fn a_connect_that_was_in_time_succeeds_though_its_task_runs_late() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let connect = |address: &_| TcpStream::connect_timeout(address, TIMEOUT);
    connect_behind_a_busy_worker(connect, |_open| std::thread::sleep(TIMEOUT * 3 / 5)).unwrap();
}
