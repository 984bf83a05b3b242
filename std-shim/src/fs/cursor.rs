//! Keeps a file's position and contents right when callers give up on calls that have started.
//!
//! Such a call is remembered, and whatever depends on it waits for it first:
//!
//! | Left running | The next read | The next write or seek |
//! |---|---|---|
//! | a read | takes its bytes | moves the position back over them |
//! | a write | waits, and reports its failure | the same |
//!
//! A pipe or a terminal has no position. There reads and writes are independent, since one may
//! wait for ever for the other. `reads` is always locked before `writes`.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::sync::Arc;

use sapwood_runtime::{BlockingJob, Deadline, WaitError};

use super::POOL;
use crate::read_ahead::{ReadAhead, ReadJob, Source, enter, read_chunk};
use crate::sync::{Mutex, MutexGuard};

/// How many bytes a job wrote, and why it wrote no more.
type Written = (usize, io::Result<()>);

/// What a file and its clones share.
pub(super) struct Cursor {
    has_position: bool,
    reads: Mutex<ReadAhead>,
    /// A change that had started when its caller gave up.
    writes: Mutex<Option<BlockingJob<Written>>>,
}

/// How a change ended for its caller.
pub(super) enum Change {
    Done(Written),
    /// The caller's time is up, but the change has started and will be seen through.
    Running(WaitError),
}

impl Change {
    /// For a call that reports no count, whose error leaves open how much was done.
    pub(super) fn completed(self) -> io::Result<()> {
        match self {
            Self::Done((_, result)) => result,
            Self::Running(error) => Err(error.into()),
        }
    }

    /// For `write`, whose error must mean that nothing was written, or a retry would repeat it.
    pub(super) fn accepted(self, length: usize) -> io::Result<usize> {
        match self {
            Self::Done((0, Err(error))) => Err(error),
            Self::Done((written, _)) => Ok(written),
            Self::Running(_) => Ok(length),
        }
    }
}

impl Source for Arc<File> {
    fn start(&self, wanted: usize) -> io::Result<ReadJob> {
        let file = self.clone();
        POOL.submit(move || read_chunk(wanted, |chunk| (&*file).read(chunk)))
    }
}

/// Calls `write` with what is left of `bytes`, and how much went before, until none is left.
pub(super) fn write_chunk(
    bytes: &[u8],
    mut write: impl FnMut(&[u8], u64) -> io::Result<usize>,
) -> Written {
    let mut written = 0;
    loop {
        match write(&bytes[written..], written as u64) {
            Ok(length) if written + length == bytes.len() => return (bytes.len(), Ok(())),
            Ok(0) => return (written, Err(ErrorKind::WriteZero.into())),
            Ok(length) => written += length,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return (written, Err(error)),
        }
    }
}

/// Only sets a number in the kernel, so it needs no thread, unless it is from the end.
#[inline(never)]
fn seek(mut file: &File, to: SeekFrom) -> io::Result<u64> {
    file.seek(to)
}

impl Cursor {
    pub(super) fn new(file: &File) -> Self {
        let has_position = seek(file, SeekFrom::Current(0)).is_ok();
        Self {
            has_position,
            reads: Mutex::new(ReadAhead::new()),
            writes: Mutex::new(None),
        }
    }

    /// Takes the turn to read.
    pub(super) fn reads(&self) -> io::Result<MutexGuard<'_, ReadAhead>> {
        let reads = enter(&self.reads)?;
        self.catch_up()?;
        Ok(reads)
    }

    /// Makes sure that what a caller sees next includes every change so far.
    pub(super) fn catch_up(&self) -> io::Result<()> {
        if self.has_position {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Waits for a change that was left running.
    pub(super) fn flush(&self) -> io::Result<()> {
        self.writes().map(drop)
    }

    fn writes(&self) -> io::Result<MutexGuard<'_, Option<BlockingJob<Written>>>> {
        let mut running = enter(&self.writes)?;
        if let Some(job) = &mut *running {
            job.wait_within(Deadline::NEVER)?;
        }
        match running.take().map(BlockingJob::join) {
            Some((_, Err(error))) => Err(io::Error::new(
                error.kind(),
                format!("an earlier write to this file failed: {error}"),
            )),
            _ => Ok(running),
        }
    }

    /// Puts the kernel's position where callers believe it is, and holds it there.
    pub(super) fn align(&self, file: &File) -> io::Result<Option<MutexGuard<'_, ReadAhead>>> {
        if !self.has_position {
            return Ok(None);
        }
        let mut reads = self.reads()?;
        match reads.settle() {
            Err(error) if WaitError::of(&error).is_some() => return Err(error),
            // A read that failed moved nothing, and its caller has gone.
            _ => {}
        }
        let ahead = reads.buffered().len();
        if ahead > 0 {
            seek(file, SeekFrom::Current(-(ahead as i64)))?;
            reads.consume(ahead);
        }
        Ok(Some(reads))
    }

    pub(super) fn seek(&self, file: &Arc<File>, to: SeekFrom) -> io::Result<u64> {
        let _position = self.align(file)?;
        if let SeekFrom::End(_) = to {
            // A network file system asks its server for the length. Asking first, in a call that
            // can be abandoned without moving the position, leaves the answer in its cache.
            let file = file.clone();
            super::offload(move || file.metadata())?;
        }
        seek(file, to)
    }

    /// Runs `change` after all earlier reads and changes, and before all later ones.
    pub(super) fn change(
        &self,
        file: &Arc<File>,
        change: impl FnOnce(&File) -> Written + Send + 'static,
    ) -> io::Result<Change> {
        let _position = self.align(file)?;
        let mut running = self.writes()?;
        let file = file.clone();
        let mut job = POOL.submit(move || change(&file))?;
        let Err(error) = job.wait_within(Deadline::NEVER) else {
            return Ok(Change::Done(job.join()));
        };
        *running = job.withdraw().err();
        if running.is_some() {
            Ok(Change::Running(error))
        } else {
            Err(error.into())
        }
    }
}
