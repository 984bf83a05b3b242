//! Channels with many senders and many receivers, and a [`select`] over them.
//!
//! ```
//! # use sapwood_runtime as sapwood;
//! use sapwood::{channel, thread};
//!
//! let (jobs, queue) = channel::bounded(4);
//! let workers = [queue.clone(), queue]
//!     .map(|queue| thread::spawn(move || queue.iter().sum::<u32>()));
//! for job in 1..=100 {
//!     jobs.send(job).unwrap();
//! }
//! jobs.close();
//! let total: u32 = workers.into_iter().map(|worker| worker.join().unwrap()).sum();
//! assert_eq!(total, 5050);
//! ```
//!
//! Each value reaches one receiver, in the order sent, and waiters are served in the order they
//! came. A send that fails, for whatever reason, hands its value back, and a receive that fails
//! has taken nothing.
//!
//! A channel closes when either end calls `close`, or when the last sender or the last receiver is
//! dropped. Sends then fail, and receives fail once the values already sent have been taken.
//!
//! # Cases
//!
//! | Case | `take` if chosen | `take` if not |
//! |---|---|---|
//! | `rx.recv_case()` | `Some(Ok(value))`, or `Some(Err(RecvError))` if closed and empty | `None` |
//! | `tx.send_case(value)` | `Ok(())`, or `Err(Disconnected(value))` if closed | `Err(Full(value))` |
//! | `future_case(future)` | `Some(output)` | `None` |
//! | `finished_case(task.thread())` | It has no `take`: the task has ended, and `join` does not wait | |

mod cases;
mod claim;
mod ends;
mod error;
mod exchange;
mod finished;
mod iter;
mod select;
mod slot;

#[doc(no_inline)]
pub use std::sync::mpsc::{RecvError, SendError, TryRecvError, TrySendError};

pub use cases::{FutureCase, RecvCase, SendCase, future_case};
pub use ends::{Receiver, Sender, bounded, unbounded};
pub use error::{RecvWithinError, SendWithinError};
pub use finished::{FinishedCase, finished_case};
pub use iter::{IntoIter, Iter, TryIter};
pub use select::{Case, select, try_select};
