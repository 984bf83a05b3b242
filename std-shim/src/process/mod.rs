//! `std::process`, where waiting for a child and using its pipes park the task.
//!
//! ```
//! use sapwood::process::Command;
//! use std::io::ErrorKind;
//! use std::time::Duration;
//!
//! assert_eq!(Command::new("echo").arg("hello").output()?.stdout, b"hello\n");
//!
//! let mut child = Command::new("sleep").arg("60").spawn()?;
//! let late = child.wait_within(Duration::from_millis(10)).unwrap_err();
//! assert_eq!(late.kind(), ErrorKind::TimedOut);
//! child.kill()?;
//! assert!(!child.wait()?.success());
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! No `SIGCHLD` handler is installed, and children started in other ways are left alone.

mod child;
mod command;
mod exit;
mod pipes;

pub use std::process::{
    CommandArgs, CommandEnvs, ExitCode, ExitStatus, Output, Stdio, Termination, abort, id,
};

pub use child::Child;
pub use command::Command;
pub(crate) use command::unix;
pub use pipes::{ChildStderr, ChildStdin, ChildStdout};

/// Ends the process with `code`, as [`std::process::exit`] does.
///
/// Exiting destroys the calling thread's thread-locals. Where tasks share those, no other task
/// runs on that thread again, and if one has lent them out, this exits from a new thread instead.
pub fn exit(code: i32) -> ! {
    sapwood_runtime::internal::exit(code)
}
