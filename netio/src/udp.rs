//! UDP sockets.

use std::io;
use std::net::{self, Ipv4Addr, Ipv6Addr, SocketAddr};

use sapwood_runtime::reactor::Interest;

use crate::descriptor::Descriptor;
use crate::placeholder::Placeholder;
use crate::raw_socket::Socket;
use crate::socket::{bound_socket, each_address, ip_address, socket_conversions, transfer_limits};
use crate::{ToSocketAddrs, sys};

/// A UDP socket, like [`std::net::UdpSocket`], whose calls park the task and not its thread.
///
/// Timeouts and deadlines work as for a [`TcpStream`](crate::TcpStream).
pub struct UdpSocket {
    inner: Descriptor<Socket>,
    placeholder: Placeholder,
}

/// Writes methods that never wait, and so are std's own.
macro_rules! as_in_std {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, $($argument: $type),*) -> io::Result<$output> {
            self.inner.with_std(|socket: &net::UdpSocket| socket.$name($($argument),*))
        }
    )*};
}

impl UdpSocket {
    /// Binds to the first of the addresses that is free. Port 0 asks for any port.
    pub fn bind<A: ToSocketAddrs>(addr: A) -> io::Result<UdpSocket> {
        each_address(addr, UdpSocket::bind_one)
    }

    #[inline(never)]
    fn bind_one(address: SocketAddr) -> io::Result<UdpSocket> {
        sapwood_runtime::internal::simulation::refuse("use UDP")?;
        net::UdpSocket::bind(address)
            .map(Descriptor::of_new)
            .map(UdpSocket::around)
    }

    /// Makes the first usable address the peer: the only sender heard, and where
    /// [`send`](Self::send) sends.
    pub fn connect<A: ToSocketAddrs>(&self, addr: A) -> io::Result<()> {
        each_address(addr, |address| {
            self.inner.with(|socket| socket.connect(&address.into()))
        })
    }

    /// Waits for a datagram and returns its length. What does not fit in `buf` is dropped.
    pub fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.inner.io(Interest::Read, |socket| socket.recv(buf))
    }

    /// Like [`recv`](Self::recv), and names the sender.
    pub fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receive_from(buf, 0)
    }

    /// Like [`recv`](Self::recv), but leaves the datagram in the queue.
    pub fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.inner.io(Interest::Read, |socket| socket.peek(buf))
    }

    /// Like [`recv_from`](Self::recv_from), but leaves the datagram in the queue.
    pub fn peek_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receive_from(buf, libc::MSG_PEEK)
    }

    /// Sends one datagram to the peer.
    pub fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.inner.io(Interest::Write, |socket| socket.send(buf))
    }

    /// Sends one datagram to the first of the addresses.
    pub fn send_to<A: ToSocketAddrs>(&self, buf: &[u8], addr: A) -> io::Result<usize> {
        let none = || io::Error::new(io::ErrorKind::InvalidInput, "no addresses to send data to");
        let address = addr.to_socket_addrs()?.next().ok_or_else(none)?.into();
        self.inner.io(Interest::Write, |socket| {
            socket
                .kernel()
                .send_to_with_flags(buf, &address, sys::SEND_FLAGS)
        })
    }

    fn receive_from(&self, buf: &mut [u8], flags: i32) -> io::Result<(usize, SocketAddr)> {
        let receive = |socket: &Socket| sys::recv_from(socket.kernel(), buf, flags);
        let (length, sender) = self.inner.io(Interest::Read, receive)?;
        Ok((length, ip_address(sender)?))
    }

    transfer_limits!();

    as_in_std! {
        /// The address that it is bound to.
        fn local_addr() -> SocketAddr;
        /// The peer's address.
        fn peer_addr() -> SocketAddr;
        /// Tells whether datagrams may go to a broadcast address (`SO_BROADCAST`).
        fn broadcast() -> bool;
        /// Sets whether datagrams may go to a broadcast address (`SO_BROADCAST`).
        fn set_broadcast(value: bool) -> ();
        /// Tells whether IPv4 multicasts come back to this host (`IP_MULTICAST_LOOP`).
        fn multicast_loop_v4() -> bool;
        /// Sets whether IPv4 multicasts come back to this host (`IP_MULTICAST_LOOP`).
        fn set_multicast_loop_v4(value: bool) -> ();
        /// Tells whether IPv6 multicasts come back to this host (`IPV6_MULTICAST_LOOP`).
        fn multicast_loop_v6() -> bool;
        /// Sets whether IPv6 multicasts come back to this host (`IPV6_MULTICAST_LOOP`).
        fn set_multicast_loop_v6(value: bool) -> ();
        /// Tells how many hops an IPv4 multicast may make (`IP_MULTICAST_TTL`).
        fn multicast_ttl_v4() -> u32;
        /// Sets how many hops an IPv4 multicast may make (`IP_MULTICAST_TTL`).
        fn set_multicast_ttl_v4(value: u32) -> ();
        /// Tells how many hops a packet may make (`IP_TTL`).
        fn ttl() -> u32;
        /// Sets how many hops a packet may make (`IP_TTL`).
        fn set_ttl(value: u32) -> ();
        /// Joins an IPv4 multicast group on the interface with that address.
        fn join_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Leaves an IPv4 multicast group on the interface with that address.
        fn leave_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Joins an IPv6 multicast group on the interface with that index.
        fn join_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
        /// Leaves an IPv6 multicast group on the interface with that index.
        fn leave_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
    }
}

bound_socket!(UdpSocket);
socket_conversions!(UdpSocket, net::UdpSocket, Ignored);
