//! The calls that take a path.

use std::ffi::{CString, OsStr, c_char, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sapwood::fs::{self, DirBuilder, FileType, Permissions};
use sapwood::os::unix::fs::symlink;

use crate::pointer::{array, bytes, required, store_text};
use crate::status::{Result, Status, guard};
use crate::time::{Timeout, within_on_disk};

/// A time, counted from the start of 1970.
#[repr(C)]
pub struct FileTime {
    /// Whole seconds.
    pub seconds: i64,
    /// The nanoseconds after those.
    pub nanoseconds: i64,
}

/// What `stat(2)` tells of a file.
#[repr(C)]
pub struct Metadata {
    /// The device that holds it.
    pub device: u64,
    /// Its number on that device.
    pub inode: u64,
    /// Its type and permissions, for `S_ISDIR` and the like.
    pub mode: u32,
    /// Its owner.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// The size in which it is best read and written.
    pub block_size: u32,
    /// The number of its names.
    pub links: u64,
    /// The device that it stands for, if it is one.
    pub special_device: u64,
    /// Its length in bytes.
    pub size: u64,
    /// The room that it takes, in units of 512 bytes.
    pub blocks: u64,
    /// When it was last read.
    pub accessed: FileTime,
    /// When it was last written.
    pub modified: FileTime,
    /// When its metadata last changed.
    pub changed: FileTime,
}

impl From<fs::Metadata> for Metadata {
    fn from(found: fs::Metadata) -> Metadata {
        let time = |seconds, nanoseconds| FileTime {
            seconds,
            nanoseconds,
        };
        Metadata {
            device: found.dev(),
            inode: found.ino(),
            mode: found.mode(),
            uid: found.uid(),
            gid: found.gid(),
            block_size: found.blksize().try_into().unwrap_or(u32::MAX),
            links: found.nlink(),
            special_device: found.rdev(),
            size: found.size(),
            blocks: found.blocks(),
            accessed: time(found.atime(), found.atime_nsec()),
            modified: time(found.mtime(), found.mtime_nsec()),
            changed: time(found.ctime(), found.ctime_nsec()),
        }
    }
}

/// # Safety
/// `start` is null or a C string that lasts for `'a`.
pub(crate) unsafe fn os_str<'a>(start: *const c_char, name: &str) -> Result<&'a OsStr> {
    // SAFETY: by the contract.
    unsafe { bytes(start, name) }.map(OsStr::from_bytes)
}

/// Makes `call`, whose error will name the path.
///
/// # Safety
/// `path` is null or a C string.
pub(crate) unsafe fn at_path<T>(
    path: *const c_char,
    timeout: Timeout,
    call: impl FnOnce(&Path) -> io::Result<T>,
) -> Result<T> {
    // SAFETY: by the contract.
    let path = Path::new(unsafe { os_str(path, "path") }?);
    within_on_disk(timeout, || call(path)).map_err(|error| error.about(path.display()))
}

/// The body of a call on two paths.
///
/// # Safety
/// Each is null or a C string.
unsafe fn between(
    from: *const c_char,
    to: *const c_char,
    timeout: Timeout,
    call: impl FnOnce(&OsStr, &OsStr) -> io::Result<()>,
) -> Status {
    guard(|| {
        // SAFETY: by the contract.
        let (from, to) = unsafe { (os_str(from, "from")?, os_str(to, "to")?) };
        within_on_disk(timeout, || call(from, to))
            .map_err(|error| error.about(format_args!("{} to {}", from.display(), to.display())))
    })
}

/// The body of a call that turns one path into another.
///
/// # Safety
/// `path` is null or a C string, and `buffer` is null or has `size` writable bytes.
unsafe fn resolve(
    path: *const c_char,
    timeout: Timeout,
    (buffer, size): (*mut c_char, usize),
    call: impl FnOnce(&Path) -> io::Result<PathBuf>,
) -> Status {
    guard(|| {
        array(buffer, size, "buffer")?;
        // SAFETY: by the contract.
        unsafe {
            let found = at_path(path, timeout, call)?;
            store_text(found.as_os_str().as_bytes(), "path", buffer, size)
        }
    })
}

/// Describes what `path` leads to. Unless `follow` is set, a final symbolic link is itself described.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_fs_stat(
    path: *const c_char,
    follow: bool,
    timeout: Timeout,
    out: Option<&mut MaybeUninit<Metadata>>,
) -> Status {
    let stat = |path: &Path| match follow {
        true => fs::metadata(path),
        false => fs::symlink_metadata(path),
    };
    guard(|| {
        // SAFETY: the caller passes a C string.
        required(out, "out")?.write(unsafe { at_path(path, timeout, stat) }?.into());
        Ok(())
    })
}

/// Receives the name of a directory's entry, which is valid until it returns, and its type as the
/// `S_IFMT` bits of a mode, or 0 if that cannot be learnt.
pub type EntryVisitor = Option<extern "C" fn(arg: *mut c_void, name: *const c_char, kind: u32)>;

#[allow(clippy::unnecessary_cast, reason = "`mode_t` is narrower on macOS")]
fn type_bits(kind: FileType) -> u32 {
    let kinds = [
        (kind.is_file(), libc::S_IFREG),
        (kind.is_dir(), libc::S_IFDIR),
        (kind.is_symlink(), libc::S_IFLNK),
        (kind.is_fifo(), libc::S_IFIFO),
        (kind.is_socket(), libc::S_IFSOCK),
        (kind.is_char_device(), libc::S_IFCHR),
        (kind.is_block_device(), libc::S_IFBLK),
    ];
    let found = kinds.into_iter().find(|(is_it, _)| *is_it);
    found.map_or(0, |(_, bits)| bits as u32)
}

/// Reads the whole directory at `path`, and then calls `visit` for each entry but `.` and `..`, in
/// no order. `visit` may wait, and may change the directory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_fs_list(
    path: *const c_char,
    timeout: Timeout,
    visit: EntryVisitor,
    arg: *mut c_void,
) -> Status {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let name = CString::new(entry.file_name().into_vec())?;
        Ok((name, entry.file_type().map_or(0, type_bits)))
    };
    let list = |path: &Path| fs::read_dir(path)?.map(describe).collect();
    guard(|| {
        let visit = required(visit, "visit")?;
        // SAFETY: the caller passes a C string.
        let entries: Vec<_> = unsafe { at_path(path, timeout, list) }?;
        for (name, kind) in entries {
            visit(arg, name.as_ptr(), kind);
        }
        Ok(())
    })
}

/// Makes a directory, as `mkdir(2)` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_fs_mkdir(
    path: *const c_char,
    mode: u32,
    timeout: Timeout,
) -> Status {
    let make = |path: &Path| DirBuilder::new().mode(mode).create(path);
    // SAFETY: the caller passes a C string.
    guard(|| unsafe { at_path(path, timeout, make) })
}

/// Removes an empty directory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_fs_rmdir(path: *const c_char, timeout: Timeout) -> Status {
    // SAFETY: the caller passes a C string.
    guard(|| unsafe { at_path(path, timeout, |path| fs::remove_dir(path)) })
}

/// Removes a file's name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_fs_unlink(path: *const c_char, timeout: Timeout) -> Status {
    // SAFETY: the caller passes a C string.
    guard(|| unsafe { at_path(path, timeout, |path| fs::remove_file(path)) })
}

/// Sets the permissions of what `path` leads to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_fs_chmod(
    path: *const c_char,
    mode: u32,
    timeout: Timeout,
) -> Status {
    let change = |path: &Path| fs::set_permissions(path, Permissions::from_mode(mode));
    // SAFETY: the caller passes a C string.
    guard(|| unsafe { at_path(path, timeout, change) })
}

/// Moves a file or directory, replacing what is at `to`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_fs_rename(
    from: *const c_char,
    to: *const c_char,
    timeout: Timeout,
) -> Status {
    // SAFETY: the caller passes C strings.
    unsafe { between(from, to, timeout, |from, to| fs::rename(from, to)) }
}

/// Copies a file's contents and permissions, replacing those of `to`, which must be another file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_fs_copy(
    from: *const c_char,
    to: *const c_char,
    timeout: Timeout,
) -> Status {
    let copy = |from: &OsStr, to: &OsStr| {
        let identity = |path| fs::metadata(path).map(|found| (found.dev(), found.ino()));
        // The copy would begin by emptying its own source.
        if Some(identity(from)?) == identity(to).ok() {
            let why = "they are the same file";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        fs::copy(from, to).map(drop)
    };
    // SAFETY: the caller passes C strings.
    unsafe { between(from, to, timeout, copy) }
}

/// Gives the file at `from` the second name `to`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_fs_link(
    from: *const c_char,
    to: *const c_char,
    timeout: Timeout,
) -> Status {
    // SAFETY: the caller passes C strings.
    unsafe { between(from, to, timeout, |from, to| fs::hard_link(from, to)) }
}

/// Makes `to` a symbolic link whose text is `from`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_fs_symlink(
    from: *const c_char,
    to: *const c_char,
    timeout: Timeout,
) -> Status {
    // SAFETY: the caller passes C strings.
    unsafe { between(from, to, timeout, |from, to| symlink(from, to)) }
}

/// Stores the text of a symbolic link.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_fs_readlink(
    path: *const c_char,
    timeout: Timeout,
    buffer: *mut c_char,
    size: usize,
) -> Status {
    // SAFETY: the caller passes a C string, and `size` bytes.
    unsafe { resolve(path, timeout, (buffer, size), |path| fs::read_link(path)) }
}

/// Stores the absolute path, free of symbolic links, of what `path` leads to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sapwood_fs_realpath(
    path: *const c_char,
    timeout: Timeout,
    buffer: *mut c_char,
    size: usize,
) -> Status {
    // SAFETY: the caller passes a C string, and `size` bytes.
    unsafe { resolve(path, timeout, (buffer, size), |path| fs::canonicalize(path)) }
}
