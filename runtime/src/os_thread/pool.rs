//! A bounded set of threads and their queue.
//!
//! One lock covers both. A thread goes idle or retires only when it finds the queue empty, and a
//! submitter queues only when some thread exists, so queued work always has a thread to run it.

use super::dormant::{self, Dormant};
use super::spin::{self, SHORT_SPIN, SpinHistory};
use super::start_thread;
use crate::support::panics::contain_panic;
use crate::support::process_local::ProcessLocal;
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{io, ptr};

/// A job. It returns whom to wake.
pub(crate) type Work = Box<dyn FnOnce() -> Option<Waker> + Send>;

thread_local! {
    /// The pool that this thread belongs to.
    static SERVING: Cell<*const Mutex<State>> = const { Cell::new(ptr::null()) };
}

#[inline(never)]
fn is_serving(state: &Mutex<State>) -> bool {
    ptr::eq(SERVING.get(), state)
}

#[derive(Default)]
struct State {
    /// Ordered by ticket, and searchable so that abandoned work leaves at once.
    queue: BTreeMap<u64, Work>,
    next_ticket: u64,
    threads: usize,
    /// The last to go idle is the first to be woken, so a trickle of work lets the others retire.
    idle: Vec<Thread>,
}

impl State {
    fn idle_index(&self, thread: &Thread) -> Option<usize> {
        self.idle.iter().rposition(|idle| idle.id() == thread.id())
    }
}

/// Where a job stands in its pool's queue.
pub(crate) struct QueueEntry {
    state: &'static Mutex<State>,
    ticket: u64,
}

impl QueueEntry {
    /// Takes the work out of the queue, if it is still there.
    pub(crate) fn remove(self) -> Option<Work> {
        self.state.lock().queue.remove(&self.ticket)
    }
}

pub(crate) struct ThreadPool {
    pub(crate) name: &'static str,
    pub(crate) max_threads: usize,
    pub(crate) idle_timeout: Duration,
    state: ProcessLocal<Mutex<State>>,
}

impl ThreadPool {
    pub(crate) const fn new(name: &'static str, max_threads: usize) -> ThreadPool {
        ThreadPool {
            name,
            max_threads,
            idle_timeout: Duration::from_secs(10),
            state: ProcessLocal::new(),
        }
    }

    pub(crate) fn threads(&self) -> usize {
        self.state().lock().threads
    }

    /// Queues `work`. If the caller is one of the pool's threads and no other can take the work, this
    /// runs it at once and returns no entry. If there is no thread at all, the work comes back.
    pub(crate) fn submit(
        &'static self,
        work: Work,
    ) -> Result<Option<QueueEntry>, (Work, io::Error)> {
        let shared = self.state();
        let mut state = shared.lock();
        let idle = state.idle.pop();
        if idle.is_none() {
            let grew = state.threads < self.max_threads
                && match self.add_thread(shared) {
                    Ok(()) => true,
                    Err(error) if state.threads == 0 => return Err((work, error)),
                    Err(_) => false,
                };
            if grew {
                state.threads += 1;
            } else if is_serving(shared) {
                drop(state);
                work();
                return Ok(None);
            }
        }
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.queue.insert(ticket, work);
        drop(state);
        if let Some(thread) = idle {
            thread.unpark();
        }
        Ok(Some(QueueEntry {
            state: shared,
            ticket,
        }))
    }

    fn state(&self) -> &'static Mutex<State> {
        let Ok(state) = self
            .state
            .get_or_try_init(|| Ok::<_, Infallible>(Mutex::default()));
        state
    }

    fn add_thread(&'static self, shared: &'static Mutex<State>) -> io::Result<()> {
        let builder = thread::Builder::new().name(self.name.into());
        start_thread(builder, || self.serve(shared)).map_err(|error| {
            let why = format!("the pool `{}` has no thread: {error}", self.name);
            io::Error::new(error.kind(), why)
        })
    }

    fn serve(&self, shared: &Mutex<State>) {
        SERVING.set(shared);
        let (me, spins) = (thread::current(), SpinHistory::default());
        let mut caller: Option<Waker> = None;
        loop {
            let mut state = shared.lock();
            let next = state.queue.pop_first();
            if next.is_none() {
                state.idle.push(me.clone());
            }
            drop(state);
            // The caller is woken only now, so that if it submits again it finds this thread idle.
            if let Some(caller) = caller.take() {
                caller.wake();
            }
            match next {
                // The closure's own panic goes to its caller. This one is from dropping a result
                // that nobody waits for.
                Some((_, work)) => contain_panic(|| caller = work()),
                None if spin_for_work(shared, &me, &spins) || self.wait_for_work(shared, &me) => {}
                None => return,
            }
        }
    }

    /// Sleeps until a submitter takes this thread off the idle list, or else retires it.
    fn wait_for_work(&self, shared: &Mutex<State>, me: &Thread) -> bool {
        let since = Instant::now();
        loop {
            let is_dismissed = if self.idle_timeout == Duration::MAX {
                let _dormant = Dormant::begin();
                thread::park();
                false
            } else {
                dormant::park_idle(self.idle_timeout.saturating_sub(since.elapsed()))
            };
            let mut state = shared.lock();
            let Some(index) = state.idle_index(me) else {
                return true;
            };
            if is_dismissed || since.elapsed() >= self.idle_timeout {
                state.idle.remove(index);
                state.threads -= 1;
                return false;
            }
        }
    }
}

/// Waits a moment for a submitter to take this thread off the idle list. A task that makes one
/// short call after another then pays for no kernel wake.
fn spin_for_work(shared: &Mutex<State>, me: &Thread, history: &SpinHistory) -> bool {
    let since = Instant::now();
    while history.pays() && since.elapsed() < SHORT_SPIN {
        spin::pause();
        if shared
            .try_lock()
            .is_some_and(|state| state.idle_index(me).is_none())
        {
            history.succeeded();
            return true;
        }
    }
    history.going_to_sleep();
    false
}
