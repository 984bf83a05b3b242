use std::fmt::Debug;
use std::iter::FusedIterator;

use super::lib::io::{self, ErrorKind, IoSlice, IoSliceMut, prelude::*};
use super::lib::net::{
    Incoming, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6,
    TcpListener, TcpStream, ToSocketAddrs,
};
use super::lib::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use super::lib::thread;
use super::lib::time::Duration;
use super::{Descriptor, LONG, SHORT, kind, lasts, payload, until};

fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn pair() -> (TcpStream, TcpStream) {
    let (listener, address) = listen();
    (
        TcpStream::connect(address).unwrap(),
        listener.accept().unwrap().0,
    )
}

/// An address that refuses connections, and that no other test can take while the sockets live.
fn refusing() -> (SocketAddr, impl Sized) {
    let sockets = pair();
    (sockets.0.local_addr().unwrap(), sockets)
}

fn resolve(name: impl ToSocketAddrs) -> io::Result<Vec<SocketAddr>> {
    name.to_socket_addrs().map(Iterator::collect)
}

cases! {
    fn types_have_their_traits() {
        implements!(TcpStream, TcpListener => Descriptor + FromRawFd);
        implements!(TcpStream, &TcpStream => Read + Write);
        implements!(Incoming => FusedIterator<Item = io::Result<TcpStream>> + Debug);
        implements!(SocketAddrV4, SocketAddrV6, (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16) => ToSocketAddrs<Iter = std::option::IntoIter<SocketAddr>>);
        implements!(String, &str, (&str, u16), (String, u16) => ToSocketAddrs<Iter = std::vec::IntoIter<SocketAddr>>);
    }

    fn names_and_literals_resolve() {
        let v6 = SocketAddr::from((Ipv6Addr::LOCALHOST, 80));
        assert_eq!(resolve("[::1]:80").unwrap(), [v6]);
        assert_eq!(resolve(("::1", 80)).unwrap(), [v6]);
        assert_eq!(resolve(&[v6, v6][..]).unwrap(), [v6, v6]);
        for found in [resolve("localhost:81").unwrap(), resolve((String::from("localhost"), 81)).unwrap()] {
            assert!(!found.is_empty());
            assert!(found.iter().all(|address| address.ip().is_loopback() && address.port() == 81));
        }
        for bad in ["", "localhost", "127.0.0.1", "localhost:", "localhost:http", "127.0.0.1:65536", "local\0host:1"] {
            assert_eq!(kind(resolve(bad)), ErrorKind::InvalidInput, "{bad:?}");
        }
    }

    fn a_program_can_implement_to_socket_addrs() {
        struct Local(u16);
        impl ToSocketAddrs for Local {
            type Iter = std::vec::IntoIter<SocketAddr>;
            fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
                ("127.0.0.1", self.0).to_socket_addrs()
            }
        }
        let (_listener, address) = listen();
        assert_eq!(TcpStream::connect(Local(address.port())).unwrap().peer_addr().unwrap(), address);
    }

    fn connect_and_bind_try_every_address() {
        let ((_listener, open), (closed, _held)) = (listen(), refusing());
        assert_eq!(TcpStream::connect(&[closed, open][..]).unwrap().peer_addr().unwrap(), open);
        assert_eq!(kind(TcpStream::connect(closed)), ErrorKind::ConnectionRefused);
        assert_eq!(kind(TcpStream::connect(&[][..] as &[SocketAddr])), ErrorKind::InvalidInput);
        assert_eq!(kind(TcpListener::bind(open)), ErrorKind::AddrInUse);
        assert!(TcpListener::bind(&[open, SocketAddr::new(open.ip(), 0)][..]).is_ok());
    }

    fn connect_timeout_refuses_zero() {
        let ((_listener, open), (closed, _held)) = (listen(), refusing());
        assert_eq!(kind(TcpStream::connect_timeout(&open, Duration::ZERO)), ErrorKind::InvalidInput);
        assert_eq!(kind(TcpStream::connect_timeout(&closed, LONG)), ErrorKind::ConnectionRefused);
        assert!(TcpStream::connect_timeout(&open, Duration::MAX).is_ok());
    }

    fn a_large_echo_arrives_whole() {
        let (listener, address) = listen();
        let client = TcpStream::connect(address).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                let stream = listener.incoming().next().unwrap().unwrap();
                assert_eq!(stream.peer_addr().unwrap(), client.local_addr().unwrap());
                io::copy(&mut &stream, &mut &stream).unwrap();
                stream.shutdown(Shutdown::Write).unwrap();
            });
            scope.spawn(|| {
                client.try_clone().unwrap().write_all(&payload()).unwrap();
                client.shutdown(Shutdown::Write).unwrap();
            });
            let mut echoed = Vec::new();
            (&client).read_to_end(&mut echoed).unwrap();
            assert!(echoed == payload());
        });
    }

    fn peek_and_vectored_calls() {
        let (mut near, mut far) = pair();
        assert_eq!(near.write_vectored(&[IoSlice::new(b"ab"), IoSlice::new(b"cde")]).unwrap(), 5);
        near.flush().unwrap();
        until(|| far.peek(&mut [0; 8]).unwrap() == 5);
        let (mut head, mut tail) = ([0; 1], [0; 4]);
        assert_eq!(far.read_vectored(&mut [IoSliceMut::new(&mut head), IoSliceMut::new(&mut tail)]).unwrap(), 5);
        assert_eq!((&head, &tail), (b"a", b"bcde"));
    }

    fn timeouts_give_would_block_and_are_shared_with_clones() {
        let (mut near, mut far) = pair();
        assert_eq!((near.read_timeout().unwrap(), near.write_timeout().unwrap()), (None, None));
        assert_eq!(kind(near.set_read_timeout(Some(Duration::ZERO))), ErrorKind::InvalidInput);
        assert_eq!(kind(near.set_write_timeout(Some(Duration::ZERO))), ErrorKind::InvalidInput);
        near.try_clone().unwrap().set_read_timeout(Some(SHORT)).unwrap();
        assert_eq!(near.read_timeout().unwrap(), Some(SHORT));
        assert_eq!(kind(lasts(|| near.read(&mut [0]))), ErrorKind::WouldBlock);
        near.set_read_timeout(Some(Duration::MAX)).unwrap();
        far.write_all(b"x").unwrap();
        assert_eq!(near.read(&mut [0]).unwrap(), 1);
        near.set_write_timeout(Some(SHORT)).unwrap();
        assert_eq!(kind(io::copy(&mut io::repeat(0), &mut near)), ErrorKind::WouldBlock);
    }

    fn non_blocking_mode_gives_would_block() {
        let ((listener, _), (mut near, _far)) = (listen(), pair());
        listener.try_clone().unwrap().set_nonblocking(true).unwrap();
        assert_eq!(kind(listener.accept()), ErrorKind::WouldBlock);
        near.set_nonblocking(true).unwrap();
        assert_eq!(kind(near.read(&mut [0])), ErrorKind::WouldBlock);
        near.set_nonblocking(false).unwrap();
        near.set_read_timeout(Some(SHORT)).unwrap();
        assert_eq!(kind(lasts(|| near.peek(&mut [0]))), ErrorKind::WouldBlock);
    }

    fn shutdown_ends_a_waiting_read_and_later_writes() {
        let (near, _far) = pair();
        thread::scope(|scope| {
            let reader = scope.spawn(|| (&near).read(&mut [0]));
            thread::yield_now();
            near.shutdown(Shutdown::Both).unwrap();
            assert_eq!(reader.join().unwrap().unwrap(), 0);
        });
        assert_eq!(kind((&near).write(b"x")), ErrorKind::BrokenPipe);
    }

    fn options_are_read_back() {
        let ((listener, _), (near, _far)) = (listen(), pair());
        assert!(!near.nodelay().unwrap());
        near.set_nodelay(true).unwrap();
        near.set_ttl(33).unwrap();
        listener.set_ttl(34).unwrap();
        assert_eq!((near.nodelay().unwrap(), near.ttl().unwrap(), listener.ttl().unwrap()), (true, 33, 34));
        assert!(near.take_error().unwrap().is_none() && listener.take_error().unwrap().is_none());
        assert!(format!("{near:?}").contains(&near.peer_addr().unwrap().to_string()));
    }

    fn a_socket_survives_a_trip_through_its_descriptor() {
        let (near, mut far) = pair();
        let number = near.as_raw_fd();
        let near = TcpStream::from(OwnedFd::from(near));
        assert_eq!(near.as_raw_fd(), number);
        thread::spawn(move || far.write_all(b"still here"));
        assert_eq!(io::read_to_string(near).unwrap(), "still here");
    }
}
