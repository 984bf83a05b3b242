//! `std::io`, with pipes and standard streams that park the task.
//!
//! ```
//! use sapwood::io::{self, Write};
//! use sapwood::thread;
//!
//! let (reader, mut writer) = io::pipe()?;
//! thread::spawn(move || writer.write_all(b"hello"));
//! assert_eq!(io::read_to_string(reader)?, "hello");
//! # Ok::<(), io::Error>(())
//! ```
//!
//! The standard streams use `std`'s buffers and locks, so the two kinds of handle can be mixed.
//! `println!` itself still blocks its worker while the other end is not reading.

mod output;
mod output_lock;
mod stdin;

use std::os::fd::AsFd;

pub use std::io::*;

pub use output::{Stderr, StderrLock, Stdout, StdoutLock, stderr, stdout};
pub use sapwood_netio::{PipeReader, PipeWriter, pipe};
pub use stdin::{Stdin, StdinLock, stdin};

/// Stands in for [`std::io::IsTerminal`], which only `std`'s own types can implement.
pub trait IsTerminal {
    /// Whether the descriptor is a terminal.
    fn is_terminal(&self) -> bool;
}

impl<T: AsFd> IsTerminal for T {
    fn is_terminal(&self) -> bool {
        std::io::IsTerminal::is_terminal(&self.as_fd())
    }
}
