//! Simulated sockets. Where a test takes a configuration, the kernel must agree with the model.

use crate::{HOUR, MILLI, outcomes, simulation};
use sapwood::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use sapwood::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use sapwood::reactor::{Interest, wait_ready};
use sapwood::thread;
use sapwood_tests::{simulated_scenario, tcp_pair, until};
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::time::Instant;

fn kind<T>(result: io::Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// Sends more than the buffers hold one way, half-closes, and gets an answer back.
fn upload<S: Sync>(near: S, far: S, finish: fn(&S, Shutdown) -> io::Result<()>)
where
    for<'a> &'a S: Read + Write,
{
    let text = "0123456789abcdefg".repeat(200_000);
    thread::scope(|scope| {
        scope.spawn(|| {
            assert!(io::read_to_string(&far).unwrap() == text);
            (&far).write_all(b"thanks").unwrap();
            finish(&far, Shutdown::Write).unwrap();
        });
        let (first, rest) = text.as_bytes().split_at(7);
        let written = (&near)
            .write_vectored(&[IoSlice::new(first), IoSlice::new(rest)])
            .unwrap();
        (&near).write_all(&text.as_bytes()[written..]).unwrap();
        finish(&near, Shutdown::Write).unwrap();
        assert_eq!(kind((&near).write(b"x")), Some(ErrorKind::BrokenPipe));
        assert_eq!(io::read_to_string(&near).unwrap(), "thanks");
    });
}

simulated_scenario! {
    fn streams_keep_their_bytes_in_order_and_half_close() {
        let (near, far) = tcp_pair();
        assert_eq!((near.local_addr().unwrap(), near.peer_addr().unwrap()), (far.peer_addr().unwrap(), far.local_addr().unwrap()));
        upload(near, far, TcpStream::shutdown);
        let (near, far) = UnixStream::pair().unwrap();
        assert!(near.peer_addr().unwrap().is_unnamed());
        upload(near, far, UnixStream::shutdown);
    }

    fn closing_on_unread_input_resets_the_peer_after_what_it_has_received() {
        let (mut near, mut far) = tcp_pair();
        far.write_all(b"a").unwrap();
        near.write_all(b"b").unwrap();
        near.peek(&mut [0]).unwrap();
        far.peek(&mut [0]).unwrap();
        drop(far);
        until(|| near.peer_addr().is_err());
        assert_eq!(near.read(&mut [0; 9]).unwrap(), 1);
        assert_eq!(kind(near.read(&mut [0])), Some(ErrorKind::ConnectionReset));
        assert_eq!((near.read(&mut [0]).unwrap(), kind(near.write(b"x"))), (0, Some(ErrorKind::BrokenPipe)));
    }

    fn a_write_to_a_closed_peer_succeeds_and_earns_a_reset() {
        let (mut near, far) = tcp_pair();
        drop(far);
        assert_eq!(near.read(&mut [0]).unwrap(), 0);
        near.write_all(b"x").unwrap();
        until(|| kind(near.write(b"x")) == Some(ErrorKind::BrokenPipe));
    }

    fn a_peer_that_has_shut_down_both_ways_answers_with_a_reset() {
        let (mut near, far) = tcp_pair();
        far.shutdown(Shutdown::Both).unwrap();
        until(|| near.write(b"x").is_err());
    }

    fn a_listener_holds_its_port_and_resets_its_backlog_as_it_closes() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(kind(TcpListener::bind(address)), Some(ErrorKind::AddrInUse));
        let mut queued = TcpStream::connect(address).unwrap();
        wait_ready(&listener, Interest::Read, HOUR).unwrap();
        listener.close().unwrap();
        assert_eq!(kind(queued.read(&mut [0])), Some(ErrorKind::ConnectionReset));
    }

    fn options_readiness_and_the_mode_work() {
        let (mut near, mut far) = tcp_pair();
        near.set_nodelay(true).unwrap();
        near.set_nonblocking(true).unwrap();
        assert!(near.nodelay().unwrap() && !far.nodelay().unwrap());
        assert_eq!(kind(near.read(&mut [0])), Some(ErrorKind::WouldBlock));
        assert_eq!(kind(wait_ready(&near, Interest::Read, MILLI)), Some(ErrorKind::TimedOut));
        thread::spawn(move || far.write_all(b"x"));
        wait_ready(&near, Interest::Read, HOUR).unwrap();
        assert_eq!(near.read(&mut [0]).unwrap(), 1);
    }

    fn pipes_and_datagram_pairs_wake_their_readers() {
        let ((reader, mut writer), (near, far)) = (sapwood::io::pipe().unwrap(), UnixDatagram::pair().unwrap());
        thread::spawn(move || (writer.write_all(&[b'x'; 200_000]), near.send(b"one")));
        // Not to its end, which another test's child may put off as it starts.
        { reader }.read_exact(&mut vec![0; 200_000]).unwrap();
        assert_eq!(far.recv(&mut [0; 9]).unwrap(), 3);
    }
}

#[test]
fn its_ports_and_paths_are_its_own() {
    let real = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, folder) = (real.local_addr().unwrap(), tempfile::tempdir().unwrap());
    let path = folder.path().join("socket");
    simulation().check(0..3, move || {
        assert_eq!(
            kind(TcpStream::connect(address)),
            Some(ErrorKind::ConnectionRefused)
        );
        assert_eq!(kind(UnixStream::connect(&path)), Some(ErrorKind::NotFound));
        let (tcp, unix) = (
            TcpListener::bind(("::", address.port())).unwrap(),
            UnixListener::bind(&path).unwrap(),
        );
        let near = (
            TcpStream::connect(address).unwrap(),
            UnixStream::connect(&path).unwrap(),
        );
        let mapped = (
            Ipv4Addr::LOCALHOST.to_ipv6_mapped(),
            near.0.local_addr().unwrap().port(),
        );
        assert_eq!(tcp.accept().unwrap().1, mapped.into());
        assert_eq!(
            unix.accept().unwrap().0.local_addr().unwrap().as_pathname(),
            Some(&*path)
        );
        assert!(!path.exists());
    });
}

#[test]
fn each_fault_happens_only_when_it_is_asked_for() {
    let seen = |simulation| {
        let runs = outcomes(&simulation, || {
            let ((mut near, mut far), start) = (tcp_pair(), Instant::now());
            let moved = near.write(&[0; 100]).and_then(|_| far.read(&mut [0; 100]));
            [
                matches!(moved, Ok(..100)),
                !start.elapsed().is_zero(),
                moved.is_err(),
            ]
        });
        [0, 1, 2].map(|fault| runs.iter().any(|run| run[fault]))
    };
    assert_eq!(seen(simulation()), [false; 3]);
    assert_eq!(seen(simulation().splits(true)), [true, false, false]);
    assert_eq!(seen(simulation().delays(true)), [false, true, false]);
    assert_eq!(seen(simulation().resets(true)), [false, false, true]);
}
