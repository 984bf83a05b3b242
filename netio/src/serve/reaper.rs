//! Closes the connections that have no task to do it: those refused at the cap, and those whose
//! streams outlived their handlers.
//!
//! One thread does that for the whole process. It is not a task, because it serves every runtime,
//! and an overloaded one is the last place to put more work. A simulation has a task in its place.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use sapwood_runtime::Deadline;
use sapwood_runtime::future::block_on_within;
use sapwood_runtime::internal::{ProcessLocal, simulation, start_thread};

use super::Shutdown;
use super::counts::InFlight;
use super::linger::{Linger, LingerOptions, POLL_INTERVAL, READ_SIZE};
use crate::raw_socket::Socket;

/// With the default cap of 512, this fits under the usual limit of 1024 descriptors.
const MAX_REFUSED: usize = 256;

/// Sends `answer` and ends the connection, without waiting.
pub(super) fn refuse(socket: Socket, is_tcp: bool, answer: &[u8], shutdown: &Shutdown) {
    // A new socket has room for the answer, so this fails only if the peer has gone.
    if send_all(&socket, answer).is_ok()
        && let Some(linger) = Linger::start(socket, is_tcp, LingerOptions::REFUSAL)
    {
        add(linger, shutdown.enter_closing(), |queue| &mut queue.refused);
    }
}

fn send_all(socket: &Socket, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match socket.send(bytes) {
            Ok(sent) => bytes = &bytes[sent..],
            // What has fitted is still delivered.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Finishes a close in the background.
pub(super) fn finish(linger: Linger, work: InFlight) {
    add(linger, work, |queue| &mut queue.served);
}

fn add(linger: Linger, work: InFlight, list: List) {
    static REAPER: ProcessLocal<Arc<Reaper>> = ProcessLocal::new();
    let simulated = simulation::with(|own| {
        let reaper = own.local::<OnceCell<io::Result<Arc<Reaper>>>>();
        reaper.get_or_init(Reaper::start).as_ref().ok().cloned()
    });
    match simulated.unwrap_or_else(|| REAPER.get_or_try_init(Reaper::start).ok().cloned()) {
        Some(reaper) => reaper.add(linger, work, list),
        None => {
            work.record_loss();
            linger.abort();
        }
    }
}

#[derive(Default)]
struct Reaper(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    /// Oldest first. Anybody can add to these, so the oldest makes room.
    refused: VecDeque<Arc<Entry>>,
    served: VecDeque<Arc<Entry>>,
    waker: Option<Waker>,
}

type List = fn(&mut Queue) -> &mut VecDeque<Arc<Entry>>;

/// Empty once the socket has been closed.
type Entry = Mutex<Option<(Linger, InFlight)>>;

impl Reaper {
    fn start() -> io::Result<Arc<Self>> {
        let reaper = Arc::<Self>::default();
        let shared = Arc::clone(&reaper);
        let (name, main) = ("sapwood-reaper", move || shared.run());
        if simulation::is_active() {
            simulation::spawn_in_place_of_thread(name, main)?;
        } else {
            start_thread(std::thread::Builder::new().name(name.into()), main)?;
        }
        Ok(reaper)
    }

    fn add(&self, linger: Linger, work: InFlight, list: List) {
        let mut queue = self.0.lock();
        list(&mut queue).push_back(Arc::new(Mutex::new(Some((linger, work)))));
        let evicted = (queue.refused.len() > MAX_REFUSED).then(|| queue.refused.pop_front());
        let waker = queue.waker.take();
        drop(queue);
        if let Some((oldest, _work)) = evicted.flatten().and_then(|entry| entry.lock().take()) {
            oldest.abort();
        }
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Only a simulation, where this is a task, ever cancels it.
    fn run(&self) {
        let mut buf = vec![0; READ_SIZE];
        let mut idle = true;
        while !sapwood_runtime::cancel::requested() {
            let was_idle = idle;
            let deadline = if idle {
                Deadline::NEVER
            } else {
                Deadline::after(POLL_INTERVAL)
            };
            let idleness_changed = poll_fn(|cx| {
                idle = self.poll_all(cx, &mut buf);
                if idle == was_idle {
                    Poll::Pending
                } else {
                    Poll::Ready(())
                }
            });
            let _ = block_on_within(deadline, idleness_changed);
        }
    }

    /// Advances every socket, closes those that are finished, and returns whether none is left.
    fn poll_all(&self, cx: &mut Context<'_>, buf: &mut [u8]) -> bool {
        // Reading and closing happen outside the queue's lock, which accept loops need.
        let mut queue = self.0.lock();
        queue.waker = Some(cx.waker().clone());
        let entries = Vec::from_iter(queue.refused.iter().chain(&queue.served).cloned());
        let refused = queue.refused.len();
        drop(queue);

        for (index, entry) in entries.iter().enumerate() {
            entry.lock().take_if(|(linger, work)| {
                // A drain does not wait out the whole quiet period of a peer that was never served.
                linger.poll(cx, buf, work).is_ready()
                    || index < refused
                        && work.is_draining()
                        && linger.is_quiet_for(2 * POLL_INTERVAL)
            });
        }

        let mut queue = self.0.lock();
        queue.refused.retain(|entry| entry.lock().is_some());
        queue.served.retain(|entry| entry.lock().is_some());
        queue.refused.is_empty() && queue.served.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_full_reaper_closes_its_oldest_refused_socket() {
        // No thread runs this one, so nothing is closed because its time is up.
        let (reaper, shutdown) = (Reaper::default(), Shutdown::new());
        let add = |_| {
            let (kept, peer) = UnixStream::pair().unwrap();
            kept.set_nonblocking(true).unwrap();
            let linger = Linger::start(
                socket2::Socket::from(kept).into(),
                false,
                LingerOptions::REFUSAL,
            )
            .unwrap();
            reaper.add(linger, shutdown.enter_closing(), |queue| &mut queue.refused);
            peer
        };
        let peers: Vec<_> = (0..MAX_REFUSED + 2).map(add).collect();
        let closed = peers.iter().map(|mut peer| peer.write(&[0]).is_err());
        assert!(closed.enumerate().all(|(age, closed)| closed == (age < 2)));
    }
}
