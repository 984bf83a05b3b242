//! Socket addresses as text, and looking up names.

use std::ffi::{c_char, c_void};
use std::io;
use std::net::SocketAddr;
use std::os::unix::net::SocketAddr as UnixAddr;

use sapwood_netio::ToSocketAddrs;

use crate::descriptor::Descriptor;
use crate::handle::{self, Handle, wrong_kind};
use crate::pointer::{Opaque, TextCallback, bytes, required, show, store_text, text};
use crate::serve::Server;
use crate::status::{Result, Status, guard};
use crate::sys;
use crate::time::{Timeout, within};

/// Enough bytes for the address of any TCP or UDP socket as text.
pub const SAPWOOD_ADDRESS_SIZE: usize = 64;
/// Enough bytes for the address of any socket as text, a Unix socket included.
pub const SAPWOOD_UNIX_ADDRESS_SIZE: usize = 112;

pub(crate) fn ip_text(address: SocketAddr) -> Vec<u8> {
    address.to_string().into_bytes()
}

pub(crate) fn unix_text(address: UnixAddr) -> Vec<u8> {
    sys::unix_address_text(&address)
}

/// # Safety
/// `address` is null or a C string.
pub(crate) unsafe fn unix_address(address: *const c_char) -> Result<UnixAddr> {
    // SAFETY: by the contract.
    match unsafe { bytes(address, "address") }? {
        [] => Err(Status::Invalid.because("`address` is empty")),
        text => Ok(sys::unix_address(text)?),
    }
}

/// `None` unless it is a socket.
fn local_text(socket: &Descriptor) -> Option<io::Result<Vec<u8>>> {
    Some(match socket {
        Descriptor::Tcp(socket) => socket.local_addr().map(ip_text),
        Descriptor::TcpListener(socket) => socket.local_addr().map(ip_text),
        Descriptor::Udp(socket) => socket.local_addr().map(ip_text),
        Descriptor::Unix(socket) => socket.local_addr().map(unix_text),
        Descriptor::UnixListener(socket) => socket.local_addr().map(unix_text),
        Descriptor::UnixDatagram(socket) => socket.local_addr().map(unix_text),
        _ => return None,
    })
}

/// Stores the address of a socket or server, in the form that connecting takes. It is empty for a
/// Unix socket that has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_local_address(
    socket: Handle,
    buffer: *mut c_char,
    size: usize,
) -> Status {
    guard(|| {
        let object = handle::get_any(socket)?;
        let address = match object.downcast_ref::<Server>() {
            Some(server) => server.address.clone(),
            None => {
                (object.downcast_ref().and_then(local_text)).ok_or_else(|| wrong_kind(socket))??
            }
        };
        // SAFETY: the caller passes `size` bytes.
        unsafe { store_text(&address, "address", buffer, size) }
    })
}

/// Stores the address of the peer of a stream, or of a datagram socket that is connected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_peer_address(
    stream: Handle,
    buffer: *mut c_char,
    size: usize,
) -> Status {
    guard(|| {
        let address = match &*handle::get(stream)? {
            Descriptor::Tcp(socket) => ip_text(socket.peer_addr()?),
            Descriptor::Udp(socket) => ip_text(socket.peer_addr()?),
            Descriptor::Unix(socket) => unix_text(socket.peer_addr()?),
            Descriptor::UnixDatagram(socket) => unix_text(socket.peer_addr()?),
            _ => return Err(wrong_kind(stream)),
        };
        // SAFETY: the caller passes `size` bytes.
        unsafe { store_text(&address, "address", buffer, size) }
    })
}

/// Looks up `host`, a name or an IP address, and then gives `report` each of its addresses, best
/// first, with `port` and in the form that `sapwood_tcp_connect` takes. A name is looked up on
/// another thread, so with a timeout of 0 it is `SAPWOOD_TIMED_OUT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_lookup(
    host: *const c_char,
    port: u16,
    timeout: Timeout,
    report: TextCallback,
    arg: *mut c_void,
) -> Status {
    guard(|| {
        // SAFETY: the caller passes a C string.
        let (host, report) = (unsafe { text(host, "host") }?, required(report, "report")?);
        let found = within(timeout, || (host, port).to_socket_addrs());
        for address in found.map_err(|error| error.about(host))? {
            show(report, Opaque::new(arg), address.to_string());
        }
        Ok(())
    })
}
