//! `close` from another task.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;

use sapwood_tests::{assert_passed, each_config, isolated, scenario};

use super::*;

scenario! {
    fn close_fails_every_waiter_and_keeps_the_number() {
        let (near, _far) = pair();
        let readers = [parked_reader(&near), parked_reader(&near)];
        let writer = parked_writer(&near);
        near.close().unwrap();
        let (new, mut new_peer) = pair();
        new_peer.write_all(b"not yours").unwrap();
        assert!(![new.as_raw_fd(), new_peer.as_raw_fd()].contains(&near.as_raw_fd()));
        for reader in readers {
            assert_eq!(kind(reader.join().unwrap()), ErrorKind::NotConnected);
        }
        assert_eq!(kind(writer.join().unwrap()), ErrorKind::NotConnected);
        assert_eq!(kind((&near).read(&mut [0])), ErrorKind::NotConnected);
        near.close().unwrap();
    }

    fn the_peer_of_a_closed_stream_reads_to_its_end() {
        let (mut near, far) = pair();
        near.write_all(b"bye").unwrap();
        near.close().unwrap();
        assert_eq!(io::read_to_string(far).unwrap(), "bye");
    }

    fn a_close_that_races_a_read_is_never_the_end_of_the_stream() {
        let (listener, address) = listen();
        for round in 0..200 {
            let near = TcpStream::connect(address).unwrap();
            let _far = listener.accept().unwrap();
            thread::scope(|scope| {
                let reader = scope.spawn(|| (&near).read(&mut [0]));
                (0..round % 8).for_each(|_| thread::yield_now());
                near.close().unwrap();
                assert_eq!(kind(reader.join().unwrap()), ErrorKind::NotConnected);
            });
        }
    }
}

each_config! {
    // Alone in its process, so that no other test's child holds the port between fork and exec.
    fn closing_a_listener_fails_accept_and_frees_the_port(config) {
        assert_passed(isolated(|| config.run(|| {
            let (listener, address) = listen();
            let clone = listener.try_clone().unwrap();
            let acceptor = parked(move || clone.accept());
            listener.close().unwrap();
            assert_eq!(kind(acceptor.join().unwrap()), ErrorKind::NotConnected);
            let successor = TcpListener::bind(address).unwrap();
            assert_ne!(successor.as_raw_fd(), listener.as_raw_fd());
        })));
    }
}
