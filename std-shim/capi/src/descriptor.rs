//! The objects that own a descriptor, and passing descriptors to and from the host.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};

use sapwood::fs::File;
use sapwood_netio::{
    PipeReader, PipeWriter, TcpListener, TcpStream, UdpSocket, UnixDatagram, UnixListener,
    UnixStream,
};
use sapwood_runtime::reactor::{self, Interest};

use crate::handle::{self, Handle, Object};
use crate::pointer::required;
use crate::status::{Result, Status, guard};
use crate::sys::{self, Kind};
use crate::time::{Timeout, limit};

/// Wait until a descriptor can be read.
pub const SAPWOOD_READABLE: u32 = 1;
/// Wait until a descriptor can be written.
pub const SAPWOOD_WRITABLE: u32 = 2;

pub(crate) enum Descriptor {
    Tcp(TcpStream),
    TcpListener(TcpListener),
    Udp(UdpSocket),
    Unix(UnixStream),
    UnixListener(UnixListener),
    UnixDatagram(UnixDatagram),
    File(File),
    /// The end of a pipe, or anything else that is read like one.
    Reader(PipeReader),
    Writer(PipeWriter),
    /// Both, as a terminal is. The writer has a duplicate of the descriptor.
    Duplex(PipeReader, PipeWriter),
}

impl Object for Descriptor {
    fn close(&self) -> Result {
        match self {
            Self::Tcp(socket) => socket.close()?,
            Self::TcpListener(socket) => socket.close()?,
            Self::Udp(socket) => socket.close()?,
            Self::Unix(socket) => socket.close()?,
            Self::UnixListener(socket) => socket.close()?,
            Self::UnixDatagram(socket) => socket.close()?,
            Self::File(_) => {}
            Self::Reader(reader) => reader.close(),
            Self::Writer(writer) => writer.close(),
            Self::Duplex(reader, writer) => {
                reader.close();
                writer.close();
            }
        }
        Ok(())
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(socket) => socket.as_fd(),
            Self::TcpListener(socket) => socket.as_fd(),
            Self::Udp(socket) => socket.as_fd(),
            Self::Unix(socket) => socket.as_fd(),
            Self::UnixListener(socket) => socket.as_fd(),
            Self::UnixDatagram(socket) => socket.as_fd(),
            Self::File(file) => file.as_fd(),
            Self::Reader(reader) | Self::Duplex(reader, _) => reader.as_fd(),
            Self::Writer(writer) => writer.as_fd(),
        }
    }
}

impl Descriptor {
    /// Wraps a descriptor of the given kind. A failure hands it back.
    pub(crate) fn new(fd: OwnedFd, kind: Kind) -> std::result::Result<Self, (OwnedFd, io::Error)> {
        Ok(match kind {
            Kind::Tcp => Self::Tcp(TcpStream::always_waiting(fd)),
            Kind::TcpListener => Self::TcpListener(TcpListener::always_waiting(fd)),
            Kind::Udp => Self::Udp(UdpSocket::always_waiting(fd)),
            Kind::Unix => Self::Unix(UnixStream::always_waiting(fd)),
            Kind::UnixListener => Self::UnixListener(UnixListener::always_waiting(fd)),
            Kind::UnixDatagram => Self::UnixDatagram(UnixDatagram::always_waiting(fd)),
            Kind::File => Self::File(fd.into()),
            Kind::Other { write: false, .. } => Self::Reader(PipeReader::always_waiting(fd)),
            Kind::Other { read: false, .. } => Self::Writer(PipeWriter::always_waiting(fd)),
            Kind::Other { .. } => match sys::duplicate(fd.as_fd()) {
                Ok(duplicate) => Self::Duplex(
                    PipeReader::always_waiting(fd),
                    PipeWriter::always_waiting(duplicate),
                ),
                Err(error) => return Err((fd, error)),
            },
        })
    }

    /// Closes `handle` and gives up its descriptor, in blocking mode if Sapwood had changed that.
    pub(crate) fn release(handle: Handle) -> Result<OwnedFd> {
        Ok(match handle::take(handle)? {
            Self::Tcp(socket) => socket.into(),
            Self::TcpListener(socket) => socket.into(),
            Self::Udp(socket) => socket.into(),
            Self::Unix(socket) => socket.into(),
            Self::UnixListener(socket) => socket.into(),
            Self::UnixDatagram(socket) => socket.into(),
            Self::File(file) => file.into(),
            Self::Reader(reader) | Self::Duplex(reader, _) => reader.into(),
            Self::Writer(writer) => writer.into(),
        })
    }

    /// The descriptor to watch for `interest`, unless it is not open in that direction.
    pub(crate) fn watched(&self, interest: Interest) -> Option<BorrowedFd<'_>> {
        match (self, interest) {
            (Self::Reader(_), Interest::Write) | (Self::Writer(_), Interest::Read) => None,
            (Self::Duplex(_, writer), Interest::Write) => Some(writer.as_fd()),
            _ => Some(self.as_fd()),
        }
    }
}

/// # Safety
/// `fd` is not closed during `'a`.
pub(crate) unsafe fn borrow<'a>(fd: c_int) -> Result<BorrowedFd<'a>> {
    if fd < 0 {
        return Err(Status::Invalid.because(format!("{fd} is not a descriptor")));
    }
    // SAFETY: it is not -1, and the contract gives the rest.
    Ok(unsafe { BorrowedFd::borrow_raw(fd) })
}

/// The body of a constructor of two handles.
pub(crate) fn create_pair(
    outs: [(Option<&mut MaybeUninit<Handle>>, &str); 2],
    make: impl FnOnce() -> io::Result<[Descriptor; 2]>,
) -> Status {
    guard(|| {
        let [first, second] = outs.map(|(out, name)| required(out, name));
        for (out, object) in [first?, second?].into_iter().zip(make()?) {
            out.write(handle::insert(object)?);
        }
        Ok(())
    })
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
        // SAFETY: the caller keeps it open.
        let fd = unsafe { borrow(fd) }?;
        Ok(reactor::wait_ready(&fd, interest, limit(timeout))?)
    })
}

/// Makes a handle that owns `fd`, which no other handle may own. After a failure it is still the
/// caller's.
///
/// A TCP, UDP or Unix socket becomes a stream, listener or datagram socket. A regular file,
/// directory or block device becomes a file. Anything else, such as a terminal, is read and written
/// as a pipe. A listener is made non-blocking. Any other keeps its mode, and calls wait even so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_fd_adopt(
    fd: c_int,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    handle::create(out, || {
        // SAFETY: the caller does not close it during this call.
        let kind = sys::kind(unsafe { borrow(fd) }?)?;
        // SAFETY: it has proved to be open, and the caller gives it up.
        Descriptor::new(unsafe { OwnedFd::from_raw_fd(fd) }, kind).map_err(|(fd, error)| {
            let _still_the_callers = fd.into_raw_fd();
            error.into()
        })
    })
}

/// Stores the descriptor of a socket, pipe or file, for calls such as `setsockopt`. It lasts until
/// the handle is closed, and may be duplicated. Neither close it nor change its `O_NONBLOCK`.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_fd_borrow(
    handle: Handle,
    out: Option<&mut MaybeUninit<c_int>>,
) -> Status {
    guard(|| {
        let fd = |object: &Descriptor| object.as_fd().as_raw_fd();
        required(out, "out")?.write(handle::peek(handle, fd)?);
        Ok(())
    })
}

/// Closes the handle of a socket, pipe or file, and stores its descriptor, which is now the caller's.
/// It is in blocking mode, unless it was adopted in another. Unlike with `sapwood_close`, a socket is
/// not shut down.
/// `SAPWOOD_INVALID` while another call uses the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_fd_release(
    handle: Handle,
    out: Option<&mut MaybeUninit<c_int>>,
) -> Status {
    guard(|| {
        required(out, "out")?.write(Descriptor::release(handle)?.into_raw_fd());
        Ok(())
    })
}
