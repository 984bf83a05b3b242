//! Descriptors and sockets for Sapwood's tasks. Programs use them through the `sapwood` crate.
//!
//! Every call that waits parks only its task, and obeys the socket's timeout, the socket's
//! deadline, the task's enclosing deadline and cancellation.
//!
//! ```
//! use sapwood_netio::TcpListener;
//! use std::{io::ErrorKind, time::Duration};
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! listener.set_accept_deadline(Duration::from_millis(10));
//! assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::TimedOut);
//! # Ok::<(), std::io::Error>(())
//! ```

mod descriptor;
mod mode;
mod pipe;
mod placeholder;
mod prim;
mod raw_socket;
mod resolve;
pub mod serve;
pub mod signal;
mod socket;
mod socket_macros;
mod sys;
mod tcp;
mod udp;
mod unix;

pub use pipe::{PipeReader, PipeWriter, pipe, reads_without_waiting};
pub use resolve::{ToSocketAddrs, set_resolver};
pub use tcp::{Incoming, TcpListener, TcpStream};
pub use udp::UdpSocket;
pub use unix::{UnixDatagram, UnixIncoming, UnixListener, UnixStream};
