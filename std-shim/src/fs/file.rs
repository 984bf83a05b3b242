//! An open file.

use std::io::{self, IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::process::Stdio;
use std::time::SystemTime;
use std::{fmt, fs};

use sapwood_netio::PipeReader;
use sapwood_runtime::cancel;
use sapwood_runtime::internal::{may_block, simulation};

use super::calls::{complete, in_place, query};
use super::{FileTimes, FileType, Metadata, OpenOptions, Permissions, TryLockError, lock};
use crate::sys::files;

/// An open file, like [`std::fs::File`].
///
/// On a disk, a call that has begun runs to its end. One that only reads is refused if the deadline
/// has passed or the task is cancelled, and one that changes something never is. A FIFO, a terminal
/// or another device is read and written as a [pipe](crate::io::pipe) is.
pub struct File(Kind);

enum Kind {
    /// What a poller always takes to be ready.
    Disk(fs::File),
    Stream(PipeReader),
}

impl File {
    /// Opens a file for reading.
    pub fn open<P: AsRef<Path>>(path: P) -> io::Result<File> {
        Self::options().read(true).open(path)
    }

    /// Opens a file for writing, creating or emptying it.
    pub fn create<P: AsRef<Path>>(path: P) -> io::Result<File> {
        Self::options()
            .write(true)
            .create(true)
            .truncate(true)
            .open(path)
    }

    /// Creates a file for reading and writing, and fails if it exists.
    pub fn create_new<P: AsRef<Path>>(path: P) -> io::Result<File> {
        Self::options()
            .read(true)
            .write(true)
            .create_new(true)
            .open(path)
    }

    /// The same as [`OpenOptions::new`].
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// `kind` is `None` for a file that has just been made.
    pub(super) fn of_kind(file: fs::File, kind: Option<FileType>) -> File {
        let is_stream =
            |kind: FileType| !(kind.is_file() || kind.is_dir() || kind.is_block_device());
        // A simulation has no poller for the kernel's descriptors.
        match kind.is_some_and(is_stream) && !simulation::is_active() {
            true => File(Kind::Stream(OwnedFd::from(file).into())),
            false => File(Kind::Disk(file)),
        }
    }

    /// Takes a FIFO or a terminal that has just been opened, and that nobody else has seen.
    pub(super) fn of_new_stream(file: fs::File) -> File {
        File(Kind::Stream(PipeReader::exclusive(file.into())))
    }

    fn as_std(&self) -> &fs::File {
        match &self.0 {
            Kind::Disk(file) => file,
            Kind::Stream(stream) => stream.as_file(),
        }
    }

    /// Waits until the contents and the metadata are on the disk.
    pub fn sync_all(&self) -> io::Result<()> {
        complete(|| self.as_std().sync_all())
    }

    /// Waits until the contents are on the disk.
    pub fn sync_data(&self) -> io::Result<()> {
        complete(|| self.as_std().sync_data())
    }

    /// Describes the file.
    pub fn metadata(&self) -> io::Result<Metadata> {
        query(|| self.as_std().metadata())
    }

    /// Cuts the file short, or extends it with zeros.
    pub fn set_len(&self, size: u64) -> io::Result<()> {
        complete(|| self.as_std().set_len(size))
    }

    /// Changes who may use the file.
    pub fn set_permissions(&self, permissions: Permissions) -> io::Result<()> {
        complete(|| self.as_std().set_permissions(permissions))
    }

    /// Changes the file's timestamps.
    pub fn set_times(&self, times: FileTimes) -> io::Result<()> {
        complete(|| self.as_std().set_times(times))
    }

    /// Changes the time at which the file was last modified.
    pub fn set_modified(&self, time: SystemTime) -> io::Result<()> {
        self.set_times(FileTimes::new().set_modified(time))
    }

    /// Returns a second handle that shares this one's position.
    #[inline(never)]
    pub fn try_clone(&self) -> io::Result<File> {
        Ok(File(match &self.0 {
            Kind::Disk(file) => Kind::Disk(file.try_clone()?),
            Kind::Stream(stream) => Kind::Stream(stream.try_clone()?),
        }))
    }

    /// Takes the file's advisory lock for this handle alone. If it has to wait, it gives up at the
    /// enclosing deadline or on cancellation.
    pub fn lock(&self) -> io::Result<()> {
        lock::take(self, false)
    }

    /// Takes a share in the file's advisory lock, waiting as [`lock`](Self::lock) does.
    pub fn lock_shared(&self) -> io::Result<()> {
        lock::take(self, true)
    }

    /// Like [`lock`](Self::lock), but does not wait for another holder.
    pub fn try_lock(&self) -> Result<(), TryLockError> {
        complete(|| self.as_std().try_lock())
    }

    /// Like [`lock_shared`](Self::lock_shared), but does not wait for another holder.
    pub fn try_lock_shared(&self) -> Result<(), TryLockError> {
        complete(|| self.as_std().try_lock_shared())
    }

    /// Releases the advisory lock.
    pub fn unlock(&self) -> io::Result<()> {
        complete(|| self.as_std().unlock())
    }
}

/// Reads from a disk at `offset`, or else at the position. A task that may not block takes what is
/// cached by itself.
fn read_disk(mut file: &fs::File, buffer: &mut [u8], offset: Option<u64>) -> io::Result<usize> {
    cancel::check()?;
    let is_cached =
        !may_block() && !simulation::is_active() && files::is_cached(file, buffer, offset);
    let read = || match offset {
        Some(offset) => file.read_at(buffer, offset),
        None => file.read(buffer),
    };
    if is_cached {
        in_place(read)
    } else {
        complete(read)
    }
}

macro_rules! read_write_and_seek {
    ($($handle:ty),*) => {$(
        impl Read for $handle {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                match &self.0 {
                    Kind::Disk(file) => read_disk(file, buffer, None),
                    Kind::Stream(stream) => { stream }.read(buffer),
                }
            }

            fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
                match &self.0 {
                    Kind::Disk(file) => query(|| { file }.read_vectored(buffers)),
                    Kind::Stream(stream) => { stream }.read_vectored(buffers),
                }
            }

            fn read_to_end(&mut self, bytes: &mut Vec<u8>) -> io::Result<usize> {
                match &self.0 {
                    Kind::Disk(file) => query(|| { file }.read_to_end(bytes)),
                    Kind::Stream(stream) => { stream }.read_to_end(bytes),
                }
            }

            fn read_to_string(&mut self, text: &mut String) -> io::Result<usize> {
                match &self.0 {
                    Kind::Disk(file) => query(|| { file }.read_to_string(text)),
                    Kind::Stream(stream) => { stream }.read_to_string(text),
                }
            }
        }

        impl Write for $handle {
            #[inline]
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                match &self.0 {
                    Kind::Disk(file) => complete(|| { file }.write(bytes)),
                    Kind::Stream(stream) => stream.to_writer().write(bytes),
                }
            }

            fn write_vectored(&mut self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
                match &self.0 {
                    Kind::Disk(file) => complete(|| { file }.write_vectored(buffers)),
                    Kind::Stream(stream) => stream.to_writer().write_vectored(buffers),
                }
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        impl Seek for $handle {
            fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
                match to {
                    // A network file system asks its server for the length.
                    SeekFrom::End(_) => complete(|| self.as_std().seek(to)),
                    _ => in_place(|| self.as_std().seek(to)),
                }
            }
        }
    )*};
}

read_write_and_seek!(File, &File);

impl FileExt for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        read_disk(self.as_std(), buffer, Some(offset))
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        complete(|| self.as_std().write_at(bytes, offset))
    }
}

impl From<fs::File> for File {
    fn from(file: fs::File) -> Self {
        let found = in_place(|| file.metadata());
        File::of_kind(file, found.ok().map(|found| found.file_type()))
    }
}

impl From<File> for fs::File {
    fn from(file: File) -> Self {
        match file.0 {
            Kind::Disk(file) => file,
            Kind::Stream(stream) => OwnedFd::from(stream).into(),
        }
    }
}

impl From<OwnedFd> for File {
    fn from(fd: OwnedFd) -> Self {
        fs::File::from(fd).into()
    }
}

impl From<File> for OwnedFd {
    fn from(file: File) -> Self {
        fs::File::from(file).into()
    }
}

impl From<File> for Stdio {
    fn from(file: File) -> Self {
        fs::File::from(file).into()
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.0 {
            Kind::Disk(file) => file.as_fd(),
            Kind::Stream(stream) => stream.as_fd(),
        }
    }
}

impl AsRawFd for File {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl IntoRawFd for File {
    fn into_raw_fd(self) -> RawFd {
        fs::File::from(self).into_raw_fd()
    }
}

#[allow(unsafe_code)]
impl FromRawFd for File {
    unsafe fn from_raw_fd(fd: RawFd) -> Self {
        // SAFETY: the caller gives up an open descriptor, as this trait requires.
        unsafe { OwnedFd::from_raw_fd(fd) }.into()
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_std().fmt(f)
    }
}
