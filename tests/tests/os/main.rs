//! What Sapwood adds to `std` where it faces the operating system: a wait leaves the worker free,
//! it can be given up, and giving up loses nothing.

mod blocking;
mod children;
mod descriptors;
mod files;
#[cfg(target_os = "linux")]
mod model;
#[cfg(target_os = "linux")]
mod mounts;
mod names;
mod output;
mod pipes;
mod signals;
mod sockets;
#[cfg(target_os = "linux")]
mod spawning;
mod stdin;

use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::time::Duration;

use sapwood::{Handle, WaitError, deadline, thread};
use sapwood_tests::{assert_passed, leak, until_parked};

const SHORT: Duration = Duration::from_millis(20);

#[track_caller]
fn times_out<T: Debug>(wait: impl FnOnce() -> io::Result<T>) {
    let error = deadline::within(SHORT, wait).unwrap_err();
    assert_eq!(
        (error.kind(), WaitError::of(&error)),
        (ErrorKind::TimedOut, Some(WaitError::TimedOut)),
        "{error}"
    );
}

/// Runs `wait` in a task of its own, and cancels that task once `reached` has returned.
fn cancelled_after<T: Send>(
    reached: impl FnOnce(&thread::Thread),
    wait: impl FnOnce() -> T + Send,
) -> T {
    thread::scope(|scope| {
        let waiter = scope.spawn(wait);
        reached(waiter.thread());
        waiter.thread().cancel();
        waiter.join().unwrap()
    })
}

#[track_caller]
fn assert_cancelled<T: Debug>(result: io::Result<T>) {
    let error = result.unwrap_err();
    assert_eq!(WaitError::of(&error), Some(WaitError::Cancelled), "{error}");
}

/// Checks that a wait which nothing else ends obeys both the enclosing deadline and cancellation.
#[track_caller]
fn gives_up<T: Debug + Send>(mut wait: impl FnMut() -> io::Result<T> + Send) {
    times_out(&mut wait);
    assert_cancelled(cancelled_after(until_parked, wait));
}

/// Checks that more tasks than there are workers can be in `wait` at once. If it held its worker,
/// the last could not start.
fn leaves_workers_free(wait: impl Fn() + Sync, release: impl FnOnce()) {
    thread::scope(|scope| {
        let waiters: Vec<_> = (0..=Handle::current().workers())
            .map(|_| scope.spawn(&wait))
            .collect();
        waiters
            .iter()
            .for_each(|waiter| until_parked(waiter.thread()));
        release();
    });
}

/// Holds up threads, as a call that hangs in the kernel would.
struct Gate(std::sync::OnceLock<()>);

impl Gate {
    fn new() -> &'static Self {
        leak(Self(std::sync::OnceLock::new()))
    }

    fn wait(&self) {
        self.0.wait();
    }

    fn open(&self) {
        self.0.get_or_init(|| ());
    }
}

fn is_non_blocking(fd: &impl std::os::fd::AsFd) -> bool {
    socket2::SockRef::from(fd).nonblocking().unwrap()
}

/// Leaves out the one by which the monitor, at any moment, may be reading a worker's state.
fn open_descriptors() -> usize {
    let is_brief = |entry: &std::fs::DirEntry| match std::fs::read_link(entry.path()) {
        Ok(target) => target.starts_with("/proc") && target.ends_with("stat"),
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    };
    let entries = std::fs::read_dir("/dev/fd").unwrap().map(Result::unwrap);
    entries.filter(|entry| !is_brief(entry)).count()
}

fn new_fifo() -> (tempfile::TempDir, std::path::PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("fifo");
    let name = std::ffi::CString::new(path.to_str().unwrap()).unwrap();
    #[allow(unsafe_code)]
    // SAFETY: the name is a C string.
    let error = unsafe { libc::mkfifo(name.as_ptr(), 0o600) };
    assert_eq!(error, 0);
    (dir, path)
}

/// Whether the calling task may block its thread, since the others can move away.
fn may_block() -> bool {
    sapwood_runtime::internal::may_block()
}

/// Makes system call `number` fail with `errno` in this thread and in those that it starts.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn forbid(number: libc::c_long, errno: i32) {
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, number as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: 4,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: the kernel copies the program, which is as long as it says. The last call has no
    // pointer that the kernel could follow.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(
            libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER,
                &raw const program
            ),
            0
        );
        assert_eq!(libc::syscall(number, -1, 0, 0, 0, 0, 0), -1);
    }
    assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(errno));
}

/// Whether this system has seccomp, which an emulator may not.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn has_seccomp() -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) >= 0 }
}
