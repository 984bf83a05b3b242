//! Standard input, through std's buffer and under std's lock.
//!
//! A reader asks std for more only when that will not block: the descriptor is ready, or std still has
//! bytes. Otherwise it parks.

use std::io::{self, BufRead, ErrorKind, IoSliceMut, IsTerminal, Lines, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::{fmt, mem};

use rustix::event::PollFlags;
use sapwood_netio::reads_without_waiting;
use sapwood_runtime::internal::simulation;
use sapwood_runtime::reactor::{Interest, spend_budget, wait_ready};
use sapwood_runtime::{Deadline, WaitError, cancel};

use crate::sync::{LockResult, Mutex, MutexGuard, PoisonError};

/// Tasks park on this before they take std's lock.
static INPUT: Mutex<Input> = Mutex::new(Input {
    unread: Vec::new(),
    left: 0,
});

struct Input {
    /// What a call had taken from std when it gave up, such as half a line.
    unread: Vec<u8>,
    /// The bytes that we last saw in std's buffer.
    left: usize,
}

/// Returns a handle to the process's standard input.
pub fn stdin() -> Stdin {
    Stdin { std: io::stdin() }
}

/// A handle to standard input, like [`std::io::Stdin`].
///
/// Reads obey the enclosing deadline and cancellation, and one that gives up loses nothing: half a
/// line waits for the next reader.
pub struct Stdin {
    std: io::Stdin,
}

/// Sole access to standard input, like [`std::io::StdinLock`].
pub struct StdinLock<'a> {
    std: io::StdinLock<'static>,
    input: MutexGuard<'a, Input>,
    /// Whether `input.left` has been seen under this lock, so that no user of std's has changed it.
    is_sure: bool,
}

impl StdinLock<'_> {
    /// Never inlined, because std's lock reads a thread-local.
    #[inline(never)]
    fn new(input: LockResult<MutexGuard<'static, Input>>) -> StdinLock<'static> {
        StdinLock {
            input: input.unwrap_or_else(PoisonError::into_inner),
            std: io::stdin().lock(),
            is_sure: false,
        }
    }

    fn for_one_read() -> io::Result<StdinLock<'static>> {
        stdin().lock_within(Deadline::NEVER)
    }

    /// Returns once std's `fill_buf` will not block.
    fn wait(&mut self) -> io::Result<()> {
        if self.is_sure && self.input.left > 0 {
            return Ok(());
        }
        simulation::refuse("read standard input")?;
        spend_budget();
        cancel::check()?;
        let fd = rustix::stdio::stdin();
        if crate::sys::is_ready(fd, PollFlags::IN)
            || reads_without_waiting(fd)
            || (!self.is_sure && self.has_buffered())
        {
            return Ok(());
        }
        match wait_ready(&fd, Interest::Read, Deadline::NEVER) {
            Err(error) if WaitError::of(&error).is_some() => Err(error),
            // What the poller refuses to watch can still be read.
            _ => Ok(()),
        }
    }

    /// std does not say what its buffer holds, except by trying to fill it. So the descriptor is
    /// non-blocking for that one call. It cannot be where writers share the flag.
    #[inline(never)]
    fn has_buffered(&mut self) -> bool {
        let fd = rustix::stdio::stdin();
        let file = |fd| rustix::fs::fstat(fd).ok().map(|it| (it.st_dev, it.st_ino));
        let outputs = [rustix::stdio::stdout(), rustix::stdio::stderr()].map(file);
        let has_writers = fd.is_terminal() || outputs.contains(&file(fd));
        if has_writers || rustix::io::ioctl_fionbio(fd, true).is_err() {
            return self.input.left > 0;
        }
        let filled = self.std.fill_buf().map(drop);
        // It cannot fail where setting the flag worked.
        let _ = rustix::io::ioctl_fionbio(fd, false);
        !filled.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Has `take` move input to a buffer, and returns that. If it gives up, the input is put back.
    fn take_whole(
        &mut self,
        take: impl FnOnce(&mut io::Take<&mut Self>, &mut Vec<u8>) -> io::Result<usize>,
    ) -> (Vec<u8>, io::Result<usize>) {
        let mut bytes = Vec::new();
        // Through `Take`, so that `take` gets the traits' own methods and not ours.
        let outcome = take(&mut Read::take(&mut *self, u64::MAX), &mut bytes);
        if outcome
            .as_ref()
            .is_err_and(|error| WaitError::of(error).is_some())
        {
            self.input.unread = mem::take(&mut bytes);
        }
        (bytes, outcome)
    }
}

/// Appends what has been taken, as std does even after an error.
fn append(text: &mut String, (bytes, outcome): (Vec<u8>, io::Result<usize>)) -> io::Result<usize> {
    let appended = bytes.as_slice().read_to_string(text);
    outcome.and(appended)
}

impl Stdin {
    /// Parks until no other task holds standard input, and takes it.
    pub fn lock(&self) -> StdinLock<'static> {
        StdinLock::new(INPUT.lock())
    }

    /// Like [`lock`](Self::lock), but gives up at `limit`, at the enclosing deadline or on cancellation.
    pub fn lock_within(&self, limit: impl Into<Deadline>) -> io::Result<StdinLock<'static>> {
        Ok(StdinLock::new(INPUT.lock_within(limit)?))
    }

    /// Appends one line, with its line feed, to `line`.
    pub fn read_line(&self, line: &mut String) -> io::Result<usize> {
        StdinLock::for_one_read()?.read_line(line)
    }

    /// Locks standard input and iterates over its lines.
    pub fn lines(self) -> Lines<StdinLock<'static>> {
        self.lock().lines()
    }
}

macro_rules! read_through_the_lock {
    ($($handle:ty),*) => {$(
        impl Read for $handle {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                StdinLock::for_one_read()?.read(buffer)
            }

            fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                StdinLock::for_one_read()?.read_vectored(buffers)
            }

            fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
                StdinLock::for_one_read()?.read_exact(buffer)
            }

            fn read_to_end(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
                StdinLock::for_one_read()?.read_to_end(bytes)
            }

            fn read_to_string(&mut self, text: &mut String) -> io::Result<usize> {
                StdinLock::for_one_read()?.read_to_string(text)
            }
        }
    )*};
}

read_through_the_lock!(Stdin, &Stdin);

impl Read for StdinLock<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_vectored(&mut [IoSliceMut::new(buffer)])
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        if buffers.iter().all(|buffer| buffer.is_empty()) {
            return Ok(0);
        }
        let count = self.fill_buf()?.read_vectored(buffers)?;
        self.consume(count);
        Ok(count)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let (bytes, outcome) = self.take_whole(|input, bytes| {
            input.set_limit(buffer.len() as u64);
            input.read_to_end(bytes)
        });
        outcome.and_then(|_| bytes.as_slice().read_exact(buffer))
    }

    fn read_to_string(&mut self, text: &mut String) -> io::Result<usize> {
        append(
            text,
            self.take_whole(|input, bytes| input.read_to_end(bytes)),
        )
    }
}

impl BufRead for StdinLock<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if !self.input.unread.is_empty() {
            return Ok(&self.input.unread);
        }
        self.wait()?;
        let bytes = fill(&mut self.std)?;
        (self.input.left, self.is_sure) = (bytes.len(), true);
        Ok(bytes)
    }

    fn consume(&mut self, length: usize) {
        let Input { unread, left } = &mut *self.input;
        if unread.is_empty() {
            self.std.consume(length);
            *left = left.saturating_sub(length);
        } else {
            *unread = unread.split_off(length.min(unread.len()));
        }
    }

    fn read_until(&mut self, delimiter: u8, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let (taken, outcome) = self.take_whole(|input, bytes| input.read_until(delimiter, bytes));
        bytes.extend(taken);
        outcome
    }

    fn read_line(&mut self, line: &mut String) -> io::Result<usize> {
        append(
            line,
            self.take_whole(|input, bytes| input.read_until(b'\n', bytes)),
        )
    }
}

/// Never inlined, because it may read `errno`.
#[inline(never)]
fn fill<'a>(std: &'a mut io::StdinLock<'static>) -> io::Result<&'a [u8]> {
    std.fill_buf()
}

macro_rules! descriptor_and_debug_impls {
    ($($name:literal => $handle:ty),*) => {$(
        impl AsFd for $handle {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.std.as_fd()
            }
        }

        impl AsRawFd for $handle {
            fn as_raw_fd(&self) -> RawFd {
                self.std.as_raw_fd()
            }
        }

        impl fmt::Debug for $handle {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct($name).finish_non_exhaustive()
            }
        }
    )*};
}

descriptor_and_debug_impls!("Stdin" => Stdin, "StdinLock" => StdinLock<'_>);
