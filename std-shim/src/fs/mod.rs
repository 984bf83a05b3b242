//! `std::fs`, where a slow call holds up no other task.
//!
//! ```
//! use sapwood::{deadline, fs};
//! use std::time::Duration;
//!
//! let path = std::env::temp_dir().join(format!("sapwood-{}.txt", std::process::id()));
//! fs::write(&path, "hello")?;
//! let text = deadline::within(Duration::from_secs(30), || fs::read_to_string(&path))?;
//! assert_eq!(text, "hello");
//! fs::remove_file(&path)?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! A call that changes something is never refused or given up, so a cancelled task can still clean up,
//! and nothing changes after a call has returned. One that only reads obeys the enclosing deadline and
//! cancellation as it begins. A wait for a FIFO, a terminal or a lock obeys them throughout.

mod calls;
mod dir;
mod file;
mod lock;
mod options;

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub use std::fs::{FileTimes, FileType, Metadata, Permissions, TryLockError};

use sapwood_runtime::internal::{may_block, simulation};
use sapwood_runtime::{Deadline, deadline};

use crate::sys::files;
pub(crate) use calls::{complete, in_place};
pub use dir::{DirBuilder, DirEntry, ReadDir, read_dir};
pub use file::File;
pub use options::OpenOptions;

/// Defines functions that [`complete`] their namesakes in a module of `std`.
macro_rules! changes {
    ($module:path: $(
        $(#[$doc:meta])*
        fn $name:ident($($path:ident: $P:ident),+ $(; $($arg:ident: $Arg:ty),+)?) -> $Output:ty;
    )*) => {$(
        $(#[$doc])*
        #[doc = concat!("\n\nSee [`", stringify!($module), "::", stringify!($name), "`].")]
        pub fn $name<$($P: AsRef<std::path::Path>),+>($($path: $P),+ $($(, $arg: $Arg)+)?) -> std::io::Result<$Output> {
            use $module as module;
            $(let $path = $path.as_ref();)+
            $crate::fs::complete(move || module::$name($($path),+ $($(, $arg)+)?))
        }
    )*};
}
pub(crate) use changes;

changes! { std::fs:
    /// Copies a file's contents and permissions, and returns its length.
    fn copy(from: P, to: Q) -> u64;
    /// Makes a directory whose parent exists.
    fn create_dir(path: P) -> ();
    /// Makes a directory and any missing parents.
    fn create_dir_all(path: P) -> ();
    /// Gives a file a second name.
    fn hard_link(original: P, link: Q) -> ();
    /// Removes an empty directory.
    fn remove_dir(path: P) -> ();
    /// Removes a directory and all that is in it.
    fn remove_dir_all(path: P) -> ();
    /// Removes a file's name.
    fn remove_file(path: P) -> ();
    /// Moves a file or directory, replacing what is at `to`.
    fn rename(from: P, to: Q) -> ();
    /// Changes who may use a file or directory.
    fn set_permissions(path: P; permissions: Permissions) -> ();
}

/// Defines functions that [`look`](calls::look) through their namesakes in `std::fs`.
macro_rules! looks {
    ($($(#[$doc:meta])* fn $name:ident -> $Output:ty;)*) => {$(
        $(#[$doc])*
        #[doc = concat!("\n\nSee [`std::fs::", stringify!($name), "`].")]
        pub fn $name<P: AsRef<Path>>(path: P) -> io::Result<$Output> {
            calls::look(path.as_ref(), |path| std::fs::$name(path))
        }
    )*};
}

looks! {
    /// Makes a path absolute and resolves its symbolic links.
    fn canonicalize -> PathBuf;
    /// Whether a path leads to anything.
    fn exists -> bool;
    /// Describes what a path leads to, following symbolic links.
    fn metadata -> Metadata;
    /// Where a symbolic link points.
    fn read_link -> PathBuf;
    /// Describes a path without following a final symbolic link.
    fn symlink_metadata -> Metadata;
}

/// Reads a whole file.
///
/// See [`std::fs::read`].
pub fn read<P: AsRef<Path>>(path: P) -> io::Result<Vec<u8>> {
    let (path, mut bytes) = (path.as_ref(), Vec::new());
    let may_give_up = deadline::current() != Deadline::NEVER;
    let begin = move |path: &Path| {
        // Another thread could open a FIFO after the caller has gone, and take a writer's bytes.
        if may_give_up && std::fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        begin_read(path)
    };
    let mut file = match calls::look(path, begin) {
        Ok(Reading::Done(bytes)) => return Ok(bytes),
        Ok(Reading::Fifo(fifo)) => options::once_it_has_a_writer(fifo)?,
        Ok(Reading::Other(file, length)) => {
            bytes.try_reserve_exact(length)?;
            file
        }
        // It is such a FIFO, or somebody has a lease on it.
        Err(error) if error.kind() == ErrorKind::WouldBlock => File::open(path)?,
        Err(error) => return Err(error),
    };
    // Not the file's own `read_to_end`, which takes a trip to another thread even for what is cached.
    Read::take(&mut file, u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

enum Reading {
    Done(Vec<u8>),
    Fifo(std::fs::File),
    /// With its length.
    Other(File, usize),
}

/// Makes no more system calls than std's `read`, and cannot wait for a FIFO or a terminal.
fn begin_read(path: &Path) -> io::Result<Reading> {
    if simulation::is_active() || !files::open_waits(0) {
        return std::fs::read(path).map(Reading::Done);
    }
    let file = std::fs::File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    let (found, mut bytes) = (file.metadata()?, Vec::new());
    if found.is_file() && may_block() {
        // A read that has room for more, and gives just the file's length, has found its end. But the
        // files of /proc say that they are empty, and some give nothing after the first read.
        let length = found.len() as usize;
        let is_whole = length > 0 && {
            bytes.try_reserve_exact(length.saturating_add(1))?;
            rustix::io::read(&file, rustix::buffer::spare_capacity(&mut bytes)) == Ok(length)
        };
        if !is_whole {
            Read::take(file, u64::MAX).read_to_end(&mut bytes)?;
        }
        Ok(Reading::Done(bytes))
    } else if found.file_type().is_fifo() {
        Ok(Reading::Fifo(file))
    } else {
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
        let file = File::of_kind(file, Some(found.file_type()));
        Ok(Reading::Other(file, found.len() as usize))
    }
}

/// Reads a whole file of UTF-8.
///
/// See [`std::fs::read_to_string`].
pub fn read_to_string<P: AsRef<Path>>(path: P) -> io::Result<String> {
    // The second attempt only makes std's own error.
    String::from_utf8(read(path)?).or_else(|invalid| io::read_to_string(invalid.as_bytes()))
}

/// Creates or replaces a file with a copy of `contents`.
///
/// See [`std::fs::write`].
pub fn write<P: AsRef<Path>, C: AsRef<[u8]>>(path: P, contents: C) -> io::Result<()> {
    File::create(path)?.write_all(contents.as_ref())
}
