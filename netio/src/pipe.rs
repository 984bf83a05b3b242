//! Pipes, and whatever else is read and written like one: FIFOs, terminals and other devices.
//!
//! These have no call that says "do not wait". So on an end that is [shared](crate::mode), each call
//! first asks whether it would block.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileTypeExt;
use std::task::{Context, Poll};
use std::{fmt, mem, process};

use parking_lot::Mutex;
use sapwood_runtime::WaitError;
use sapwood_runtime::reactor::Interest;
use socket2::SockRef;

use crate::descriptor::Descriptor;
use crate::mode::Control;
use crate::sys;

/// Makes a pipe, like [`std::io::pipe`], whose ends park the task.
#[inline(never)]
pub fn pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    Ok((
        PipeReader(Descriptor::private(End::new(reader)).admitted()),
        PipeWriter(Descriptor::private(End::new(writer)).admitted()),
    ))
}

/// The end of a pipe that is read, like [`std::io::PipeReader`].
pub struct PipeReader(Descriptor<End>);

/// The end of a pipe that is written, like [`std::io::PipeWriter`].
pub struct PipeWriter(Descriptor<End>);

struct End {
    file: File,
    /// The start of a character, which a `read_to_string` that gave up could not hand over.
    unread: Mutex<Vec<u8>>,
}

impl End {
    fn new(fd: impl Into<OwnedFd>) -> End {
        End {
            file: fd.into().into(),
            unread: Mutex::default(),
        }
    }
}

impl AsFd for End {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl std::panic::RefUnwindSafe for End {}

impl Descriptor<End> {
    #[inline(never)]
    fn export(self) -> OwnedFd {
        self.expose();
        let file = match self.try_unwrap() {
            Ok(end) => Ok(end.file),
            Err(shared) => shared.get_ref().file.try_clone(),
        };
        file.expect("cannot duplicate a pipe that its clones still use")
            .into()
    }

    fn take_unread(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<Option<usize>> {
        let mut unread = self.get_ref().unread.lock();
        if unread.is_empty() {
            return Ok(None);
        }
        let count = unread.as_slice().read_vectored(bufs)?;
        Ok(Some(unread.drain(..count).len()))
    }

    fn try_read(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let mut file = &self.get_ref().file;
        self.mode().call(Interest::Read, |is_nonblocking| {
            let fd = file.as_fd();
            if is_nonblocking || sys::poll(fd, libc::POLLIN, 0)? != 0 || reads_without_waiting(fd) {
                return file.read_vectored(bufs);
            }
            // An end that is not open for reading never becomes ready. An empty read finds that out.
            would_block(file.read_vectored(&mut [IoSliceMut::new(&mut [])]))
        })
    }

    fn try_write(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut file = &self.get_ref().file;
        let Some(first) = bufs.iter().position(|buf| !buf.is_empty()) else {
            return Ok(0);
        };
        let bufs = &bufs[first..];
        self.mode().call(Interest::Write, |is_nonblocking| {
            if is_nonblocking {
                return file.write_vectored(bufs);
            } else if sys::poll(file.as_fd(), libc::POLLOUT, 0)? == 0 {
                // As in `try_read`.
                return would_block(file.write_vectored(&[IoSlice::new(&[])]));
            } else if bufs.iter().map(|buf| buf.len()).sum::<usize>() <= libc::PIPE_BUF {
                return file.write_vectored(bufs);
            }
            // A writable pipe promises room for no more. But a device may need its record whole.
            let kind = file.metadata()?.file_type();
            if kind.is_socket() {
                let bufs = &bufs[..bufs.len().min(sys::MAX_BUFFERS)];
                SockRef::from(file).send_vectored_with_flags(bufs, sys::SEND_FLAGS)
            } else if kind.is_fifo() || file.is_terminal() {
                file.write(&bufs[0][..bufs[0].len().min(libc::PIPE_BUF)])
            } else {
                file.write_vectored(bufs)
            }
        })
    }
}

fn would_block(empty_call: io::Result<usize>) -> io::Result<usize> {
    empty_call.and(Err(ErrorKind::WouldBlock.into()))
}

/// Whether a read of `fd` returns by itself although it is not ready. Not a stable interface.
#[doc(hidden)]
#[inline(never)]
pub fn reads_without_waiting(fd: BorrowedFd<'_>) -> bool {
    sys::is_nonblocking(fd) || sys::reads_time_out(fd)
}

impl PipeReader {
    /// Reads on behalf of a future.
    pub fn poll_read(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        let bufs = &mut [IoSliceMut::new(buf)];
        match self.0.take_unread(bufs)? {
            Some(count) => Poll::Ready(Ok(count)),
            None if bufs[0].is_empty() => Poll::Ready(Ok(0)),
            None => self
                .0
                .poll_io(Interest::Read, cx, |_| self.0.try_read(bufs)),
        }
    }

    /// The same descriptor, for writing. For `File`; not a stable interface.
    #[doc(hidden)]
    pub fn to_writer(&self) -> PipeWriter {
        PipeWriter(self.0.clone())
    }

    /// For calls that neither transfer nor hand out the descriptor. For `File`; not a stable interface.
    #[doc(hidden)]
    pub fn as_file(&self) -> &File {
        &self.0.get_ref().file
    }

    fn read_text(&self, text: &mut String) -> io::Result<usize> {
        let mut bytes = Vec::new();
        let outcome = { self }.read_to_end(&mut bytes);
        // std would drop all of the text if its last character were incomplete.
        if outcome
            .as_ref()
            .is_err_and(|error| WaitError::of(error).is_some())
            && let Err(cut) = str::from_utf8(&bytes)
            && cut.error_len().is_none()
        {
            let mut unread = self.0.get_ref().unread.lock();
            *unread = [bytes.split_off(cut.valid_up_to()), mem::take(&mut unread)].concat();
        }
        let appended = bytes.as_slice().read_to_string(text);
        outcome.and(appended)
    }
}

impl PipeWriter {
    /// `write` for a process that may not ignore `SIGPIPE`. For the C interface; not a stable one.
    #[doc(hidden)]
    pub fn write_without_sigpipe(&self, buf: &[u8]) -> io::Result<usize> {
        self.0.write(&[IoSlice::new(buf)], |end, rest| {
            sys::without_sigpipe(end.as_fd(), || self.0.try_write(rest))
        })
    }

    /// Writes on behalf of a future.
    pub fn poll_write(&self, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.0.poll_io(Interest::Write, cx, |_| {
            self.0.try_write(&[IoSlice::new(buf)])
        })
    }
}

macro_rules! transfers {
    ($reader:ty, $writer:ty) => {
        impl Read for $reader {
            fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
                self.read_vectored(&mut [IoSliceMut::new(buf)])
            }

            fn read_vectored(&mut self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                let Some(first) = bufs.iter().position(|buf| !buf.is_empty()) else {
                    return Ok(0);
                };
                match self.0.take_unread(bufs)? {
                    Some(count) => Ok(count),
                    None => self
                        .0
                        .io(Interest::Read, |_| self.0.try_read(&mut bufs[first..])),
                }
            }

            fn read_to_string(&mut self, text: &mut String) -> io::Result<usize> {
                self.read_text(text)
            }
        }

        impl Write for $writer {
            fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
                self.write_vectored(&[IoSlice::new(buf)])
            }

            fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
                self.0.write(bufs, |_, rest| self.0.try_write(rest))
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
    };
}

transfers!(PipeReader, PipeWriter);
transfers!(&PipeReader, &PipeWriter);

macro_rules! conversions {
    ($type:ident, $($of_child:ty),*) => {
        impl $type {
            /// Another handle to the same descriptor.
            pub fn try_clone(&self) -> io::Result<$type> {
                Ok($type(self.0.clone()))
            }

            /// Takes over an open file that nothing else shares. Not a stable interface.
            #[doc(hidden)]
            pub fn exclusive(fd: OwnedFd) -> $type {
                $type(Descriptor::private(End::new(fd)))
            }

            /// Adopts an end whose calls wait whatever its mode. For the C interface; not a stable one.
            #[doc(hidden)]
            pub fn always_waiting(fd: OwnedFd) -> $type {
                let end = $type::from(fd);
                end.0.hand_over(Control::Ignored);
                end
            }

            /// Makes parked and later calls fail with `NotConnected`. The descriptor stays open
            /// until the last clone is dropped. For the C interface; not a stable one.
            #[doc(hidden)]
            pub fn close(&self) {
                self.0.close();
            }
        }

        impl AsFd for $type {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.0.expose()
            }
        }

        impl AsRawFd for $type {
            fn as_raw_fd(&self) -> RawFd {
                self.as_fd().as_raw_fd()
            }
        }

        impl IntoRawFd for $type {
            fn into_raw_fd(self) -> RawFd {
                OwnedFd::from(self).into_raw_fd()
            }
        }

        /// Keeps the descriptor's mode.
        impl From<OwnedFd> for $type {
            fn from(fd: OwnedFd) -> $type {
                $type(Descriptor::shared(End::new(fd)))
            }
        }

        /// While clones remain the result is a duplicate, and running out of descriptors panics.
        impl From<$type> for OwnedFd {
            fn from(end: $type) -> OwnedFd {
                end.0.export()
            }
        }

        impl From<$type> for process::Stdio {
            fn from(end: $type) -> process::Stdio {
                OwnedFd::from(end).into()
            }
        }

        $(impl From<$of_child> for $type {
            fn from(end: $of_child) -> $type {
                $type::exclusive(end.into())
            }
        })*

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                sys::as_std(self.0.get_ref(), |end: &io::$type| end.fmt(f))
            }
        }

        sys::from_raw_fd!($type);
    };
}

conversions!(PipeReader, process::ChildStdout, process::ChildStderr);
conversions!(PipeWriter, process::ChildStdin);
