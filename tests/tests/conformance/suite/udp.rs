use super::lib::io::ErrorKind;
use super::lib::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use super::lib::os::fd::{FromRawFd, OwnedFd};
use super::lib::time::Duration;
use super::lib::{io, thread};
use super::{Descriptor, SHORT, kind, lasts};

fn bind() -> (UdpSocket, SocketAddr) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

cases! {
    fn types_have_their_traits() {
        implements!(UdpSocket => Descriptor + FromRawFd);
        type Membership = fn(&UdpSocket, &Ipv6Addr, u32) -> io::Result<()>;
        let _: [Membership; 2] = [UdpSocket::join_multicast_v6, UdpSocket::leave_multicast_v6];
        let _: fn(&UdpSocket, bool) -> io::Result<()> = UdpSocket::set_multicast_loop_v6;
        let _: fn(&UdpSocket) -> io::Result<bool> = UdpSocket::multicast_loop_v6;
        let (socket, address) = bind();
        assert!(format!("{socket:?}").contains(&address.to_string()));
    }

    fn datagrams_keep_their_bounds_and_their_sender() {
        let ((near, here), (far, there)) = (bind(), bind());
        thread::spawn(move || {
            for datagram in ["first", "", "truncated", "last"] {
                assert_eq!(far.send_to(datagram.as_bytes(), here).unwrap(), datagram.len());
            }
        });
        let mut buffer = [0; 5];
        assert_eq!(near.peek_from(&mut buffer).unwrap(), (5, there));
        for expected in ["first", "", "trunc", "last"] {
            let (length, sender) = near.recv_from(&mut buffer).unwrap();
            assert_eq!((&buffer[..length], sender), (expected.as_bytes(), there));
        }
    }

    fn a_connected_socket_needs_no_address() {
        let ((near, here), (far, there)) = (bind(), bind());
        assert_eq!(kind(near.peer_addr()), ErrorKind::NotConnected);
        assert!(near.send(b"x").is_err());
        near.connect(there).unwrap();
        far.connect(("127.0.0.1", here.port())).unwrap();
        assert_eq!(near.peer_addr().unwrap(), there);
        assert_eq!(UdpSocket::from(OwnedFd::from(near)).send(b"hi").unwrap(), 2);
        assert_eq!((far.peek(&mut [0; 4]).unwrap(), far.recv(&mut [0; 4]).unwrap()), (2, 2));
    }

    fn a_refusal_ends_a_waiting_receive() {
        let ((near, _), (far, there)) = (bind(), bind());
        // Connected to itself, `far` keeps its port but takes nothing from `near`.
        far.connect(there).unwrap();
        near.connect(there).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| near.send(b"x").unwrap());
            assert_eq!(kind(near.recv(&mut [0])), ErrorKind::ConnectionRefused);
        });
    }

    fn bad_calls_are_errors() {
        let (socket, address) = bind();
        assert_eq!(kind(UdpSocket::bind(address)), ErrorKind::AddrInUse);
        assert_eq!(kind(socket.send_to(b"x", &[][..] as &[SocketAddr])), ErrorKind::InvalidInput);
        assert_eq!(socket.send_to(&vec![0; 70_000], address).unwrap_err().raw_os_error(), Some(libc::EMSGSIZE));
        assert_eq!(kind(socket.set_read_timeout(Some(Duration::ZERO))), ErrorKind::InvalidInput);
    }

    fn timeouts_and_non_blocking_mode_give_would_block() {
        let (socket, _) = bind();
        socket.try_clone().unwrap().set_read_timeout(Some(SHORT)).unwrap();
        socket.set_write_timeout(Some(SHORT * 2)).unwrap();
        assert_eq!((socket.read_timeout().unwrap(), socket.write_timeout().unwrap()), (Some(SHORT), Some(SHORT * 2)));
        assert_eq!(kind(lasts(|| socket.recv_from(&mut [0]))), ErrorKind::WouldBlock);
        socket.set_read_timeout(None).unwrap();
        socket.set_nonblocking(true).unwrap();
        assert_eq!(kind(socket.recv_from(&mut [0])), ErrorKind::WouldBlock);
    }

    fn options_are_read_back() {
        let (socket, _) = bind();
        socket.set_broadcast(true).unwrap();
        socket.set_ttl(9).unwrap();
        socket.set_multicast_ttl_v4(3).unwrap();
        socket.set_multicast_loop_v4(false).unwrap();
        assert!(socket.broadcast().unwrap() && !socket.multicast_loop_v4().unwrap());
        assert_eq!((socket.ttl().unwrap(), socket.multicast_ttl_v4().unwrap()), (9, 3));
        assert!(socket.take_error().unwrap().is_none());
        let not_a_group = Ipv4Addr::LOCALHOST;
        assert!(socket.join_multicast_v4(&not_a_group, &Ipv4Addr::LOCALHOST).is_err());
        assert!(socket.leave_multicast_v4(&not_a_group, &Ipv4Addr::LOCALHOST).is_err());
    }
}
