//! Open files.

use std::ffi::{c_char, c_int, c_void};
use std::io::{self, Seek, SeekFrom};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};

use sapwood::fs::File;
use sapwood::io::{PipeReader, PipeWriter};

use crate::descriptor::Descriptor;
use crate::fs::{Metadata, at_path};
use crate::handle::{self, Handle, wrong_kind};
use crate::pointer::{offer, required};
use crate::status::{Result, Status, guard};
use crate::stream::{Outgoing, read_with, write_with};
use crate::sys;
use crate::time::{Timeout, within_on_disk};

fn with_file<T>(
    file: Handle,
    timeout: Timeout,
    call: impl FnOnce(&File) -> io::Result<T>,
) -> Result<T> {
    match &*handle::get(file)? {
        Descriptor::File(file) => within_on_disk(timeout, || call(file)),
        _ => Err(wrong_kind(file)),
    }
}

/// A FIFO or a terminal becomes a pipe, whose calls a close can end.
fn classify(file: File) -> io::Result<Descriptor> {
    // The file is open, so it is too late for a timeout to mean that nothing happened.
    let kind = sapwood::cancel::shield(|| file.metadata())?.file_type();
    if !kind.is_fifo() && !kind.is_char_device() {
        return Ok(Descriptor::File(file));
    }
    let kind = sys::kind(file.as_fd())?;
    // It has just been opened, so nobody else depends on its mode.
    let fd = OwnedFd::from(file);
    Ok(match kind {
        sys::Kind::Other { write: false, .. } => Descriptor::Reader(PipeReader::exclusive(fd)),
        sys::Kind::Other { read: false, .. } => Descriptor::Writer(PipeWriter::exclusive(fd)),
        sys::Kind::Other { .. } => {
            let writer = PipeWriter::exclusive(sys::duplicate(fd.as_fd())?);
            Descriptor::Duplex(PipeReader::exclusive(fd), writer)
        }
        _ => Descriptor::new(fd, kind).map_err(|(_, error)| error)?,
    })
}

/// Opens `path` with the `O_` flags and the mode of `open(2)`, and always with `O_CLOEXEC`. A FIFO or
/// a character device gives a handle that is read and written as a pipe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_file_open(
    path: *const c_char,
    flags: c_int,
    mode: u32,
    timeout: Timeout,
    out: Option<&mut MaybeUninit<Handle>>,
) -> Status {
    let access = flags & libc::O_ACCMODE;
    let mut others = flags & !(libc::O_ACCMODE | libc::O_CLOEXEC);
    // Opening a FIFO waits for its other end.
    let unblocks = timeout == 0 && flags & libc::O_NONBLOCK == 0;
    if unblocks {
        others |= libc::O_NONBLOCK;
    }
    let open = |path: &_| {
        let mut options = File::options();
        options.read(access != libc::O_WRONLY);
        options.write(access != libc::O_RDONLY);
        let file = options.custom_flags(others).mode(mode).open(path)?;
        if unblocks {
            sys::make_blocking(file.as_fd())?;
        }
        classify(file)
    };
    // SAFETY: the caller passes a C string.
    handle::create(out, || unsafe { at_path(path, timeout, open) })
}

/// `sapwood_read` at `offset`. The file's position is neither used nor moved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_file_read_at(
    file: Handle,
    buffer: *mut c_void,
    size: usize,
    offset: u64,
    timeout: Timeout,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    let read = |buffer: &mut [u8]| with_file(file, timeout, |file| file.read_at(buffer, offset));
    // SAFETY: the caller passes `size` bytes.
    unsafe { read_with(buffer, size, count, read) }
}

/// `sapwood_write` at `offset`. The file's position is neither used nor moved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_file_write_at(
    file: Handle,
    data: *const c_void,
    size: usize,
    offset: u64,
    timeout: Timeout,
    count: Option<&mut MaybeUninit<usize>>,
) -> Status {
    let write = |bytes: Outgoing<'_>| {
        if offset > i64::MAX as u64 {
            return Err(Status::Invalid.because(format!("offset {offset} is out of range")));
        }
        with_file(file, timeout, |file| {
            bytes.drain(|rest, done| file.write_at(rest, offset + done as u64))
        })
    };
    // SAFETY: the caller passes `size` initialised bytes.
    unsafe { write_with(data, size, count, write) }
}

/// Moves a file's position to `offset` bytes from `whence`, which is `SEEK_SET`, `SEEK_CUR` or
/// `SEEK_END`. `position`, unless null, gets the new one.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_file_seek(
    file: Handle,
    offset: i64,
    whence: c_int,
    timeout: Timeout,
    position: Option<&mut MaybeUninit<u64>>,
) -> Status {
    guard(|| {
        let to = match whence {
            // The system refuses a negative one.
            libc::SEEK_SET => SeekFrom::Start(offset as u64),
            libc::SEEK_CUR => SeekFrom::Current(offset),
            libc::SEEK_END => SeekFrom::End(offset),
            _ => return Err(Status::Invalid.because(format!("{whence} is not a `whence`"))),
        };
        offer(
            position,
            with_file(file, timeout, |mut file| file.seek(to))?,
        );
        Ok(())
    })
}

/// Cuts a file short, or extends it with zeros, to `size` bytes.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_file_truncate(file: Handle, size: u64, timeout: Timeout) -> Status {
    guard(|| with_file(file, timeout, |file| file.set_len(size)))
}

/// Waits until a file's contents and metadata are on the disk.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_file_sync(file: Handle, timeout: Timeout) -> Status {
    guard(|| with_file(file, timeout, File::sync_all))
}

/// Describes an open file.
#[unsafe(no_mangle)]
pub extern "C" fn sapwood_file_stat(
    file: Handle,
    timeout: Timeout,
    out: Option<&mut MaybeUninit<Metadata>>,
) -> Status {
    guard(|| {
        required(out, "out")?.write(with_file(file, timeout, File::metadata)?.into());
        Ok(())
    })
}
