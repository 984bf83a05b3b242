//! The parent's ends of a child's pipes.

use std::fmt;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::process::Stdio;

use sapwood_netio::{PipeReader, PipeWriter};

macro_rules! child_pipes {
    ($($(#[$doc:meta])* $name:ident($end:ty);)*) => {$(
        $(#[$doc])*
        pub struct $name(pub(super) $end);

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }

        impl AsFd for $name {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.0.as_fd()
            }
        }

        impl AsRawFd for $name {
            fn as_raw_fd(&self) -> RawFd {
                self.0.as_raw_fd()
            }
        }

        impl IntoRawFd for $name {
            fn into_raw_fd(self) -> RawFd {
                self.0.into_raw_fd()
            }
        }

        impl From<OwnedFd> for $name {
            fn from(fd: OwnedFd) -> Self {
                Self(fd.into())
            }
        }

        impl From<$name> for OwnedFd {
            fn from(pipe: $name) -> Self {
                pipe.0.into()
            }
        }

        impl From<$name> for Stdio {
            fn from(pipe: $name) -> Self {
                pipe.0.into()
            }
        }
    )*};
}

child_pipes! {
    /// Writes to a child's standard input. Dropping it ends that input.
    ChildStdin(PipeWriter);
    /// Reads a child's standard output.
    ChildStdout(PipeReader);
    /// Reads a child's standard error.
    ChildStderr(PipeReader);
}

macro_rules! forward {
    (Read for $($handle:ty),*) => {$(
        impl Read for $handle {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0.read(buffer)
            }

            fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                self.0.read_vectored(buffers)
            }

            fn read_to_string(&mut self, text: &mut String) -> io::Result<usize> {
                self.0.read_to_string(text)
            }
        }
    )*};
    (Write for $($handle:ty),*) => {$(
        impl Write for $handle {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                (&self.0).write(bytes)
            }

            fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
                (&self.0).write_vectored(buffers)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
    )*};
}

forward!(Read for ChildStdout, ChildStderr);
forward!(Write for ChildStdin, &ChildStdin);
