//! The waiters that will never run again, because their local runtime has ended.
//!
//! Nobody can take them out of the queues that they stand in. So whoever would hand one a lock, a
//! message or a notification passes it over.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};
use std::task::Waker;

static ANY: AtomicBool = AtomicBool::new(false);
/// By the address of the task, which the waker keeps from being used again.
static ALL: RwLock<BTreeMap<usize, Waker>> = RwLock::new(BTreeMap::new());

pub(crate) fn add(task: Waker) {
    let mut all = ALL.write().unwrap_or_else(PoisonError::into_inner);
    all.insert(task.data().addr(), task);
    ANY.store(true, Relaxed);
}

#[inline(always)]
pub(crate) fn any() -> bool {
    ANY.load(Relaxed)
}

#[cold]
pub(crate) fn contains(waker: &Waker) -> bool {
    let all = ALL.read().unwrap_or_else(PoisonError::into_inner);
    all.contains_key(&waker.data().addr())
}
