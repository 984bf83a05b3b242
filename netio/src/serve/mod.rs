//! One accept loop for every server, with a cap on its connections and a drain at its end.
//!
//! ```
//! # mod sapwood { pub use {sapwood_netio as net, sapwood_netio::serve, sapwood_runtime::thread}; }
//! use sapwood::serve::{Cap, Server, Shutdown};
//! use sapwood::{net::TcpStream, thread};
//! use std::io::{self, Write};
//!
//! let shutdown = Shutdown::new();
//! let server = Server::builder()
//!     .shutdown(&shutdown)
//!     .cap(&Cap::refuse(100))
//!     .refusal(b"busy\n")
//!     .bind("127.0.0.1:0")?;
//! let addr = server.local_addr()?;
//! let serving = thread::spawn(|| server.serve(|mut peer| _ = peer.write_all(b"hello\n")));
//!
//! assert_eq!(io::read_to_string(TcpStream::connect(addr)?)?, "hello\n");
//!
//! shutdown.request();
//! assert_eq!(serving.join().unwrap()?, 0, "nothing was left unfinished");
//! # Ok::<(), io::Error>(())
//! ```
//!
//! A [`Server`] cannot be made without a [`Cap`] and a [`Shutdown`], and the loop, not the handler,
//! takes and returns each connection's share of both.
//!
//! # What a handler does with its stream
//!
//! | The handler has | Then |
//! |---|---|
//! | Called `shutdown` with `Read` or `Both` | Its reads find the end of the stream, but the kernel is not told, since it would answer input with a reset |
//! | Taken the descriptor, with `as_fd` or `as_raw_fd` | There may be a duplicate, so the socket is neither shut down nor read. The server only waits for delivery, and a reset during it counts against a drain |
//! | Converted the stream into an `OwnedFd` or std's type | The connection has left the server, and the loop does nothing more |

mod accept;
mod cap;
mod closer;
mod counters;
mod counts;
mod failure;
mod linger;
mod listener;
mod peer;
mod reaper;
mod server;
mod shutdown;
mod stall;

pub use cap::Cap;
pub use counters::Counters;
pub use counts::InFlight;
pub use listener::Listener;
pub use server::{Builder, Server};
pub use shutdown::{Requested, Shutdown};
#[doc(hidden)]
pub use {
    crate::raw_socket::Hangup, accept::ErrorHook, linger::Ending, peer::Onlooker, peer::Peer,
    stall::StallTimer,
};
