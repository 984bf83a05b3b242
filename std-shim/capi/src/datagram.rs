//! Datagrams, over UDP and Unix sockets.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use sapwood_netio::UdpSocket;

use crate::address::{
    SAPWOOD_ADDRESS_SIZE, SAPWOOD_UNIX_ADDRESS_SIZE, ip_text, unix_address, unix_text,
};
use crate::descriptor::Descriptor;
use crate::handle::{self, Handle, wrong_kind};
use crate::pointer::{array, store_text, text};
use crate::status::{Status, guard};
use crate::stream::read_with;
use crate::time::{Timeout, within};

/// Makes a UDP socket that receives at `address`, which is as for `sapwood_tcp_listen`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_udp_bind(
    address: *const c_char,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    handle::create(out, || {
        // SAFETY: the caller passes a C string.
        let socket = UdpSocket::bind(unsafe { text(address, "address") }?)?;
        Ok(Descriptor::Udp(socket))
    })
}

/// Makes `address` the peer of a UDP or Unix datagram socket: the only sender that it hears, and
/// where it sends by default. The timeout is for looking up a name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_datagram_connect(
    socket: Handle,
    address: *const c_char,
    timeout: Timeout,
) -> Status {
    guard(|| match &*handle::get(socket)? {
        Descriptor::Udp(socket) => {
            // SAFETY: the caller passes a C string.
            let address = unsafe { text(address, "address") }?;
            within(timeout, || socket.connect(address))
        }
        Descriptor::UnixDatagram(socket) => {
            // SAFETY: as above.
            Ok(socket.connect_addr(&unsafe { unix_address(address) }?)?)
        }
        _ => Err(wrong_kind(socket)),
    })
}

/// Sends `size` bytes as one datagram to `address`, or to the peer if that is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_datagram_send(
    socket: Handle,
    data: *const c_void,
    size: usize,
    address: *const c_char,
    timeout: Timeout,
) -> Status {
    guard(|| {
        // SAFETY: the caller passes `size` initialised bytes.
        let data = unsafe { &*array(data.cast::<u8>(), size, "data")? };
        let sent = match (&*handle::get(socket)?, address.is_null()) {
            (Descriptor::Udp(socket), true) => within(timeout, || socket.send(data)),
            (Descriptor::UnixDatagram(socket), true) => within(timeout, || socket.send(data)),
            (Descriptor::Udp(socket), false) => {
                // SAFETY: the caller passes a C string.
                let address = unsafe { text(address, "address") }?;
                within(timeout, || socket.send_to(data, address))
            }
            (Descriptor::UnixDatagram(socket), false) => {
                // SAFETY: as above.
                let address = unsafe { unix_address(address) }?;
                within(timeout, || socket.send_to_addr(data, &address))
            }
            _ => Err(wrong_kind(socket)),
        };
        sent.map(drop)
    })
}

/// Receives one datagram and stores its length. What does not fit in `size` bytes is dropped.
/// `sender`, unless null, gets its address, and `sender_size` must then be at least
/// `SAPWOOD_ADDRESS_SIZE` for UDP and `SAPWOOD_UNIX_ADDRESS_SIZE` for a Unix socket.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_datagram_recv(
    socket: Handle,
    buffer: *mut c_void,
    size: usize,
    timeout: Timeout,
    count: Option<&mut MaybeUninit<usize>>,
    sender: *mut c_char,
    sender_size: usize,
) -> Status {
    // Afterwards it would be too late: the datagram would be lost.
    let check_room = |needed: usize| {
        if !sender.is_null() && sender_size < needed {
            return Err(Status::Invalid.because(format!("`sender` needs {needed} bytes")));
        }
        Ok(())
    };
    let receive = |buffer: &mut [u8]| {
        let (length, address) = match &*handle::get(socket)? {
            Descriptor::Udp(socket) => {
                check_room(SAPWOOD_ADDRESS_SIZE)?;
                let (length, from) = within(timeout, || socket.recv_from(buffer))?;
                (length, (!sender.is_null()).then(|| ip_text(from)))
            }
            Descriptor::UnixDatagram(socket) => {
                check_room(SAPWOOD_UNIX_ADDRESS_SIZE)?;
                let (length, from) = within(timeout, || socket.recv_from(buffer))?;
                (length, (!sender.is_null()).then(|| unix_text(from)))
            }
            _ => return Err(wrong_kind(socket)),
        };
        if let Some(address) = address {
            // SAFETY: the caller passes `sender_size` bytes.
            unsafe { store_text(&address, "address", sender, sender_size) }?;
        }
        Ok(length)
    };
    // SAFETY: the caller passes `size` bytes.
    unsafe { read_with(buffer, size, count, receive) }
}
