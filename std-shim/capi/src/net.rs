//! TCP, and readiness of the host's own descriptors.

use std::ffi::{c_char, c_int, c_void};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::BorrowedFd;

use sapwood_netio::{TcpListener, TcpStream};
use sapwood_runtime::deadline;
use sapwood_runtime::reactor::{self, Interest};

use crate::handle::{self, Handle, Object};
use crate::pointer::{array, copy_text, offer, required, text};
use crate::serve::Server;
use crate::status::{Result, Status, guard};
use crate::time::{Timeout, limit};

/// Wait until a descriptor can be read.
pub const SAPWOOD_READABLE: u32 = 1;
/// Wait until a descriptor can be written.
pub const SAPWOOD_WRITABLE: u32 = 2;
/// Enough bytes for any socket address as text.
#[allow(dead_code, reason = "it is for the header")]
pub const SAPWOOD_ADDRESS_SIZE: usize = 64;

impl Object for TcpStream {
    fn close(&self) -> Result {
        Ok(TcpStream::close(self)?)
    }
}

impl Object for TcpListener {
    fn close(&self) -> Result {
        Ok(TcpListener::close(self)?)
    }
}

fn within<T>(timeout: Timeout, call: impl FnOnce() -> io::Result<T>) -> Result<T> {
    Ok(deadline::within(limit(timeout), call)?)
}

/// Waits until `fd` is `SAPWOOD_READABLE`, or else `SAPWOOD_WRITABLE`. Keep it open meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_wait_ready(fd: c_int, interest: u32, timeout: Timeout) -> Status {
    guard(|| {
        let interest = match interest {
            SAPWOOD_READABLE => Interest::Read,
            SAPWOOD_WRITABLE => Interest::Write,
            other => {
                return Err(Status::Invalid.because(format!(
                    "interest {other} is neither SAPWOOD_READABLE nor SAPWOOD_WRITABLE"
                )));
            }
        };
        if fd < 0 {
            return Err(Status::Invalid.because(format!("{fd} is not a descriptor")));
        }
        // SAFETY: it is not -1, and the caller keeps it open.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        Ok(reactor::wait_ready(&fd, interest, limit(timeout))?)
    })
}

/// Listens on `address`, such as `"127.0.0.1:0"`, `"[::1]:80"` or `"localhost:80"`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_tcp_listen(
    address: *const c_char,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    handle::create(out, || {
        // SAFETY: the caller passes a C string.
        Ok(TcpListener::bind(unsafe { text(address, "address") }?)?)
    })
}

/// Takes a listener's next connection.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_tcp_accept(
    listener: Handle,
    timeout: Timeout,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    handle::create(out, || {
        let listener = handle::get::<TcpListener>(listener)?;
        Ok(within(timeout, || listener.accept())?.0)
    })
}

/// Connects to `address`. The timeout includes looking up a name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_tcp_connect(
    address: *const c_char,
    timeout: Timeout,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    handle::create(out, || {
        // SAFETY: the caller passes a C string.
        let address = unsafe { text(address, "address") }?;
        within(timeout, || TcpStream::connect(address))
    })
}

/// Reads up to `size` bytes and stores how many: 0 at the end of the stream. `buffer` need not be
/// initialised.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_tcp_read(
    stream: Handle,
    buffer: *mut c_void,
    size: usize,
    timeout: Timeout,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    guard(|| {
        let count = required(count, "count")?.write(0);
        // SAFETY: the caller lends `size` bytes.
        let buffer = unsafe { &mut *array(buffer.cast::<MaybeUninit<u8>>(), size, "buffer")? };
        let stream = handle::get::<TcpStream>(stream)?;
        *count = within(timeout, || stream.read_uninit(buffer))?;
        Ok(())
    })
}

/// Writes all `size` bytes, which must be initialised. `count`, unless null, gets how many were
/// written, even after a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_tcp_write(
    stream: Handle,
    data: *const c_void,
    size: usize,
    timeout: Timeout,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    let mut written = 0;
    let status = guard(|| {
        // SAFETY: the caller lends `size` initialised bytes.
        let data = unsafe { &*array(data.cast::<u8>(), size, "data")? };
        let stream = handle::get::<TcpStream>(stream)?;
        within(timeout, || {
            while written < size {
                written += (&*stream).write(&data[written..])?;
            }
            Ok(())
        })
    });
    offer(count, written);
    status
}

/// Ends the writing half of a stream, so that the peer reads its end.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_tcp_finish(stream: Handle) -> Status {
    guard(|| Ok(handle::get::<TcpStream>(stream)?.shutdown(Shutdown::Write)?))
}

/// Sets `TCP_NODELAY`.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_tcp_set_nodelay(stream: Handle, nodelay: bool) -> Status {
    guard(|| Ok(handle::get::<TcpStream>(stream)?.set_nodelay(nodelay)?))
}

/// # Safety
/// `buffer` is null or has `size` writable bytes.
unsafe fn store_address(address: SocketAddr, buffer: *mut c_char, size: usize) -> Result {
    array(buffer, size, "buffer")?;
    // SAFETY: by the contract.
    let length = unsafe { copy_text(&address.to_string(), buffer, size) };
    if length >= size {
        return Err(Status::Invalid.because(format!("the address needs {} bytes", length + 1)));
    }
    Ok(())
}

/// Stores the address of a stream, listener or server, in the form that `sapwood_tcp_connect` takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_local_address(
    socket: Handle,
    buffer: *mut c_char,
    size: usize,
) -> Status {
    guard(|| {
        let object = handle::get_any(socket)?;
        let address = object
            .downcast_ref()
            .map(TcpStream::local_addr)
            .or_else(|| object.downcast_ref().map(TcpListener::local_addr))
            .or_else(|| {
                object
                    .downcast_ref()
                    .map(|server: &Server| Ok(server.address))
            })
            .ok_or_else(|| handle::wrong_kind(socket))??;
        // SAFETY: the caller lends `size` bytes.
        unsafe { store_address(address, buffer, size) }
    })
}

/// Stores the address of a stream's peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_peer_address(
    stream: Handle,
    buffer: *mut c_char,
    size: usize,
) -> Status {
    guard(|| {
        let address = handle::get::<TcpStream>(stream)?.peer_addr()?;
        // SAFETY: the caller lends `size` bytes.
        unsafe { store_address(address, buffer, size) }
    })
}
