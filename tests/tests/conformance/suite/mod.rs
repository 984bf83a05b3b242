//! The cases. Whatever can wait is imported from `lib`, never from `std`.

use std::fmt::Debug;

use super::lib;
use lib::io::{self, ErrorKind};
use lib::time::{Duration, Instant};

/// Fails to compile unless each type has each trait.
macro_rules! implements {
    ($($type:ty),+ => $($bounds:tt)+) => {{
        fn check<T: $($bounds)+>() {}
        $(check::<$type>();)+
    }};
}

/// Fails to compile if any of the types has the trait, because the call is then ambiguous.
macro_rules! lacks {
    ($($type:ty),+ => $bound:path) => {{
        trait Probe<Choice> {
            fn probe() {}
        }
        impl<T> Probe<()> for T {}
        impl<T: $bound> Probe<u8> for T {}
        $(<$type as Probe<_>>::probe();)+
    }};
}

mod bad_names;
mod debug;
mod fs;
mod locks;
mod mpsc;
mod once;
mod pipe;
mod process;
#[cfg(target_os = "linux")]
mod special_files;
#[cfg(target_os = "linux")]
mod streams;
mod tcp;
mod thread;
mod udp;
mod unix;

/// A timeout that is meant to expire.
const SHORT: Duration = Duration::from_millis(20);
/// A timeout that is not.
const LONG: Duration = Duration::from_secs(600);

/// The auto traits that std's handles have.
trait Handle: Debug + Send + Sync + Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe {}
impl<T> Handle for T where
    T: Debug + Send + Sync + Unpin + std::panic::UnwindSafe + std::panic::RefUnwindSafe
{
}

/// The conversions that std's owners of a descriptor have.
trait Descriptor:
    Handle
    + lib::os::fd::AsFd
    + lib::os::fd::AsRawFd
    + lib::os::fd::IntoRawFd
    + From<lib::os::fd::OwnedFd>
    + Into<lib::os::fd::OwnedFd>
{
}
impl<T> Descriptor for T where
    T: Handle
        + lib::os::fd::AsFd
        + lib::os::fd::AsRawFd
        + lib::os::fd::IntoRawFd
        + From<lib::os::fd::OwnedFd>
        + Into<lib::os::fd::OwnedFd>
{
}

#[track_caller]
fn kind<T: Debug>(result: io::Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        lib::thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `wait`, which must last about [`SHORT`] or more. A kernel's timeout may end a tick early.
#[track_caller]
fn lasts<T>(wait: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = wait();
    assert!(
        start.elapsed() >= SHORT / 2,
        "returned after {:?}",
        start.elapsed()
    );
    result
}

/// More bytes than a pipe or a socket buffers, in a pattern that shows loss and reordering.
fn payload() -> Vec<u8> {
    (0..=250).collect::<Vec<u8>>().repeat(12_000)
}

/// Unwinds without a message from the panic hook.
fn fail() -> ! {
    std::panic::resume_unwind(Box::new("expected"))
}
