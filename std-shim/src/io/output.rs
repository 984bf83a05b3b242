//! Standard output and error, through std's buffer and under std's [lock](super::output_lock).
//!
//! Their mode is shared with whoever else inherited them, so they are never made non-blocking. A
//! writer parks until the descriptor has room, and then gives std no more than is sure to fit.

use std::fmt;
use std::io::{self, IoSlice, IsTerminal, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::fs::{FileType, fstat};
use sapwood_runtime::reactor::{Interest, wait_ready};
use sapwood_runtime::{Deadline, WaitError};

use super::output_lock::{Locked, Stream, may_park};

/// What a pipe or a socket that is reported writable takes without waiting.
const ROOM: usize = libc::PIPE_BUF;
/// The size of std's buffer for standard output.
const LINE_BUFFER: usize = 1024;

/// About how much of that we have filled.
static BUFFERED: AtomicUsize = AtomicUsize::new(0);

/// `write` or `write_all`, with a count.
type Transfer = fn(&mut dyn Write, &[u8]) -> io::Result<usize>;

impl Stream {
    #[inline(never)]
    fn is_terminal(self) -> bool {
        self.fd().is_terminal()
    }

    fn is_file(self) -> bool {
        fstat(self.fd()).is_ok_and(|found| FileType::from_raw_mode(found.st_mode).is_file())
    }

    /// Whether std would make a system call for `bytes`, as far as we can tell.
    fn is_due(self, bytes: &[u8]) -> bool {
        if self == Stream::Error {
            return true;
        }
        let tail = bytes
            .iter()
            .rev()
            .take_while(|&&byte| byte != b'\n')
            .count();
        let all = BUFFERED.load(Relaxed) + bytes.len();
        let is_due = tail < bytes.len() || all >= LINE_BUFFER;
        BUFFERED.store(if is_due { tail % LINE_BUFFER } else { all }, Relaxed);
        is_due
    }

    /// Makes one call of std's. If it `is_due`, this first waits for room, and holds no lock meanwhile
    /// but the caller's.
    fn call<T>(
        self,
        mut is_due: bool,
        call: impl FnOnce(&mut dyn Write) -> io::Result<T>,
    ) -> io::Result<T> {
        loop {
            let mut std = self.lock_for_one_call()?;
            if !is_due || self.has_room() || !may_park() {
                return call(&mut *std);
            }
            drop(std);
            match wait_ready(&self.fd(), Interest::Write, Deadline::NEVER) {
                Err(error) if WaitError::of(&error).is_some() => return Err(error),
                // If the descriptor cannot be watched, the call blocks.
                waited => is_due = waited.is_ok(),
            }
        }
    }

    fn flush(self) -> io::Result<()> {
        if self == Stream::Output {
            self.call(BUFFERED.load(Relaxed) > 0, |std| std.flush())?;
            BUFFERED.store(0, Relaxed);
        }
        Ok(())
    }

    fn write(self, bytes: &[u8], transfer: Transfer) -> io::Result<usize> {
        if bytes.len() <= ROOM || self.is_file() {
            // The room may not do for both.
            if bytes.len() > ROOM - LINE_BUFFER && BUFFERED.load(Relaxed) > 0 {
                self.flush()?;
            }
            return self.call(self.is_due(bytes), |std| transfer(std, bytes));
        }
        let (_locked, mut written) = (self.lock_within_limits()?, 0);
        while let Some(chunk) = bytes[written..].chunks(ROOM).next() {
            match self.write(chunk, transfer) {
                Ok(0) | Err(_) if written > 0 => break,
                Ok(count @ 1..) => written += count,
                nothing => return nothing,
            }
        }
        Ok(written)
    }

    /// Unlike `write`, std's `write_all` joins a line to its buffered start, in one system call.
    fn write_all(self, bytes: &[u8]) -> io::Result<()> {
        let is_whole = bytes.len() <= ROOM || self.is_file();
        let _locked = (!is_whole).then(|| self.lock_within_limits()).transpose()?;
        for chunk in bytes.chunks(if is_whole { usize::MAX } else { ROOM }) {
            self.write(chunk, |std, all| std.write_all(all).map(|()| all.len()))?;
        }
        Ok(())
    }
}

macro_rules! write_to {
    ($stream:expr, $($handle:ty),*) => {$(
        impl Write for $handle {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                $stream.write(bytes, |std, bytes| std.write(bytes))
            }

            fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
                $stream.write_all(bytes)
            }

            fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
                self.write(&Vec::from_iter(slices.iter().flat_map(|slice| slice.iter().copied())))
            }

            /// The text is put together first, so that a short one is one write.
            fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
                self.write_all(fmt::format(text).as_bytes())
            }

            fn flush(&mut self) -> io::Result<()> {
                $stream.flush()
            }
        }
    )*};
}

macro_rules! descriptor_of {
    ($stream:expr, $name:ident $(<$life:lifetime>)?) => {
        impl $name $(<$life>)? {
            /// Whether the descriptor is a terminal. Neither `IsTerminal` trait needs importing.
            pub fn is_terminal(&self) -> bool {
                $stream.is_terminal()
            }
        }

        impl AsFd for $name $(<$life>)? {
            fn as_fd(&self) -> BorrowedFd<'_> {
                $stream.fd()
            }
        }

        impl AsRawFd for $name $(<$life>)? {
            fn as_raw_fd(&self) -> RawFd {
                $stream.fd().as_raw_fd()
            }
        }

        impl fmt::Debug for $name $(<$life>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

macro_rules! standard_stream {
    ($what:literal, $stream:expr, $function:ident, $handle:ident, $lock:ident) => {
        #[doc = concat!("Returns a handle to the process's ", $what, ".")]
        #[must_use]
        pub fn $function() -> $handle {
            $handle(())
        }

        #[doc = concat!("A handle to ", $what, ", like [`std::io::", stringify!($handle), "`].")]
        ///
        /// A write parks the task while the reader has stopped. Only then does it obey the
        /// enclosing deadline and cancellation.
        pub struct $handle(());

        #[doc = concat!("Sole access to ", $what, ", like [`std::io::", stringify!($lock), "`].")]
        ///
        /// It keeps out `println!` too, if its task has its own thread-locals and can move, or has
        /// its own thread.
        #[must_use = "if unused, the stream is unlocked at once"]
        pub struct $lock<'a> {
            _locked: Locked,
            _life: std::marker::PhantomData<&'a ()>,
        }

        impl $handle {
            /// Parks until no other task holds the stream, and takes it. Its holder may take it again.
            pub fn lock(&self) -> $lock<'static> {
                $lock {
                    _locked: $stream.lock(),
                    _life: std::marker::PhantomData,
                }
            }
        }

        impl From<$handle> for Stdio {
            fn from(_: $handle) -> Stdio {
                io::$function().into()
            }
        }

        write_to!($stream, $handle, &$handle, $lock<'_>);
        descriptor_of!($stream, $handle);
        descriptor_of!($stream, $lock<'_>);
    };
}

standard_stream!(
    "standard output",
    Stream::Output,
    stdout,
    Stdout,
    StdoutLock
);
standard_stream!("standard error", Stream::Error, stderr, Stderr, StderrLock);
