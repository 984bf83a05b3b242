use std::io::{self, Read, Write};
use std::task::{Context, Waker};
use std::{fmt, future};

use sapwood::future::block_on;
use sapwood::net::UdpSocket;
use sapwood::os::unix::net::{UnixListener, UnixStream};
use sapwood::{Deadline, thread};
use sapwood_tests::{scenario, until_parked};

use crate::{SHORT, gives_up};

/// Returns the error with which `interrupt` ends `wait`, once that has parked.
fn interrupted<T: fmt::Debug + Send>(
    wait: impl FnOnce() -> io::Result<T> + Send,
    interrupt: impl FnOnce(),
) -> io::Error {
    thread::scope(|scope| {
        let waiter = scope.spawn(wait);
        until_parked(waiter.thread());
        interrupt();
        waiter.join().unwrap().unwrap_err()
    })
}

scenario! {
    fn a_udp_receive_gives_up_and_obeys_its_deadline_and_a_close() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        gives_up(|| socket.recv_from(&mut [0]));
        gives_up(|| socket.peek(&mut [0]));
        let late = interrupted(|| socket.recv(&mut [0]), || socket.set_read_deadline(SHORT));
        assert_eq!(late.kind(), io::ErrorKind::TimedOut);
        socket.set_read_deadline(Deadline::NEVER);
        assert_ne!(interrupted(|| socket.recv(&mut [0]), || socket.close().unwrap()).kind(), late.kind());
    }

    fn a_unix_stream_gives_up_and_obeys_its_deadline_and_a_close() {
        let (near, mut far) = UnixStream::pair().unwrap();
        gives_up(|| (&near).read(&mut [0]));
        gives_up(|| (&near).write_all(&vec![0; 4 << 20]));
        let late = interrupted(|| (&near).write(&vec![0; 1 << 20]), || near.set_write_deadline(SHORT));
        assert_eq!(late.kind(), io::ErrorKind::TimedOut);
        interrupted(|| (&near).read(&mut [0]), || near.close().unwrap());
        assert!(io::copy(&mut far, &mut io::sink()).unwrap() > 0);
    }

    fn a_unix_stream_can_be_polled() {
        let (near, far) = UnixStream::pair().unwrap();
        let mut buffer = [0; 4];
        assert!(near.poll_read(&mut Context::from_waker(Waker::noop()), &mut buffer).is_pending());
        thread::spawn(move || block_on(future::poll_fn(|cx| far.poll_write(cx, b"hi"))));
        assert_eq!(block_on(future::poll_fn(|cx| near.poll_read(cx, &mut buffer))).unwrap(), 2);
    }

    #[cfg(target_os = "linux")]
    fn an_adopted_socket_parks_and_leaves_its_duplicates_blocking() {
        use crate::{is_non_blocking, leaves_workers_free};
        use std::os::fd::OwnedFd;
        let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
        let adopted = UnixStream::from(OwnedFd::from(near.try_clone().unwrap()));
        gives_up(|| (&adopted).write_all(&vec![0; 4 << 20]));
        assert!(!is_non_blocking(&near));
        leaves_workers_free(|| drop((&adopted).read(&mut [0])), || drop(far));

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let adopted = sapwood::net::TcpListener::from(listener.try_clone().unwrap());
        gives_up(|| adopted.accept());
        assert!(!is_non_blocking(&listener));
        let _peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        adopted.accept().unwrap();
    }

    #[cfg(target_os = "linux")]
    fn a_clone_can_be_a_childs_input() {
        use sapwood::process::{Command, Stdio};
        let (near, mut far) = UnixStream::pair().unwrap();
        let input = std::os::fd::OwnedFd::from(near.try_clone().unwrap());
        assert!(!crate::is_non_blocking(&input));
        gives_up(|| (&near).read(&mut [0]));
        let cat = Command::new("cat").stdin(input).stdout(Stdio::piped()).spawn().unwrap();
        far.write_all(b"read").and(far.shutdown(std::net::Shutdown::Write)).unwrap();
        assert_eq!(cat.wait_with_output().unwrap().stdout, b"read");
    }

    fn a_write_that_a_reset_cuts_short_leaves_the_reset_to_be_seen() {
        let (near, far) = sapwood_tests::tcp_pair();
        let count = thread::scope(|scope| {
            let writer = scope.spawn(|| (&near).write(&vec![0; 32 << 20]).unwrap());
            until_parked(writer.thread());
            drop(far);
            writer.join().unwrap()
        });
        assert!((1..32 << 20).contains(&count));
        assert_eq!((&near).read(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    }

    fn a_unix_accept_gives_up_and_a_close_ends_it() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        gives_up(|| listener.accept());
        interrupted(|| listener.accept(), || listener.close().unwrap());
        sapwood_tests::until(|| UnixStream::connect(&path).is_err());
    }

    #[cfg(target_os = "linux")]
    fn a_unix_connect_waits_for_room_in_the_backlog() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        socket2::SockRef::from(&listener).listen(0).unwrap();
        let _queued = UnixStream::connect(&path).unwrap();
        gives_up(|| UnixStream::connect(&path));
        thread::scope(|scope| {
            until_parked(scope.spawn(|| UnixStream::connect(&path).unwrap().write_all(b"in").unwrap()).thread());
            listener.accept().unwrap();
            assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "in");
        });
    }

    #[cfg(target_os = "linux")]
    fn a_datagram_waits_for_room_that_another_sender_took() {
        use sapwood::os::unix::net::UnixDatagram;

        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("socket");
        let receiver = UnixDatagram::bind(&path).unwrap();
        gives_up(|| receiver.recv(&mut [0]));
        // A socket's own buffer may fill before the receiver's queue does, so each sends once.
        let send = |sender: &UnixDatagram| sender.set_nonblocking(true).and_then(|()| sender.send_to(b"a", &path));
        while send(&UnixDatagram::unbound().unwrap()).is_ok() {}
        let sender = UnixDatagram::unbound().unwrap();
        gives_up(|| sender.send_to(b"b", &path));
        sender.set_write_timeout(Some(SHORT)).unwrap();
        assert_eq!(sender.send_to(b"b", &path).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        sender.set_write_timeout(None).unwrap();
        thread::scope(|scope| {
            until_parked(scope.spawn(|| sender.send_to(b"b", &path).unwrap()).thread());
            receiver.recv(&mut [0]).unwrap();
        });
    }
}
