//! Which thread makes a call on a file.
//!
//! As a rule it is std's call on the caller's own thread, as in Go. If it is slow, the worker gets a
//! spare. There are two exceptions:
//!
//! - A task that cannot block without holding others up waits for a pool's thread to make the call.
//! - Under a deadline, a look at a path that may lead to a server is left to a new thread. The caller
//!   can give that up, since it changes nothing.

use std::io;
use std::path::Path;

use sapwood_runtime::internal::{may_block, run_scoped, simulation, start_thread, unintercepted};
use sapwood_runtime::reactor::spend_budget;
use sapwood_runtime::sync::Semaphore;
use sapwood_runtime::{BlockingPool, Deadline, cancel, channel, deadline, vm};

use crate::sys::files;

const MOST_THREADS: usize = 512;

static POOL: BlockingPool = BlockingPool::new("sapwood-files", MOST_THREADS);

/// Makes a call on the caller's thread. A collector does not wait for it.
pub(crate) fn in_place<T>(call: impl FnOnce() -> T) -> T {
    /// Or a migrating task could keep the address of `errno` across a switch.
    #[inline(never)]
    fn make<T>(call: impl FnOnce() -> T) -> T {
        call()
    }
    let result = vm::native(|| unintercepted(|| make(call)));
    spend_budget();
    result
}

/// Makes a call to its end, whatever the deadline or the cancellation, so that clean-up works.
pub(crate) fn complete<T: Send>(call: impl FnOnce() -> T + Send) -> T {
    // A pool's thread would have other rights than a caller with ids of its own.
    if may_block() || files::has_own_ids() {
        return in_place(call);
    }
    run_scoped(&POOL, call).unwrap_or_else(in_place)
}

/// Makes a call that changes nothing, unless the deadline has passed or the task is cancelled.
pub(super) fn query<T: Send>(call: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    cancel::check()?;
    complete(call)
}

/// Like [`query`], for a call on a path. It gives up at the deadline if the mount does not answer.
pub(super) fn look<T: Send + 'static>(
    path: &Path,
    call: impl Fn(&Path) -> io::Result<T> + Clone + Send + 'static,
) -> io::Result<T> {
    cancel::check()?;
    let has_deadline = deadline::current() != Deadline::NEVER;
    // What is cached differs from run to run, so a simulation does not ask.
    if simulation::is_active() {
        let path = path.to_owned();
        return POOL.run_within(Deadline::NEVER, move || call(&path))?;
    } else if (may_block() && !has_deadline) || files::is_cached_and_local(path) {
        return in_place(|| call(path));
    }
    let (own_path, own_call) = (path.to_owned(), call.clone());
    let job = move || {
        files::learn_mount(&own_path);
        own_call(&own_path)
    };
    match has_deadline {
        true => on_new_thread(job)?.unwrap_or_else(|| in_place(|| call(path))),
        false => complete(job),
    }
}

/// Unlike a pool's, a new thread has the caller's ids, namespaces and filters. `None` if none starts.
fn on_new_thread<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> io::Result<Option<T>> {
    static THREADS: Semaphore = Semaphore::new(MOST_THREADS);
    let permit = THREADS.acquire_within(Deadline::NEVER)?;
    let (sender, answer) = channel::bounded(1);
    let builder = std::thread::Builder::new().name("sapwood-look".into());
    if start_thread(builder, move || drop((sender.send(job()), permit))).is_err() {
        return Ok(None);
    }
    let answer = answer.recv_within(Deadline::NEVER);
    answer
        .map(Some)
        .or_else(|_| Ok(cancel::check().map(|()| None)?))
}

/// Makes `attempt` until it gives a value, for a wait that the kernel would not let us give up. The
/// pauses are an eighth of the time so far, within bounds, so what comes soon is noticed soon.
pub(super) fn poll_until<T>(mut attempt: impl FnMut() -> io::Result<Option<T>>) -> io::Result<T> {
    use std::time::{Duration, Instant};
    let began = Instant::now();
    loop {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        let pause =
            (began.elapsed() / 8).clamp(Duration::from_micros(20), Duration::from_millis(50));
        if let Err(error) = sapwood_runtime::thread::try_sleep(pause) {
            // A writer may have been to a FIFO meanwhile, and closing it would drop the bytes.
            return attempt()?.ok_or(error.into());
        }
    }
}
