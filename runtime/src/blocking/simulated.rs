//! A pool in a simulation: tasks take the place of its threads, and each job takes a time that the
//! seed chooses.

use crate::os_thread::pool::{ThreadPool, Work};
use crate::simulation::{self, Simulation};
use crate::support::panics::contain_panic;
use crate::thread::{self, ThreadId};
use parking_lot::Mutex;
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

/// A job that has not started. Whoever takes it out runs it or withdraws it.
pub(super) type Queued = Arc<Mutex<Option<Work>>>;

/// By the address of the pool.
#[derive(Default)]
struct Pools(RefCell<BTreeMap<usize, State>>);

#[derive(Default)]
struct State {
    queue: VecDeque<Queued>,
    threads: Vec<ThreadId>,
}

fn with_state<R>(simulation: &Simulation, pool: &ThreadPool, f: impl FnOnce(&mut State) -> R) -> R {
    let pools = simulation.local::<Pools>();
    f(pools
        .0
        .borrow_mut()
        .entry(std::ptr::from_ref(pool).addr())
        .or_default())
}

/// Like [`ThreadPool::submit`].
pub(super) fn submit(
    simulation: &Simulation,
    pool: &'static ThreadPool,
    work: Work,
) -> io::Result<Option<Queued>> {
    let caller = thread::current().id();
    let (is_full, is_serving) = with_state(simulation, pool, |state| {
        (
            state.threads.len() == pool.max_threads,
            state.threads.contains(&caller),
        )
    });
    if is_full && is_serving {
        work();
        return Ok(None);
    }
    let job = Arc::new(Mutex::new(Some(work)));
    if !is_full {
        let serve = || crate::cancel::shield(|| serve(pool));
        let id = thread::spawn_in_place_of_thread(pool.name, serve)?
            .thread()
            .id();
        with_state(simulation, pool, |state| state.threads.push(id));
    }
    with_state(simulation, pool, |state| state.queue.push_back(job.clone()));
    Ok(Some(job))
}

fn serve(pool: &ThreadPool) {
    let own = thread::current().id();
    let next = |simulation: &Simulation| {
        with_state(simulation, pool, |state| {
            let job = state.queue.pop_front();
            if job.is_none() {
                state.threads.retain(|&other| other != own);
            }
            Some((job?, simulation.delay()))
        })
    };
    while let Some((job, delay)) = simulation::with(next).flatten() {
        // A caller that gives up in the first half withdraws the job. In the second it is too late.
        thread::sleep(delay / 2);
        let Some(work) = job.lock().take() else {
            continue;
        };
        thread::sleep(delay / 2);
        contain_panic(|| work().into_iter().for_each(std::task::Waker::wake));
    }
}
