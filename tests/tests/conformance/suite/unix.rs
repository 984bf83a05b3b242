use std::fmt::Debug;

use super::lib::io::{self, ErrorKind, IoSlice, IoSliceMut, prelude::*};
use super::lib::net::Shutdown;
use super::lib::os::fd::{FromRawFd, OwnedFd};
use super::lib::os::unix::net::{Incoming, SocketAddr, UnixDatagram, UnixListener, UnixStream};
use super::lib::thread;
use super::lib::time::Duration;
use super::{Descriptor, SHORT, kind, lasts, payload};

cases! {
    fn types_have_their_traits() {
        implements!(UnixStream, UnixListener, UnixDatagram => Descriptor + FromRawFd);
        implements!(UnixStream, &UnixStream => Read + Write);
        implements!(Incoming => Iterator<Item = io::Result<UnixStream>> + Debug);
        implements!(&'static UnixListener => IntoIterator<IntoIter = Incoming<'static>>);
    }

    fn a_listener_serves_a_path() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a socket");
        let listener = UnixListener::bind(&path).unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(address.as_pathname(), Some(&*path));
        assert!(format!("{listener:?}").contains("a socket") && listener.take_error().unwrap().is_none());
        let server = thread::spawn(move || {
            let (mut first, peer) = listener.accept().unwrap();
            assert!(peer.is_unnamed());
            first.write_all(b"one").unwrap();
            drop(first);
            listener.try_clone().unwrap().incoming().next().unwrap().unwrap().write_all(b"two").unwrap();
        });
        let first = UnixStream::connect(&path).unwrap();
        assert!(first.local_addr().unwrap().is_unnamed());
        assert_eq!(first.peer_addr().unwrap().as_pathname(), Some(&*path));
        assert_eq!(io::read_to_string(first).unwrap(), "one");
        assert_eq!(io::read_to_string(UnixStream::connect_addr(&address).unwrap()).unwrap(), "two");
        server.join().unwrap();
    }

    #[cfg(target_os = "linux")]
    fn abstract_names_work() {
        use super::lib::os::linux::net::SocketAddrExt;
        let dir = tempfile::tempdir().unwrap();
        let name = format!("{}\0x", dir.path().display());
        let address = SocketAddr::from_abstract_name(&name).unwrap();
        let _listener = UnixListener::bind_addr(&address).unwrap();
        let peer = UnixStream::connect_addr(&address).unwrap().peer_addr().unwrap();
        assert_eq!(peer.as_abstract_name(), Some(name.as_bytes()));
    }

    fn bad_paths_are_errors() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("socket");
        assert_eq!(kind(UnixStream::connect(&path)), ErrorKind::NotFound);
        let _datagram = UnixDatagram::bind(&path).unwrap();
        assert_eq!(kind(UnixListener::bind(&path)), ErrorKind::AddrInUse);
        assert_eq!(UnixStream::connect(&path).unwrap_err().raw_os_error(), Some(libc::EPROTOTYPE));
        for bad in [dir.path().join("x".repeat(200)), dir.path().join("a\0b")] {
            assert_eq!(kind(UnixListener::bind(&bad)), ErrorKind::InvalidInput);
            assert_eq!(kind(UnixStream::connect(&bad)), ErrorKind::InvalidInput);
            assert_eq!(kind(UnixDatagram::bind(&bad)), ErrorKind::InvalidInput);
        }
    }

    fn a_large_transfer_arrives_whole() {
        let (mut near, far) = UnixStream::pair().unwrap();
        let writer = thread::spawn(move || {
            let mut far = UnixStream::from(OwnedFd::from(far));
            far.write_all(&payload()).unwrap();
            far.shutdown(Shutdown::Write).unwrap();
            kind(far.write(b"x"))
        });
        let mut received = Vec::new();
        near.read_to_end(&mut received).unwrap();
        assert!(received == payload());
        assert_eq!(writer.join().unwrap(), ErrorKind::BrokenPipe);
    }

    fn vectored_calls_use_every_buffer() {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        assert_eq!(near.write_vectored(&[IoSlice::new(b"ab"), IoSlice::new(b"c")]).unwrap(), 3);
        let (mut head, mut tail) = ([0; 1], [0; 2]);
        assert_eq!(far.read_vectored(&mut [IoSliceMut::new(&mut head), IoSliceMut::new(&mut tail)]).unwrap(), 3);
        assert_eq!((&head, &tail), (b"a", b"bc"));
    }

    fn timeouts_and_non_blocking_mode_give_would_block() {
        let (mut near, _far) = UnixStream::pair().unwrap();
        assert_eq!(kind(near.set_read_timeout(Some(Duration::ZERO))), ErrorKind::InvalidInput);
        near.try_clone().unwrap().set_read_timeout(Some(SHORT)).unwrap();
        near.set_write_timeout(Some(SHORT)).unwrap();
        assert_eq!((near.read_timeout().unwrap(), near.write_timeout().unwrap()), (Some(SHORT), Some(SHORT)));
        assert_eq!(kind(lasts(|| near.read(&mut [0]))), ErrorKind::WouldBlock);
        assert_eq!(kind(near.write_all(&payload())), ErrorKind::WouldBlock);
        near.set_read_timeout(None).unwrap();
        near.set_nonblocking(true).unwrap();
        assert_eq!(kind(near.read(&mut [0])), ErrorKind::WouldBlock);

        let dir = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(dir.path().join("socket")).unwrap();
        listener.set_nonblocking(true).unwrap();
        assert_eq!(kind(listener.accept()), ErrorKind::WouldBlock);

        let (socket, _peer) = UnixDatagram::pair().unwrap();
        socket.set_read_timeout(Some(SHORT)).unwrap();
        assert_eq!(kind(lasts(|| socket.recv(&mut [0]))), ErrorKind::WouldBlock);
    }

    fn datagrams_name_their_sender() {
        let dir = tempfile::tempdir().unwrap();
        let (here, there) = (dir.path().join("here"), dir.path().join("there"));
        let near = UnixDatagram::bind(&here).unwrap();
        let far = UnixDatagram::bind_addr(&SocketAddr::from_pathname(&there).unwrap()).unwrap();
        let mut buffer = [0; 8];
        far.send_to(b"ask", &here).unwrap();
        let (length, sender) = near.recv_from(&mut buffer).unwrap();
        assert_eq!((&buffer[..length], sender.as_pathname()), (&b"ask"[..], Some(&*there)));
        near.send_to_addr(b"answer", &sender).unwrap();
        assert_eq!(far.recv(&mut buffer).unwrap(), 6);

        let unbound = UnixDatagram::unbound().unwrap();
        unbound.connect(&there).unwrap();
        unbound.connect_addr(&near.local_addr().unwrap()).unwrap();
        assert_eq!(unbound.peer_addr().unwrap().as_pathname(), Some(&*here));
        unbound.send(b"x").unwrap();
        assert!(near.recv_from(&mut buffer).unwrap().1.is_unnamed());
        unbound.shutdown(Shutdown::Write).unwrap();
        assert_eq!(kind(unbound.send(b"x")), ErrorKind::BrokenPipe);
    }

    #[cfg(target_os = "linux")]
    fn a_datagram_sender_waits_for_a_slow_receiver() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("socket");
        let receiver = UnixDatagram::bind(&path).unwrap();
        thread::spawn(move || {
            let sender = UnixDatagram::unbound().unwrap();
            (0..100).for_each(|n| assert_eq!(sender.send_to(&[n], &path).unwrap(), 1));
        });
        thread::sleep(SHORT);
        for n in 0..100 {
            let mut buffer = [0];
            receiver.recv(&mut buffer).unwrap();
            assert_eq!(buffer, [n]);
        }
    }

    #[cfg(target_os = "linux")]
    fn a_shutdown_ends_a_waiting_datagram_receive() {
        let (socket, _peer) = UnixDatagram::pair().unwrap();
        thread::scope(|scope| {
            let receiver = scope.spawn(|| socket.recv(&mut [0]));
            thread::sleep(SHORT);
            socket.shutdown(Shutdown::Read).unwrap();
            assert_eq!(receiver.join().unwrap().unwrap(), 0);
        });
    }
}
