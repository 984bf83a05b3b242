//! The threads that will do nothing for the program until another thread wakes them.
//!
//! A thread says so around the one call in which it sleeps, and is listed from the first time until
//! it ends. Only the deadlock check reads the list, and it asks the kernel whether they do sleep.

use crate::support::process_local::{ForkCount, ProcessLocal};
use crate::sys::ThreadProbe;
use parking_lot::Mutex;
use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::*};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

const AWAKE: u8 = 0;
const DORMANT: u8 = 1;
/// Dormant until it retires, when its thread-locals' destructors may yet wake somebody.
const IDLE: u8 = 2;
/// It was idle, and has been asked to retire now.
const DISMISSED: u8 = 3;

/// Whether the process has ever had a deadlock check.
pub(crate) static IS_WANTED: AtomicBool = AtomicBool::new(false);

pub(crate) struct Sleeper {
    state: AtomicU8,
    pub(crate) probe: ThreadProbe,
    /// For a plain thread, its task.
    pub(crate) task: OnceLock<Arc<dyn Any + Send + Sync>>,
    /// Set before the state is first `IDLE`.
    thread: OnceLock<Thread>,
}

impl Sleeper {
    /// Whether it is dormant or idle.
    pub(crate) fn is_dormant(&self) -> bool {
        matches!(self.state.load(Acquire), DORMANT | IDLE)
    }

    /// Asks the thread to retire if it is idle. Returns false if it is dormant for good.
    pub(crate) fn dismiss(&self) -> bool {
        let before = self
            .state
            .compare_exchange(IDLE, DISMISSED, AcqRel, Acquire);
        if let (Ok(_), Some(thread)) = (before, self.thread.get()) {
            thread.unpark();
        }
        before != Err(DORMANT)
    }
}

/// By address.
fn list() -> &'static Mutex<BTreeMap<usize, Arc<Sleeper>>> {
    static LIST: ProcessLocal<Mutex<BTreeMap<usize, Arc<Sleeper>>>> = ProcessLocal::new();
    LIST.get_or_default()
}

/// Every listed thread, unless one of them is awake.
pub(crate) fn all_dormant() -> Option<Vec<Arc<Sleeper>>> {
    let if_dormant = |sleeper: &Arc<Sleeper>| sleeper.is_dormant().then(|| sleeper.clone());
    list().lock().values().map(if_dormant).collect()
}

struct Listed(Arc<Sleeper>, ForkCount);

impl Listed {
    #[cold]
    fn new() -> Listed {
        let sleeper = Arc::new(Sleeper {
            state: AtomicU8::new(AWAKE),
            probe: ThreadProbe::current(),
            task: OnceLock::new(),
            thread: OnceLock::new(),
        });
        list()
            .lock()
            .insert(Arc::as_ptr(&sleeper).addr(), sleeper.clone());
        Listed(sleeper, ForkCount::now())
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        list().lock().remove(&Arc::as_ptr(&self.0).addr());
    }
}

/// Calls `f` with the calling thread's entry. A thread that is ending has none, and counts as awake.
#[inline(never)]
fn with_own<R>(f: impl FnOnce(&Sleeper) -> R) -> Option<R> {
    thread_local!(static OWN: RefCell<Option<Listed>> = const { RefCell::new(None) });
    let call = |own: &RefCell<Option<Listed>>| {
        let mut own = own.try_borrow_mut().ok()?;
        own.take_if(|listed| listed.1.is_inherited());
        Some(f(&own.get_or_insert_with(Listed::new).0))
    };
    crate::sys::on_kernel_thread(|| OWN.try_with(call).ok()?)
}

/// While this lives, its thread wakes no task unless another thread has woken it first.
#[derive(Debug)]
pub struct Dormant(PhantomData<*const ()>);

impl Dormant {
    /// For the calling thread, which is about to sleep.
    pub fn begin() -> Dormant {
        with_own(|own| own.state.store(DORMANT, Release));
        Dormant(PhantomData)
    }

    /// Likewise for a thread that waits as a task, which is given if the thread is a plain one. These
    /// are many, so they are listed only on demand.
    #[inline]
    pub(crate) fn in_wait<T: Any + Send + Sync>(plain: Option<&Arc<T>>) -> Option<Dormant> {
        IS_WANTED.load(Relaxed).then(|| {
            if let Some(task) = plain {
                with_own(|own| _ = own.task.get_or_init(|| task.clone()));
            }
            Dormant::begin()
        })
    }
}

impl Drop for Dormant {
    fn drop(&mut self) {
        with_own(|own| own.state.store(AWAKE, Release));
    }
}

/// Parks a thread that will retire after `timeout`. Returns whether it should do so at once.
pub(crate) fn park_idle(timeout: Duration) -> bool {
    with_own(|own| {
        own.thread.get_or_init(thread::current);
        own.state.store(IDLE, Release);
    });
    thread::park_timeout(timeout);
    with_own(|own| own.state.swap(AWAKE, AcqRel)) == Some(DISMISSED)
}
