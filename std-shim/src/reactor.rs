//! Waiting for a descriptor that you read and write yourself, such as a C library's socket.
//!
//! ```
//! use sapwood::reactor::{Interest, wait_ready};
//! use std::io::{ErrorKind, Read, Write};
//! use std::{os::unix::net::UnixStream, time::Duration};
//!
//! let (mut ours, mut theirs) = UnixStream::pair()?;
//! ours.set_nonblocking(true)?;
//! sapwood::thread::spawn(move || theirs.write_all(b"x"));
//!
//! let length = loop {
//!     match ours.read(&mut [0; 16]) {
//!         Err(error) if error.kind() == ErrorKind::WouldBlock => {
//!             wait_ready(&ours, Interest::Read, Duration::from_secs(60))?;
//!         }
//!         read => break read?,
//!     }
//! };
//! assert_eq!(length, 1);
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! [`ready`] is the same wait as a future, for a [`select`](crate::channel::select).

pub use sapwood_runtime::reactor::{Interest, Ready, ready, wait_ready};
