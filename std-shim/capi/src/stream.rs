//! Reading and writing whatever carries bytes, and taking connections.

use std::ffi::c_void;
use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;

use crate::descriptor::{Descriptor, create_pair};
use crate::handle::{self, Handle, wrong_kind};
use crate::pointer::{array, offer, required, writable};
use crate::status::{Result, Status, guard};
use crate::time::{Timeout, within, within_on_disk};

/// The body of a call that reads. `count` is 0 after a failure.
///
/// # Safety
/// `buffer` is null or has `size` writable bytes.
pub(crate) unsafe fn read_with(
    buffer: *mut c_void,
    size: usize,
    count: Option<&mut MaybeUninit<usize>>,
    read: impl FnOnce(&mut [u8]) -> Result<usize>,
) -> Status {
    guard(|| {
        let count = required(count, "count")?.write(0);
        // SAFETY: by the contract.
        *count = read(unsafe { writable(buffer, size, "buffer") }?)?;
        Ok(())
    })
}

/// Bytes on their way out, of which `written` have gone.
pub(crate) struct Outgoing<'a> {
    data: &'a [u8],
    written: &'a mut usize,
}

impl Outgoing<'_> {
    /// Calls `write` with what is left and how much has gone, until nothing is left.
    pub(crate) fn drain(
        self,
        mut write: impl FnMut(&[u8], usize) -> io::Result<usize>,
    ) -> io::Result<()> {
        while *self.written < self.data.len() {
            match write(&self.data[*self.written..], *self.written)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                length => *self.written += length,
            }
        }
        Ok(())
    }
}

/// The body of a call that writes.
///
/// # Safety
/// `data` is null or has `size` initialised bytes.
pub(crate) unsafe fn write_with(
    data: *const c_void,
    size: usize,
    count: Option<&mut MaybeUninit<usize>>,
    write: impl FnOnce(Outgoing<'_>) -> Result,
) -> Status {
    let mut written = 0;
    let status = guard(|| {
        write(Outgoing {
            // SAFETY: by the contract.
            data: unsafe { &*array(data.cast::<u8>(), size, "data")? },
            written: &mut written,
        })
    });
    offer(count, written);
    status
}

/// Reads up to `size` bytes from a stream, pipe or file, and stores how many: 0 at its end. After a
/// timeout or cancellation nothing has been taken. `buffer` need not be initialised.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_read(
    source: Handle,
    buffer: *mut c_void,
    size: usize,
    timeout: Timeout,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    let read = |buffer: &mut [u8]| match &*handle::get(source)? {
        Descriptor::Tcp(stream) => within(timeout, || { stream }.read(buffer)),
        Descriptor::Unix(stream) => within(timeout, || { stream }.read(buffer)),
        Descriptor::Reader(pipe) | Descriptor::Duplex(pipe, _) => {
            within(timeout, || { pipe }.read(buffer))
        }
        Descriptor::File(file) => within_on_disk(timeout, || { file }.read(buffer)),
        _ => Err(wrong_kind(source)),
    };
    // SAFETY: the caller passes `size` bytes.
    unsafe { read_with(buffer, size, count, read) }
}

/// Writes all `size` bytes to a stream, pipe or file. `count`, unless null, gets how many were
/// written, even after a failure. With no reader left it fails with `EPIPE`, and raises no signal.
///
/// A write to a file is never refused or given up for a timeout or a cancellation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_write(
    sink: Handle,
    data: *const c_void,
    size: usize,
    timeout: Timeout,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    let write = |bytes: Outgoing<'_>| match &*handle::get(sink)? {
        Descriptor::Tcp(to) => within(timeout, || bytes.drain(|rest, _| { to }.write(rest))),
        Descriptor::Unix(to) => within(timeout, || bytes.drain(|rest, _| { to }.write(rest))),
        Descriptor::Writer(to) | Descriptor::Duplex(_, to) => within(timeout, || {
            bytes.drain(|rest, _| to.write_without_sigpipe(rest))
        }),
        Descriptor::File(to) => {
            within_on_disk(timeout, || bytes.drain(|rest, _| { to }.write(rest)))
        }
        _ => Err(wrong_kind(sink)),
    };
    // SAFETY: the caller passes `size` initialised bytes.
    unsafe { write_with(data, size, count, write) }
}

/// Ends the writing half of a TCP or Unix stream, so that the peer reads its end.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_finish(stream: Handle) -> Status {
    guard(|| match &*handle::get(stream)? {
        Descriptor::Tcp(stream) => Ok(stream.shutdown(Shutdown::Write)?),
        Descriptor::Unix(stream) => Ok(stream.shutdown(Shutdown::Write)?),
        _ => Err(wrong_kind(stream)),
    })
}

/// Takes the next connection of a TCP or Unix listener.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_accept(
    listener: Handle,
    timeout: Timeout,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    handle::create(out, || match &*handle::get(listener)? {
        Descriptor::TcpListener(it) => Ok(Descriptor::Tcp(within(timeout, || it.accept())?.0)),
        Descriptor::UnixListener(it) => Ok(Descriptor::Unix(within(timeout, || it.accept())?.0)),
        _ => Err(wrong_kind(listener)),
    })
}

/// Makes a pipe. `reader` reads its end once `writer` is closed.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_pipe_new(
    reader: Option<&mut MaybeUninit<Handle>>,
    writer: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    create_pair([(reader, "reader"), (writer, "writer")], || {
        let (reader, writer) = sapwood_netio::pipe()?;
        Ok([Descriptor::Reader(reader), Descriptor::Writer(writer)])
    })
}
