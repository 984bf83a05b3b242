//! TCP.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use sapwood_netio::{TcpListener, TcpStream};

use crate::descriptor::Descriptor;
use crate::handle::{self, Handle, wrong_kind};
use crate::pointer::text;
use crate::status::{Status, guard};
use crate::time::{Timeout, within};

/// Listens on `address`, such as `"127.0.0.1:0"`, `"[::1]:80"` or `"localhost:80"`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_tcp_listen(
    address: *const c_char,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    handle::create(out, || {
        // SAFETY: the caller passes a C string.
        let address = unsafe { text(address, "address") }?;
        Ok(Descriptor::TcpListener(TcpListener::bind(address)?))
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
        within(timeout, || TcpStream::connect(address)).map(Descriptor::Tcp)
    })
}

/// Sets `TCP_NODELAY`.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_tcp_set_nodelay(stream: Handle, nodelay: bool) -> Status {
    guard(|| match &*handle::get(stream)? {
        Descriptor::Tcp(stream) => Ok(stream.set_nodelay(nodelay)?),
        _ => Err(wrong_kind(stream)),
    })
}
