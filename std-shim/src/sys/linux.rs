//! What Linux can say about a file without waiting.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags, makedev};
use rustix::io::{Errno, ReadWriteFlags};
use rustix::pipe::SpliceFlags;

/// The devices of the file systems that are known to be on this machine. Zero is none. Two that want
/// one place take turns, which costs only time.
static LOCAL: [AtomicU64; 61] = [const { AtomicU64::new(0) }; 61];

fn place_of(device: u64) -> &'static AtomicU64 {
    &LOCAL[device as usize % LOCAL.len()]
}

/// It takes what the kernel has, and asks no server.
fn device_of(fd: impl AsFd) -> Option<u64> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let found = rustix::fs::statx(fd, c"", flags, StatxFlags::empty()).ok()?;
    Some(makedev(found.stx_dev_major, found.stx_dev_minor))
}

/// Opens only the name, which no FIFO, device or server notices.
fn open_name(path: &Path, resolve: ResolveFlags) -> rustix::io::Result<impl AsFd> {
    rustix::fs::openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        resolve,
    )
}

/// Whether a look at `path` is sure not to wait: all its names are cached, and it leads nowhere or
/// to a file system that [`learn_mount`] has found to be local.
pub(crate) fn is_cached_and_local(path: &Path) -> bool {
    match open_name(path, ResolveFlags::CACHED) {
        Ok(name) => device_of(name).is_some_and(|device| place_of(device).load(Relaxed) == device),
        Err(error) => error == Errno::NOENT,
    }
}

/// It may wait for a server.
pub(crate) fn learn_mount(path: &Path) {
    // ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlays.
    const KINDS: [u32; 7] = [
        0xEF53,
        0x5846_5342,
        0x9123_683E,
        0xF2F5_2010,
        0x2FC1_2FC1,
        0x0102_1994,
        0x794C_7630,
    ];
    if let Ok(name) = open_name(path, ResolveFlags::empty())
        && let Some(device) = device_of(&name).filter(|&it| place_of(it).load(Relaxed) != it)
        && rustix::fs::fstatfs(&name).is_ok_and(|found| KINDS.contains(&(found.f_type as u32)))
    {
        place_of(device).store(device, Relaxed);
    }
}

/// Whether a read into `buffer` at `offset`, or else at the position, would find all in the cache. It
/// fills the buffer to find out, but leaves the read to one call, which no other can come into.
#[inline(never)]
pub(crate) fn is_cached(file: &File, mut buffer: &mut [u8], offset: Option<u64>) -> bool {
    let mut probe = || {
        let mut at = offset.map_or_else(|| rustix::fs::tell(file), Ok)?;
        // The largest offset stands for the position. A direct read would wait for the disk even so.
        if at == u64::MAX || rustix::fs::fcntl_getfl(file)?.contains(OFlags::DIRECT) {
            return Err(Errno::AGAIN);
        }
        while !buffer.is_empty() {
            match rustix::io::preadv2(
                file,
                &mut [IoSliceMut::new(buffer)],
                at,
                ReadWriteFlags::NOWAIT,
            )? {
                0 => break,
                count => {
                    (buffer, at) = (&mut std::mem::take(&mut buffer)[count..], at + count as u64)
                }
            }
        }
        Ok(())
    };
    probe().is_ok()
}

/// Whether the thread has been given a user or a group of its own for files.
#[allow(unsafe_code)]
pub(crate) fn has_own_ids() -> bool {
    // SAFETY: the calls take no pointer. With an id that is not valid, the first two only report.
    unsafe {
        libc::setfsuid(!0) as u32 != libc::geteuid() || libc::setfsgid(!0) as u32 != libc::getegid()
    }
}

/// Whether opening one end of a FIFO with these flags is a wait that we make ourselves.
pub(crate) fn open_waits(flags: i32) -> bool {
    flags & (libc::O_NONBLOCK | libc::O_PATH) == 0
}

/// Whether a FIFO that is open for reading has a writer, or has had one.
pub(crate) fn has_had_writer(fifo: &File) -> bool {
    // A copy takes nothing out. It finds the end at once if there is no writer, and else would wait.
    let copy = |(_reader, writer)| rustix::pipe::tee(fifo, writer, 1, SpliceFlags::NONBLOCK);
    super::is_ready(fifo, rustix::event::PollFlags::IN)
        || rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC).map(copy)
            == Ok(Err(Errno::AGAIN))
}
